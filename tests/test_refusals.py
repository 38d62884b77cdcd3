"""Input that would give a plausible but wrong number is refused, and its lawful neighbours are not."""

import math
import warnings

import numpy as np
import pytest
import torch

import trajmetrics as tm
from tests.catalogue import CLASSES, apply, batch, new
from tests.helpers import NAN, floats, ignore_advice, on_x_axis, scored
from trajmetrics import MetricWarning, losses
from trajmetrics import functional as F
from trajmetrics.leaderboards import Argoverse, EthUcy, NuScenes, WaymoMotion

UTM = torch.tensor([585_000.0, 4_477_000.0], dtype=torch.float64)
BEST_OF_K = [tm.MinADE, tm.MinFDE, tm.DisplacementMetrics, tm.MissRate, tm.JointMinFDE, Argoverse, NuScenes, EthUcy]


def all_nan(values):
    return values and all(map(math.isnan, values.values()))


@pytest.mark.parametrize(("channels", "steps"), [(2, 30), (2, 6), (3, 12), (5, 60)])
def test_channels_first(channels, steps):
    pred, gt = torch.randn(4, 6, channels, steps), torch.randn(4, channels, steps)
    calls = [tm.MinADE().update, F.compute_minfde, losses.endpoint_loss, lambda p, _: F.max_jerk(p)]
    for call in [*calls, lambda p, _: F.is_off_road(p, torch.randn(4, 1, 5, 2))]:
        with pytest.raises(ValueError, match=r"channels first.*transpose\(-1, -2\)"):
            call(pred, gt)


@pytest.mark.parametrize(
    ("steps", "pred_channels", "gt_channels"), [(2, 3, 3), (2, 5, 5), (2, 7, 2), (1, 9, 9), (5, 7, 7)]
)
def test_few_steps_of_more_channels_are_lawful(steps, pred_channels, gt_channels):
    pred, gt = torch.randn(4, 6, steps, pred_channels), torch.randn(4, steps, gt_channels)
    assert scored(tm.MinADE(), pred, gt) == scored(tm.MinADE(), pred[..., :2], gt[..., :2])


@pytest.mark.parametrize("cls", BEST_OF_K)
@pytest.mark.parametrize("masked", [False, True])
def test_truth_repeated_for_each_mode(cls, masked):
    pred, gt = torch.randn(4, 6, 9, 2), torch.randn(4, 1, 9, 2)
    mask = (torch.rand(4, 1, 9) > 0.3).repeat(1, 6, 1) if masked else None
    with pytest.raises(ValueError, match="repeated for each mode"):
        cls().update(pred, gt.expand_as(pred), mask)
    with pytest.raises(ValueError, match="repeated for each mode"):  # with the modes first
        cls().update(pred.transpose(0, 1), gt[:, 0].expand(6, 4, 9, 2))
    copied = gt.repeat(1, 6, 1, 1) if mask is None else gt.where(mask[..., None], NAN)
    with pytest.warns(MetricWarning, match="repeated for each mode"):
        assert all_nan(scored(cls(), pred, copied, mask))
    assert F.compute_minade(pred, copied, valid_mask=mask)["min_ade"].isnan().all()


@pytest.mark.parametrize("cls", [tm.MinADE, tm.MinFDE, tm.DisplacementMetrics, tm.MissRate, tm.JointMinADE])
def test_truth_copied_for_each_mode_with_the_modes_first(cls):
    metric, pred, gt = cls(), torch.randn(6, 4, 9, 2), torch.randn(6, 4, 9, 2)
    metric.update(pred, gt)
    metric.update(pred, gt[0].repeat(6, 1, 1, 1))  # of a shape that was fine before
    metric.update(pred, gt)
    with pytest.warns(MetricWarning, match=r"24 input row.*movedim\(0, -3\)"):
        assert all_nan(metric.compute())


