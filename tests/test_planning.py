import math

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import NAN, TOLERANCES, golden, on_x_axis, scored
from trajmetrics import CloseEncounterRate, CollisionRate, CornerDistance, MaxJerk, MetricWarning, OffRoadRate, PDMScore
from trajmetrics import functional as F

SQUARE = torch.tensor([[[0.0, 0.0], [4.0, 0.0], [4.0, 4.0], [0.0, 4.0]]])


def parked(*pose, steps=3):
    return torch.tensor(pose).expand(steps, 1, -1)


def test_a_collision_is_nearer_than_the_radius_at_the_same_step():
    path = on_x_axis([0, 5, 10])
    assert F.has_collision(path, parked(5.0, 1.4))
    assert not F.has_collision(path, parked(5.0, 1.5))
    assert F.has_collision(path, parked(5.0, 1.5), 2)
    assert not F.has_collision(path, on_x_axis([[5], [10], [15]]))
    assert not F.has_collision(path, torch.zeros(3, 0, 2))


def test_absent_obstacles_and_hidden_steps_do_not_collide():
    path, obstacle = on_x_axis([0, 5, 10]), parked(5.0, 0.0)
    assert not F.has_collision(path, obstacle, obstacle_mask=[[1], [0], [1]])
    assert not F.has_collision(path, obstacle, obstacle_mask=[False])
    assert not F.has_collision(on_x_axis([0, NAN, 10]), obstacle, valid_mask=[1, 0, 1])
    assert not F.has_collision(path, obstacle * NAN)
    assert F.has_collision(path, torch.cat([obstacle * NAN, obstacle], 1))


def test_a_nan_path_is_never_safe():
    path = on_x_axis([1, NAN, 1])
    assert F.has_collision(path, parked(50.0, 0.0))
    assert F.is_off_road(path, SQUARE)


@pytest.mark.parametrize("pieces", [False, True])
def test_any_leading_axes_equal_the_plain_formula(pieces, request):
    if pieces:
        request.getfixturevalue("small_pieces")
    path, obstacles, mask = 4 * torch.randn(2, 3, 5, 7, 2), 4 * torch.randn(2, 3, 7, 4, 2), torch.rand(2, 3, 7, 4) > 0.3
    want = (((path[..., None, :] - obstacles[:, :, None]).norm(dim=-1) < 1.5) & mask[:, :, None]).flatten(-2).any(-1)
    assert 0 < want.sum() < want.numel()
    assert torch.equal(F.has_collision(path, obstacles, obstacle_mask=mask), want)
    assert torch.equal(F.has_collision(path, obstacles[:, :, None], obstacle_mask=mask[:, :, None]), want)
    assert torch.equal(F.has_collision(path[:, :, 0], obstacles, obstacle_mask=mask), want[:, :, 0])


@pytest.mark.parametrize(
    ("path", "obstacles"), [((8, 5, 2), (1, 5, 3, 2)), ((8, 5, 2), (8, 3, 5, 2)), ((5, 2), (3, 2))]
)
def test_shapes_that_do_not_fit_are_named(path, obstacles):
    with pytest.raises(ValueError, match="obstacles") as error:
        F.has_collision(torch.zeros(path), torch.zeros(obstacles))
    assert str(path) in str(error.value)


def test_boxes_see_the_heading_and_the_margin():
    beside, along, across = parked(0, 2.5, 0, 4, 2, steps=1), torch.zeros(1, 3), torch.tensor([[0, 0, math.pi / 2]])
    assert not F.has_box_collision(along, beside, (4, 2))
    assert F.has_box_collision(across, beside, (4, 2))
    assert not F.has_box_collision(across, beside, (4, 2), obstacle_mask=[False])
    assert not F.has_box_collision(along, beside, (4, 2), margin=0.5)
    assert scored(CloseEncounterRate(size=(4, 2), margin=0.6), along, beside) == {"close_encounter_rate": 1}
    assert scored(CollisionRate(size=(4, 2)), torch.stack([along, across])[None], beside[None]) == {
        "collision_rate": 0.5
    }


def test_the_top_mode_or_all_modes():
    modes, obstacle = on_x_axis([[[0], [2], [9], [9]]]), parked(0.0, 0.0, steps=1)[None]
    assert scored(CollisionRate(), modes, obstacle) == {"collision_rate": 0.25}
    assert scored(CloseEncounterRate(), modes, obstacle) == {"close_encounter_rate": 0.5}
    values = scored(CollisionRate(k=(1, 2)), modes, obstacle, probs=[[0.3, 0.1, 0.5, 0.1]])
    assert values == {"collision_rate/k=1": 0, "collision_rate/k=2": 0.5}
    with pytest.warns(MetricWarning, match="inverted"):
        assert scored(CollisionRate(), modes, obstacle, [[False]]) == {}
    with pytest.raises(ValueError, match="samples or modes"):
        CollisionRate().update(modes[0], obstacle[0])


def test_padded_boxes_are_absent_and_other_layouts_are_refused():
    pose = torch.zeros(1, 3)
    for margin in (0, 0.1):
        assert not F.has_box_collision(pose, torch.zeros(1, 1, 5), (4, 2), margin)
        assert not F.has_box_collision(pose, parked(0, 3.5, NAN, 4, 2, steps=1), (4, 2), margin)
    with pytest.raises(ValueError, match="x, y, heading, length, width"):
        F.has_box_collision(pose, torch.ones(1, 1, 7), (4, 2))
    with pytest.raises(ValueError, match="not both"):
        CollisionRate(radius=2, size=(4, 2))


