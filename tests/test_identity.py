"""Which arguments of a user's metric keep it from sharing another's state."""

import argparse
import dataclasses
import types

import pytest
import torch
from torchmetrics import MetricCollection

from trajmetrics import ForecastMetric
from trajmetrics.metrics.ranks import checksum


class TooFast(ForecastMetric):
    def __init__(self, time_step=0.5, rule=None, **options):
        super().__init__(**options)
        self.dt = time_step

    def per_sample(self, errors):
        return errors.fde.amin(-2) / self.dt > 10


class PassesOn(TooFast):
    def __init__(self, k=6):
        super().__init__(k=k)


@dataclasses.dataclass
class Lanes:
    points: torch.Tensor


class Rule:
    def __init__(self, limit):
        self.limit = limit

    def check(self, value):
        return value > self.limit


def long_tensor(middle):
    return torch.zeros(5000).index_fill(0, torch.tensor(2500), middle)


def test_an_argument_that_shares_a_name_with_an_option_of_the_base():
    collection = MetricCollection({"slow": TooFast(), "fast": TooFast(time_step=0.1)})
    for error in (0.0, 2.0):
        collection.update(torch.tensor([[error, 0.0]]), torch.zeros(1, 2))
    assert collection.compute() == {"slow_too_fast": 0, "fast_too_fast": 0.5}


def test_an_argument_that_is_passed_on_counts_once_however_it_is_spelt():
    assert PassesOn().state_name == PassesOn(k=[6]).state_name != PassesOn(k=1).state_name
    assert "own_k" not in repr(PassesOn())


@pytest.mark.parametrize(
    "make",
    [
        lambda v: Rule(v).check,
        lambda v: Lanes(long_tensor(v)),
        lambda v: types.SimpleNamespace(points=long_tensor(v)),
        lambda v: argparse.Namespace(points=long_tensor(v)),
        lambda v: lambda value, *, limit=v: value > limit,
    ],
)
def test_what_a_repr_hides_tells_metrics_apart(make):
    assert (
        TooFast(rule=make(2.0)).state_name == TooFast(rule=make(2.0)).state_name != TooFast(rule=make(3.0)).state_name
    )


def test_a_trained_parameter_may_start_elsewhere_on_each_rank():
    one, other = (TooFast(rule=torch.nn.Parameter(torch.full((3,), start))) for start in (1.0, 2.0))
    assert one.state_name == other.state_name


def test_a_function_may_read_a_variable_that_is_assigned_later():
    metric = TooFast(rule=lambda: metric.dt)
    assert metric.state_name != TooFast().state_name


def test_ranks_whose_values_lie_in_other_arguments_are_no_copies():
    some, ones = torch.tensor([1.0, 0.0, 1.0]), torch.ones(3)
    assert checksum([some, ones], ones) != checksum([ones, some], ones)