def test_copies_of_a_whole_scene_are_lawful():
    pred, gt = torch.randn(1, 6, 9, 2), torch.randn(1, 6, 9, 2)
    assert scored(tm.MinADE(), pred.repeat(3, 1, 1, 1), gt.repeat(3, 1, 1, 1)) == scored(tm.MinADE(), pred, gt)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_car_that_is_parked_in_every_window_is_lawful(axis):
    gt = torch.arange(48.0).view(3, 4, 2, 2)  # windows, agents, steps
    gt[:, 2] = 12.5
    pred = gt + on_x_axis([1, 2, 6]).view(3, 1, 1, 2)
    assert scored(tm.MinADE(), pred.movedim(0, axis), gt.movedim(0, axis)) == {"min_ade": 3}


def test_agents_with_one_path_each_are_lawful():
    pred, gt = torch.randn(4, 6, 9, 2), torch.randn(4, 6, 9, 2)
    gt[0] = 0  # all stand still, or are padding
    gt[1] = gt[1, 0]  # padded with copies of the one real agent
    mask = torch.ones(4, 6, 9).bool()
    mask[1, 1:] = False
    assert scored(tm.MinADE(), pred, gt, mask) == scored(tm.MinADE(), pred.unsqueeze(2), gt, mask)
    repeated = gt[:, :1].expand_as(gt)  # an average over the modes is the same either way
    assert scored(tm.ADE(), pred, repeated) == pytest.approx(scored(tm.ADE(), pred, gt[:, 0]))


def test_scores_without_modes():
    pred, gt = torch.randn(4, 6, 9, 2), torch.randn(4, 6, 9, 2)
    for scores in ({"probs": torch.rand(4, 6)}, {"logits": torch.rand(4, 6)}):
        with pytest.raises(ValueError, match="no mode axis"):
            tm.ADE().update(pred, gt, **scores)
    with pytest.raises(ValueError, match="no mode axis"):
        tm.MinADE().update(pred[0], gt[0, 0].expand(6, 9, 2), probs=torch.rand(6))
    assert scored(tm.MinADE(), pred[0], gt[0], probs=torch.ones(6)) == scored(tm.MinADE(), pred[0], gt[0])


def moved(inputs, offset, dtype):
    def shift(name, value):
        if name not in ("pred_xyz", "gt_xyz", "path", "obstacles", "polygons"):
            return value
        return (value.double() + torch.nn.functional.pad(offset, (0, value.shape[-1] - 2))).to(dtype)

    return {name: shift(name, value) for name, value in inputs.items()}


IN_ANY_FRAME = [c for c in CLASSES if c.__name__ != "NuScenesPlanning" and batch(c).keys() & {"gt_xyz", "path"}]


@ignore_advice
@pytest.mark.parametrize("cls", IN_ANY_FRAME)
def test_float32_far_from_the_origin(cls):
    inputs = batch(cls)
    with pytest.warns(MetricWarning, match="131 km"):
        assert all_nan(scored(new(cls), **moved(inputs, UTM, torch.float32)))
    near = scored(new(cls), **moved(inputs, 0 * UTM, torch.float64))
    assert scored(new(cls), **moved(inputs, UTM, torch.float64)) == pytest.approx(near, rel=1e-5, abs=1e-6)


def test_the_limit_of_float32_and_what_lies_beyond_it_lawfully():
    def at(x):
        return torch.tensor([[[0.0, x]]]), torch.tensor([[[0.0, x]]])

    assert scored(tm.FDE(), *at(1 - 2**17)) == {"fde": 0}
    assert F.compute_fde(*at(-(2.0**17))).isnan()
    assert F.compute_fde(UTM.float()[None], UTM[None]).isnan()
    assert F.max_jerk(UTM.float().expand(5, 2)).isnan()
    padded = torch.tensor([[[0.0, 0.0], [1e9, 1e9]]])
    assert scored(tm.FDE(), torch.zeros(1, 2, 2), padded, [[True, False]]) == {"fde": 0}
    assert scored(tm.FDE(), padded * torch.tensor([1e-3, 0]), torch.zeros(1, 2, 2)) == {"fde": pytest.approx(1e6)}
    with pytest.raises(ValueError, match="131 km"):
        F.has_collision(UTM.float().expand(3, 2), UTM.float().expand(3, 1, 2))
    waymo = batch(WaymoMotion)
    waymo["ground_truth_trajectory"][..., :2] += UTM.float()
    with pytest.raises(ValueError, match="131 km"):
        WaymoMotion().update(**waymo)


