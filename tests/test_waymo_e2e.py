import math

import pytest
import torch
from torch.testing import assert_close

from tests import oracle_driving
from tests.helpers import NAN, golden, scored
from tests.makers_driving import rated_frames
from trajmetrics import MetricWarning
from trajmetrics.functional import compute_rater_feedback
from trajmetrics.leaderboards import WaymoE2E

STRAIGHT = torch.arange(1.0, 21.0, dtype=torch.float64)[:, None] * torch.tensor([3.0, 0.0])


def beside(left=0.0, ahead=0.0):
    return STRAIGHT + torch.tensor([ahead, left], dtype=torch.float64)


def score(pred, paths, ratings, speed=12.0, **options):
    values = compute_rater_feedback(pred, torch.stack(paths), ratings, speed, **options)
    return values["rfs"].item(), values["in_trust_region"].item()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-3)])
def test_equals_waymos_function(dtype, tolerance):
    file = golden("planning_waymo_rfs")
    inputs = [file[name].to(dtype) for name in ("pred", "rater_xy", "rater_score", "initial_speed")]
    each = compute_rater_feedback(*inputs, rater_len=file["rater_len"])
    assert_close(each["rfs"].double(), file["rfs_per_mode"], rtol=0, atol=tolerance)
    assert torch.equal(each["in_trust_region"].bool(), file["in_trust_region"])
    values = scored(WaymoE2E(), *inputs, rater_len=file["rater_len"], probs=file["prob"].to(dtype))
    trusted = (file["in_trust_region"] * file["prob"]).sum(1)
    assert values == pytest.approx(
        {"rfs": file["rfs"].mean().item(), "in_trust_region": trusted.mean().item()}, abs=1e-5
    )


@pytest.mark.parametrize("variant", range(3))
def test_equals_a_loop_over_frames(variant):
    inputs = {name: t.double() if t.is_floating_point() else t for name, t in rated_frames(80, variant).items()}
    del inputs["probs"]
    inputs["rater_xyz"][::3, :, 5:13] = inputs["rater_xyz"][::3, :, 4:5]  # a stop
    inputs["rater_xyz"][::7] = 0
    inputs["rater_score"][::5, 1] = -1
    want = oracle_driving.rater_feedback(**{name: t.numpy() for name, t in inputs.items()})
    assert_close(torch.stack(list(compute_rater_feedback(**inputs).values()), 1), torch.from_numpy(want))


def test_hand_worked_scores():
    assert score(beside(1), [STRAIGHT], [9]) == (9, 1)  # on the edge
    assert score(beside(ahead=4), [STRAIGHT], [9]) == (9, 1)
    assert score(beside(1.5), [STRAIGHT], [9]) == pytest.approx(((9 * 0.1**0.5 + 9) / 2, 0))
    assert score(beside(0.75), [STRAIGHT], [9], speed=0.0) == pytest.approx(((9 * 0.1**0.5 + 9) / 2, 0))
    assert score(beside(50), [STRAIGHT], [9]) == (4, 0)
    assert score(STRAIGHT, [STRAIGHT], [0]) == (0, 1)  # following a bad path is worse than missing all


def test_the_best_path_is_chosen_at_each_time():
    swerve = torch.cat([STRAIGHT[:15], beside(30)[15:]])
    assert score(swerve, [STRAIGHT, beside(30)], [10, 6]) == (8, 0)


def test_the_first_three_rated_paths_count():
    paths = [beside(30), beside(60), beside(90), STRAIGHT]
    assert score(STRAIGHT, paths, [5, 5, 5, 10]) == (4, 0)
    assert score(STRAIGHT, paths, [5, -1, 5, 10]) == (10, 1)
    assert score(STRAIGHT, paths, [NAN, 5, 5, 10], rater_len=[0, 20, 20, 20]) == (10, 1)


def test_a_tiny_move_still_sets_the_direction():
    creeping = torch.tensor([0, 1e-30]).expand(20, 2)
    assert score(torch.tensor([0.0, 3.0]).expand(20, 2), [creeping], [9]) == (9, 1)
    assert score(torch.tensor([0.0, 3.0]).expand(20, 2), [0 * creeping], [9]) == (4, 0)


def test_unrated_frames_are_left_out():
    pred, paths = STRAIGHT.expand(3, 20, 2), STRAIGHT.expand(3, 1, 20, 2)
    inputs, lengths = (pred, paths, [[7], [-1], [3]], [12, NAN, 12]), [[20], [20], [0]]
    assert scored(WaymoE2E(), *inputs, rater_len=lengths) == {"rfs": 7, "in_trust_region": 1}
    assert compute_rater_feedback(*inputs, rater_len=lengths)["rfs"].isnan().tolist() == [False, True, True]


