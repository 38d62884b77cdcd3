import math
import statistics

import pytest
import torch

from tests.helpers import NAN, floats, on_x_axis, scored
from trajmetrics import ADE, MetricWarning, MinADE


def errors(*values, dtype=torch.float32):
    return on_x_axis([[value] for value in values], dtype), torch.zeros(len(values), 1, 2)


def test_an_index_puts_a_sample_in_one_subset_or_none():
    values = scored(ADE(subsets=("car", "bike", "bus")), *errors(1, 2, 3, 10), subset=[0, 1, 0, -1])
    assert values == {"ade": 4, "ade/subset=car": 2, "ade/subset=bike": 2}


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_flags_let_subsets_overlap(dtype):
    flags = torch.tensor([[1, 1], [1, 0], [0, 0]], dtype=dtype)
    values = scored(ADE(subsets=("car", "hard")), *errors(4, 2, 0), subset=flags)
    assert values == {"ade": 2, "ade/subset=car": 3, "ade/subset=hard": 4}


def test_indices_in_the_place_of_flags_are_reported():
    with pytest.warns(MetricWarning, match="flags are 0 or 1"):
        scored(ADE(subsets=("a", "b")), *errors(1), subset=[[0, -1]])


def test_one_subset_takes_plain_booleans():
    assert scored(ADE(subsets=["hard"]), *errors(4, 2), subset=[True, False])["ade/subset=hard"] == 4


def test_a_nan_spoils_only_its_own_subset():
    with pytest.warns(MetricWarning):
        values = scored(ADE(subsets=("a", "b")), *errors(1, NAN), subset=[0, 1])
    assert values == pytest.approx({"ade": NAN, "ade/subset=a": 1, "ade/subset=b": NAN}, nan_ok=True)


@pytest.mark.parametrize("index", [2, -2])
def test_an_index_out_of_range_is_reported_unless_it_is_padding(index):
    with pytest.warns(MetricWarning, match="1 input row.*subset index out of range"):
        values = scored(ADE(subsets=("a", "b")), *errors(1, 3), subset=[0, index])
    assert values == pytest.approx({"ade": 2, "ade/subset=a": NAN}, nan_ok=True)
    assert scored(ADE(subsets=("a", "b")), *errors(1, 3), [[1], [0]], subset=[0, index])["ade/subset=a"] == 1


@pytest.mark.parametrize("subset", [[0], [0.0, 1.0], [True, False], [[True] * 3] * 2])
def test_a_subset_of_the_wrong_shape_or_type_is_refused(subset):
    with pytest.raises(ValueError, match="subset must"):
        ADE(subsets=("a", "b")).update(*errors(1, 2), subset=subset)


@pytest.mark.parametrize("subsets", [("a", "a"), ("a", ""), (0, 1), {"a", "b"}, ("a", "a_n")])
def test_ambiguous_names_are_refused(subsets):
    with pytest.raises(ValueError, match="subset"):
        ADE(subsets=subsets, error_bars=True)


def test_the_order_of_the_parts_of_a_key():
    metric = MinADE(k=1, timestep_horizons=5, subsets=["hard"], error_bars=True)
    values = metric(torch.randn(3, 2, 4, 5, 2), torch.randn(3, 5, 2), subset=[0, 0, -1])
    stems = [f"min_ade/k=1{time}{subset}" for time in ("", "/by_t=0.5") for subset in ("", "/subset=hard")]
    assert set(values) == {stem + end for stem in stems for end in ("", "_std", "_sem", "_n")}


@pytest.mark.parametrize(("centre", "spread"), [(2, 1), (1e-2, 1e-3), (1000, 0.1), (1e9, 1e8)])
def test_error_bars_equal_the_textbook_formula(centre, spread):
    samples = (centre + spread * torch.rand(200, dtype=torch.float64)).tolist()
    metric = ADE(subsets=["odd"], error_bars=True)
    values = floats(metric(*errors(*samples, dtype=torch.float64), subset=torch.arange(200) % 2 == 1))
    assert values == floats(metric.compute())
    for key, chosen in {"ade": samples, "ade/subset=odd": samples[1::2]}.items():
        assert values[key + "_n"] == len(chosen)
        assert values[key + "_sem"] == pytest.approx(statistics.stdev(chosen) / math.sqrt(len(chosen)), rel=1e-6)


def test_equal_samples_have_no_error_and_one_sample_an_unknown_one():
    assert scored(ADE(error_bars=True), *errors(*[123.456] * 77))["ade_sem"] == 0
    assert math.isnan(scored(ADE(error_bars=True), *errors(1))["ade_sem"])


def test_none_means_no_subsets():
    assert scored(ADE(subsets=None), *errors(4, 2)) == {"ade": 3}