@pytest.mark.parametrize(
    "held_as", [torch.tensor, np.array, lambda v: np.array(v, np.int32), lambda v: np.array(v, ">i8"), list]
)
def test_wide_integers_and_lists_are_read_in_float64(held_as):
    path = [[400_000_000 + 3 * step, 0] for step in range(5)]
    assert F.max_jerk(held_as(path), 1.0) == 0
    assert F.compute_fde(held_as([[x + 1, y] for x, y in path]), held_as(path)) == 1
    assert tm.baselines.constant_velocity(held_as(path), 1).tolist() == [[400_000_015, 0]]


@pytest.mark.parametrize("hidden", [-torch.inf, -1e9, -10_000, NAN])
def test_additive_masks_in_functions_and_losses(hidden):
    pred, gt, mask = torch.randn(1, 2, 5, 2), torch.randn(1, 5, 2), torch.tensor([[0, 0, 0, 0, hidden]])
    assert F.compute_ade(pred, gt, valid_mask=mask).isnan().all()
    assert F.compute_fde(pred, gt, 2, valid_mask=mask).isnan().all()
    assert F.compute_minfde(pred, gt, valid_mask=mask)["min_fde"].isnan()
    assert losses.endpoint_loss(pred, gt, mask).isnan()
    with pytest.raises(ValueError, match="additive"):
        F.has_collision(pred, torch.zeros(1, 5, 1, 2), valid_mask=mask)


def test_one_unobserved_batch_among_others_is_no_inverted_mask():
    metric = tm.ADE()
    metric.update(torch.ones(2, 3, 2), torch.ones(2, 3, 2), torch.zeros(2, 3))
    assert scored(metric, on_x_axis([[2]]), torch.zeros(1, 1, 2)) == {"ade": 2}


@pytest.mark.parametrize("steps", [6, 8, 12, 16, 25])
def test_a_rate_is_not_assumed_for_the_lengths_of_other_benchmarks(steps):
    pred, gt, metric = on_x_axis([range(steps)]), torch.zeros(1, steps, 2), tm.FDE()
    with pytest.warns(UserWarning, match="time_step") as caught:
        [metric(pred, gt), metric.update(pred, gt), metric.update(pred.double(), gt)]
    assert (len(caught), floats(metric.compute())) == (1, {"fde": steps - 1})
    with pytest.raises(ValueError, match="dt="):
        tm.MaxJerk().update(pred)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert scored(tm.FDE(time_step=0.1), pred, gt)["fde/by_t=0.5"] == 4
        assert scored(tm.FDE(timestep_horizons=(5, 10, 30, 50)), pred, gt)["fde/by_t=0.5"] == 4
        assert scored(tm.FDE(), pred[:, :5], gt[:, :5])["fde/by_t=0.5"] == 4
        assert F.compute_minfde(pred, gt)["min_fde/by_t=0.5"] == 4
        assert tm.FDE(scalar=True)(pred, gt) == steps - 1
        assert scored(tm.MaxJerk(dt=0.1), pred) == {"max_jerk": 0}


def test_a_heading_is_no_position():
    steps = torch.arange(9.0)
    path = torch.stack([steps, 0 * steps, (3 + 0.05 * steps + math.pi) % math.tau - math.pi], -1)
    assert scored(tm.MaxJerk(), path) == {"max_jerk": 0}
    assert F.max_jerk(path) == 0
    assert F.max_jerk(path, only_xy=False) == pytest.approx(2 * math.tau / 0.1**3, rel=1e-4)


@pytest.mark.parametrize("function", [F.compute_minade, F.compute_minfde, F.compute_brier_minade])
@pytest.mark.parametrize("k", [1, (1, 3)])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_nan_in_a_dropped_mode_reaches_no_gradient(function, k, groups):
    pred, gt = torch.randn(2, groups, 3, 5, 2), torch.randn(2, 5, 2)
    probs, gradients = torch.tensor([0.2, 0.5, 0.3]).expand(2, groups, 3), []
    for dropped in (0.0, NAN):
        pred.data[:, 0, 2] = dropped
        value = next(iter(function(pred.requires_grad_(), gt, probs=probs, k=k).values()))
        gradients += torch.autograd.grad(value.sum(), pred)
    assert torch.equal(*gradients)