def test_probs_are_not_normalised():
    modes = torch.stack([STRAIGHT, beside(50)])
    assert scored(WaymoE2E(), modes, STRAIGHT[None], [8], 12, probs=[0.5, 0.25]) == {"rfs": 5, "in_trust_region": 0.5}


def test_any_batch_and_mode_axes_and_extra_channels():
    inputs = rated_frames(6, 0)
    del inputs["probs"]
    want = compute_rater_feedback(**inputs)["rfs"]
    inputs = {name: t.unflatten(0, (2, 3)) for name, t in inputs.items()}
    inputs["pred_xyz"] = torch.nn.functional.pad(inputs["pred_xyz"], (0, 2), value=NAN).unflatten(2, (2, 2))
    assert torch.equal(compute_rater_feedback(**inputs)["rfs"], want.view(2, 3, 2, 2))


def test_the_gradient_is_right_and_padding_does_not_reach_it():
    inputs = {name: t.double() if t.is_floating_point() else t for name, t in rated_frames(3, 0).items()}
    pred, _ = inputs.pop("pred_xyz").requires_grad_(), inputs.pop("probs")
    assert torch.autograd.gradcheck(lambda p: compute_rater_feedback(p, **inputs)["rfs"], pred, fast_mode=True)


@pytest.mark.parametrize("bad", [NAN, math.inf])
def test_a_candidate_that_is_not_finite_does_not_get_the_floor_and_spoils_no_other(bad):
    modes = STRAIGHT.repeat(3, 1, 1)
    modes[0, 11, 0] = modes[1, 19, 1] = bad
    for values in compute_rater_feedback(modes, STRAIGHT[None], [9], 12).values():
        assert values.isnan().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rater_score", 11, "0 to 10"),
        ("rater_score", -2, "0 to 10"),
        ("rater_score", NAN, "0 to 10"),
        ("rater_len", 17, "rater_len beyond"),
        ("rater_len", -1, "rater_len beyond"),
        ("rater_xyz", NAN, "give rater_len"),
        ("initial_speed", NAN, "initial_speed"),
        ("probs", -0.1, "probs outside"),
        ("probs", NAN, "probs outside"),
    ],
)
def test_bad_values_give_nan_and_name_their_cause(name, value, message):
    inputs = rated_frames(4, 2)
    inputs[name][1] = value
    with pytest.warns(MetricWarning, match=f"1 .*{message}"):
        assert all(map(math.isnan, scored(WaymoE2E(), **inputs).values()))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("pred_xyz", lambda t: t[:, :, :10], "20 steps"),
        ("pred_xyz", lambda t: t.mT, "20 steps"),
        ("pred_xyz", lambda t: t[:1], "nothing broadcasts"),
        ("pred_xyz", lambda t: t[:, None], "mode axes"),
        ("pred_xyz", lambda t: t[:, 0], "probs must be"),
        ("probs", lambda t: None, "K modes with probs="),
        ("rater_xyz", lambda t: t.half(), "bf16-true"),
        ("rater_xyz", lambda t: t[:, :0], "no mode, rated path"),
        ("rater_score", lambda t: t[:, :2], "rater_score"),
        ("rater_len", lambda t: t.float(), "integers"),
        ("initial_speed", lambda t: t[:, None].expand(-1, 2), "one speed"),
    ],
)
def test_refusals(name, change, message):
    inputs = rated_frames(5, 0)
    with pytest.raises(ValueError, match=message):
        WaymoE2E().update(**inputs | {name: change(inputs[name])})


def test_float32_far_from_the_origin_is_refused():
    far = STRAIGHT + 4e6
    assert scored(WaymoE2E(), far, far[None], [8], 12)["rfs"] == 8
    with pytest.warns(MetricWarning, match="from the origin"):
        assert math.isnan(scored(WaymoE2E(), far, far[None].float(), [8], 12)["rfs"])


def test_the_cluster_mean_weighs_the_clusters_that_have_a_frame_alike():
    inputs = STRAIGHT.repeat(3, 1, 1), STRAIGHT.expand(3, 1, 20, 2), [[2], [4], [9]], [12] * 3
    metric = WaymoE2E(subsets=("a", "b", "c"), cluster_mean=True, flat_keys=True, scalar="rfs_cluster_mean")
    assert metric(*inputs, subset=["a", "a", "b"]) == metric.compute() == 6
    inputs[0][2] = NAN
    assert metric(*inputs, subset=["a", "a", "b"]).isnan()
    with pytest.raises(ValueError, match="needs subsets="):
        WaymoE2E(cluster_mean=True)