def test_lists_keep_map_coordinates():
    assert F.has_collision([[664000.0, 3997000.1]], [[[664000.0, 3997001.55]]])


def test_off_road_points_and_corners():
    two_squares = torch.cat([SQUARE, SQUARE + torch.tensor([4, 0])])
    across_the_seam = torch.tensor([[1.0, 1.0, 0.0], [4.0, 1.0, 0.0], [7.0, 1.0, 0.0]])
    assert not F.is_off_road(across_the_seam, two_squares)
    assert F.is_off_road(across_the_seam, two_squares, polygon_len=[4, 0])
    assert F.is_off_road(across_the_seam, two_squares, (3, 1))
    assert not F.is_off_road(across_the_seam, two_squares, (3, 1), valid_mask=[0, 1, 0])
    assert not F.is_off_road(across_the_seam, torch.nn.functional.pad(two_squares, (0, 0, 1, 2, 0, 1), value=NAN))
    with pytest.raises(ValueError, match="polygon_len is out of range"):
        F.is_off_road(across_the_seam, two_squares, polygon_len=[4, 5])
    assert scored(OffRoadRate(), torch.stack([across_the_seam, -across_the_seam])[None], two_squares[None]) == {
        "off_road_rate": 0.5
    }


def test_jerk():
    times = 0.1 * torch.arange(8, dtype=torch.float64)
    cubic = torch.stack([0.5 * times**3, 4 / 6 * times**3 + times**2], -1)  # a jerk of (3, 4)
    assert F.max_jerk(cubic.expand(2, 3, 8, 2)).flatten().tolist() == pytest.approx([5] * 6)
    cubic[2] = NAN
    assert F.max_jerk(cubic).isnan()
    assert scored(MaxJerk(dt=0.2), cubic, torch.arange(8) != 2) == pytest.approx({"max_jerk": 5 / 8})
    assert F.max_jerk(cubic, valid_mask=torch.arange(8) % 3 != 2).isnan()
    shared_mask = (torch.arange(8) != 2).expand(2, 8)
    assert F.max_jerk(cubic.expand(2, 3, 8, 2), valid_mask=shared_mask).flatten().tolist() == pytest.approx([5] * 6)
    with pytest.raises(ValueError, match="at least 4"):
        F.max_jerk(cubic[:3])


def test_jerk_has_a_gradient_at_constant_speed():
    path = on_x_axis([0, 1, 2, 3, 4]).requires_grad_()
    F.max_jerk(path).backward()
    assert not path.grad.any()


def test_pdm_score():
    assert F.pdm_score(0.5, 1, 0.8, 0, 1) == pytest.approx(0.5 * (4 + 2) / 12)
    assert F.pdm_score(1, 1, 0.2, 1, 0, weights=(1, 1, 0)) == pytest.approx(0.6)
    values = F.pdm_score(torch.tensor([True, False, True]), 1, torch.tensor([0.4, 1, NAN]), 1, 1)
    assert_close(values, torch.tensor([0.75, 0, NAN]), equal_nan=True)
    for progress in (1.1, torch.tensor([0, -0.1])):
        with pytest.raises(ValueError, match="progress must lie in"):
            F.pdm_score(1, 1, progress, 1, 1)
    for weights in ((0, 0, 0), (1, -2, 0), (1, 1)):
        with pytest.raises(ValueError, match="weights"):
            F.pdm_score(1, 1, 1, 1, 1, weights)
    assert scored(PDMScore(), 1, [1, 0], 0.4, 1, 1) == {"pdm_score": 0.375}
    with pytest.warns(MetricWarning, match=r"outside \[0, 1\]"):
        assert math.isnan(scored(PDMScore(), 1, 1, 85, 1, 1)["pdm_score"])


@TOLERANCES
def test_alpamayo_corner_distance(dtype, tolerance):
    file = golden("planning_alpamayo_corner", dtype)
    inputs = [file[name] for name in ("pred_xyz", "pred_rot", "target_xyz", "target_rot")]
    want = {key: file[key] for key in ("corner_distance", "corner_distance_std")}
    assert_close(
        F.compute_grouped_corner_distance(*inputs, file["size"]), want, rtol=0, atol=tolerance, check_dtype=False
    )
    assert list(F.compute_grouped_corner_distance(*inputs, file["size"], True)) == ["corner_distance"]
    assert scored(CornerDistance(), *inputs) == pytest.approx(
        {key: v.mean().item() for key, v in want.items()}, abs=tolerance
    )


def test_corner_distance_reads_only_observed_steps():
    pred, rotation = (
        torch.tensor([[[3.0, 4.0, 12.0], [NAN, NAN, NAN]]], requires_grad=True),
        torch.eye(3).repeat(2, 1, 1),
    )
    (value,) = F.compute_grouped_corner_distance(
        pred, rotation[None], torch.zeros(2, 3), rotation, (4, 3, 2), valid_mask=[1, 0]
    ).values()
    assert value == 13
    assert torch.autograd.grad(value, pred)[0].isfinite().all()


def test_a_small_bias_drifts_far_in_closed_loop():
    heading = offset = 0
    for _ in range(60):
        heading += 0.002
        offset += math.sin(heading)
    assert (
        F.open_vs_closed_loop(0.002, 60)
        == F.open_vs_closed_loop(-0.002, 60)
        == pytest.approx((math.sin(0.002), offset))
    )
    assert round(offset, 1) == 3.7
    assert F.open_vs_closed_loop(0) == (0, 0)