def test_k_above_the_number_of_modes_is_said_once():
    pred, gt, metric = on_x_axis([[[1], [2]]]), torch.zeros(1, 1, 2), tm.MinFDE(k=20)
    with pytest.warns(UserWarning, match="k=20.* only 2") as caught:
        values = [floats(metric(pred, gt)) for _ in range(2)]
    assert (len(caught), values[1]) == (1, {"min_fde/k=20": 1})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tm.MinFDE(k=2).update(pred, gt)
        Argoverse().update(pred, gt, probs=[[0.5, 0.5]])  # the benchmark's own rule


@pytest.mark.parametrize("last_wins", [False, True])
def test_many_tied_modes_keep_their_order(last_wins):
    pred, gt, scores = on_x_axis(torch.arange(64.0).view(1, 64, 1)), torch.zeros(1, 1, 2), (torch.arange(64) % 2)[None]
    if last_wins:
        assert scored(NuScenes(k=3), pred, gt, probs=scores)["min_fde/k=3"] == 59
    else:
        assert scored(tm.FDE(k=(1, 3, 33)), pred, gt, probs=scores) == pytest.approx(
            {"fde/k=1": 1, "fde/k=3": 3, "fde/k=33": 32**2 / 33}
        )


@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("probs", [[0.25, 0.5, 0.25], [0.5, 0.25, 0.25]])
def test_of_equally_near_modes_brier_takes_the_likelier(k, probs):
    modes, gt = on_x_axis([[4, 1], [2, 1], [0, 9]]), torch.zeros(2, 2)
    assert list(scored(tm.BrierMinFDE(k=k), modes, gt, probs=probs).values()) == [1.25]
    assert list(scored(tm.BrierMinADE(k=k), modes, gt, probs=probs).values()) == [1.75 if probs[1] == 0.5 else 2.75]


@pytest.mark.parametrize("cls", [c for c in CLASSES if c.stages and "pred_xyz" in batch(c)])
@ignore_advice
def test_bad_input_is_refused_at_its_own_update_while_batches_wait(cls):
    metric, twin, inputs = new(cls), new(cls), batch(cls)
    for _ in range(3):
        metric.update(**inputs)
        twin(**inputs)
    last = list(inputs)[-1]
    for bad in [{last: inputs[last][:1]}, {"pred_xyz": inputs["pred_xyz"][..., :1]}]:
        with pytest.raises(ValueError, match=r"\d"):
            metric.update(**inputs | bad)
    assert floats(metric.compute()) == floats(twin.compute())


def test_values_that_update_checks_are_checked_while_batches_wait():
    road, inputs = tm.OffRoadRate(), batch(tm.OffRoadRate) | {"polygon_len": torch.full((7, 3), 7)}
    waymo, scenes = WaymoMotion(), batch(WaymoMotion, 1)
    for _ in range(3):
        road.update(**inputs)
        waymo.update(**scenes)
    with pytest.raises(ValueError, match="polygon_len"):
        road.update(**inputs | {"polygon_len": torch.full((7, 3), 8)})
    narrower = apply(lambda t: t[:, :2], scenes) | {"prediction_ground_truth_indices": torch.full((1, 2, 1), 2)}
    with pytest.raises(ValueError, match="out of range"):
        waymo.update(**narrower | {"prediction_ground_truth_indices_mask": torch.ones(1, 2, 1)})
    assert road.update_count == waymo.update_count == 3


@pytest.mark.parametrize(
    ("cls", "option"),
    [
        (tm.KDENLL, "k"),
        (tm.PredictiveNLL, "k"),
        (tm.BrierMinFDE, "timestep_horizons"),
        (tm.AgentCollisionRate, "only_xy"),
    ],
)
def test_an_option_that_a_metric_fixes_is_named(cls, option):
    with pytest.raises(TypeError, match=f"^{cls.__name__} takes no option {option}:"):
        cls(**{option: 1})
