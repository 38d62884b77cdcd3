import pytest
import torch
from torch.testing import assert_close

from tests.helpers import NAN, on_x_axis, python, torchrun
from trajmetrics.baselines import constant_velocity


def test_it_repeats_the_last_displacement():
    assert torch.equal(constant_velocity(on_x_axis([[9, 1, 3]]), 3), on_x_axis([[5, 7, 9]]))


def test_gaps_in_the_history_are_bridged():
    history = on_x_axis([[0, NAN, 4, NAN], [NAN, 7, NAN, NAN], [0, 0, 0, 0]])
    mask = torch.tensor([[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
    future = constant_velocity(history, 2, valid_mask=mask)
    assert_close(future[..., 0], torch.tensor([[8, 10], [7, 7], [NAN, NAN]]), equal_nan=True)


def test_sampled_headings_keep_the_speed_and_have_the_given_spread():
    history = torch.tensor([[0.0, 0.0, 0.0], [2.0, 0.0, 1.0]])
    steps = constant_velocity(history, 1, 20_000, generator=torch.Generator().manual_seed(1))[:, 0] - history[1]
    assert_close(steps[:, :2].norm(dim=-1), torch.full((20_000,), 2.0))
    assert (steps[:, 2] == 1).all()
    assert steps[:, 1].atan2(steps[:, 0]).rad2deg().std().item() == pytest.approx(25, abs=0.5)


def test_one_point_of_history_is_refused():
    with pytest.raises(ValueError, match="at least 2 steps"):
        constant_velocity(torch.zeros(4, 1, 2), 3)


def test_the_published_eth_ucy_table_on_one_and_two_ranks(data):
    table = python("benchmarks/eth_ucy.py", data / "eth_ucy").stdout  # exits with 1 if a scene is 1e-4 off
    average = next(line for line in table.splitlines() if line.startswith("average")).split()
    assert (average[1], average[3]) == ("0.3977", "0.8310")
    assert (float(average[-3]), float(average[-1])) == pytest.approx((0.2891, 0.5614), abs=0.005)
    assert torchrun(2, "benchmarks/eth_ucy.py", data / "eth_ucy").stdout.endswith(table)
