import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.helpers import NAN, TOLERANCES, floats, golden, on_x_axis, scored
from trajmetrics import (
    KDENLL,
    AgentCollisionRate,
    BrierMinADE,
    BrierMinFDE,
    JointMinADE,
    JointMinFDE,
    MetricWarning,
    MissRate,
    MixtureNLL,
)
from trajmetrics import functional as F


def test_a_miss_at_the_endpoint_or_the_worst_step():
    pred, gt = on_x_axis([3, 1]), torch.zeros(2, 2)
    assert scored(MissRate(), pred, gt) == {"miss_rate": 0}
    assert scored(MissRate(at="worst"), pred, gt) == {"miss_rate": 1}
    assert scored(MissRate(at="worst"), pred, gt, [False, True]) == {"miss_rate": 0}
    assert scored(MissRate(), pred, gt, [True, False]) == {"miss_rate": 1}


def test_the_miss_threshold_and_horizons():
    options = {"timestep_horizons": (1, 2), "time_step": 1, "at": "worst"}
    pred, gt = on_x_axis([1, 2, 0]), torch.zeros(3, 2)
    assert list(floats(F.compute_miss_rate(pred, gt, **options)).values()) == [0, 0, 0]
    assert list(floats(F.compute_miss_rate(pred, gt, inclusive=True, **options)).values()) == [1, 0, 1]


def test_a_diverged_model_does_not_pass_as_a_hit():
    assert F.compute_miss_rate(on_x_axis([[NAN], [0]]), torch.zeros(1, 2))["miss_rate"].isnan()


def test_brier_adds_the_best_modes_penalty():
    pred, gt = on_x_axis([[5, 1], [0, 3]]), torch.zeros(2, 2)
    assert scored(BrierMinFDE(), pred, gt, probs=[0.25, 0.75]) == {"brier_min_fde": 1.5625}
    assert scored(BrierMinADE(), pred, gt, probs=[0.25, 0.75]) == {"brier_min_ade": 3.5625}
    assert scored(BrierMinFDE(), pred, gt, logits=[0, math.log(3)]) == pytest.approx({"brier_min_fde": 1.5625})
    assert scored(BrierMinFDE(k=1), pred, gt, probs=[0.25, 0.75]) == {"brier_min_fde/k=1": 3.0625}
    assert scored(BrierMinFDE(k=1, renormalise=True), pred, gt, probs=[1, 3]) == {"brier_min_fde/k=1": 3}
    assert F.compute_brier_minade(pred, gt, probs=[0.25, 0.75]) == {"brier_min_ade": 3.5625}


@pytest.mark.parametrize("cls", [BrierMinFDE, MixtureNLL])
@pytest.mark.parametrize("probs", [[0.5, 1.5], [-0.1, 0.9], [NAN, 1]])
def test_scores_that_are_no_probabilities_are_reported_unless_padding(cls, probs):
    pred, gt = on_x_axis([[[1], [3]]] * 2), torch.zeros(2, 1, 2)
    with pytest.warns(MetricWarning, match=r"1 input row\(s\) had probs outside \[0, 1\]"):
        assert math.isnan(*scored(cls(), pred, gt, probs=[[0.5, 0.5], probs]).values())
    assert math.isfinite(*scored(cls(), pred, gt, [[1], [0]], probs=[[0.5, 0.5], probs]).values())
    with pytest.raises(ValueError, match="probs= or logits="):
        cls().update(pred, gt)


def test_joint_is_not_marginal():
    pred, gt = on_x_axis([[[0], [2]], [[2], [0]]]), torch.zeros(2, 1, 2)
    assert not F.compute_minade(pred, gt)["min_ade"].any()
    assert scored(JointMinADE(), pred, gt, scene_index=[7, 7]) == {"joint_min_ade": 1}
    assert scored(JointMinFDE(), pred[None], gt[None]) == {"joint_min_fde": 1}
    with pytest.raises(ValueError, match="scene_index"):
        JointMinADE().update(pred, gt)


@pytest.mark.parametrize("function", [F.compute_joint_minade, F.compute_joint_minfde])
def test_padded_and_shuffled_ragged_scenes_equal_a_plain_loop(function):
    pred, gt, scores = torch.randn(5, 4, 6, 7, 2), torch.randn(5, 4, 7, 2), torch.randn(5, 6)
    mask = (torch.rand(5, 4, 7) > 0.3) & (torch.rand(5, 4, 1) > 0.3)
    mask[2] = False
    errors = (F.compute_ade if function is F.compute_joint_minade else F.compute_fde)(pred, gt, valid_mask=mask)
    want = torch.stack([errors[b][mask[b].any(1)].mean(0)[scores[b].topk(3).indices].min() for b in range(5)])
    logits = scores[:, None].expand(5, 4, 6).where(mask.any(-1, keepdim=True), NAN)
    assert_close(*function(pred, gt, mask, logits=logits, k=3).values(), want, equal_nan=True)
    order = torch.randperm(20)
    pred, gt, mask, logits = (tensor.flatten(0, 1)[order] for tensor in (pred, gt, mask, logits))
    assert_close(
        *function(pred, gt, mask, logits=logits, k=3, scene_index=100 * (order // 4)).values(), want, equal_nan=True
    )


def test_a_scene_is_in_the_subsets_of_its_agents():
    pred, gt = on_x_axis([[1], [3], [8]]), torch.zeros(3, 1, 2)
    values = scored(JointMinADE(subsets=("a", "b")), pred, gt, scene_index=[0, 0, 1], subset=[0, 1, 1])
    assert values == {"joint_min_ade": 5, "joint_min_ade/subset=a": 2, "joint_min_ade/subset=b": 5}
    assert (
        scored(JointMinADE(subsets=["a"]), pred[:, None], gt[:, None], subset=[0, 0, -1])["joint_min_ade/subset=a"] == 2
    )


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"scene_index": [0, 0], "probs": [[1, 0], [0, 1]]}, "scores that differ"),
        ({"scene_index": [0, -1]}, "negative"),
    ],
)
def test_inconsistent_scenes_are_reported(inputs, cause):
    with pytest.warns(MetricWarning, match=cause):
        assert math.isnan(*scored(JointMinFDE(k=1), torch.ones(2, 2, 1, 2), torch.zeros(2, 1, 2), **inputs).values())


@pytest.mark.parametrize("pieces", [False, True])
def test_collisions_equal_a_plain_loop(pieces, request):
    if pieces:
        request.getfixturevalue("small_pieces")
    pred, mask, scene = 4 * torch.randn(30, 3, 5, 2), torch.rand(30, 5) > 0.3, torch.randint(4, (30,))
    want = torch.zeros(30, 3)
    for a, b, k, t in itertools.product(range(30), range(30), range(3), range(5)):
        if (
            a != b
            and scene[a] == scene[b]
            and mask[a, t]
            and mask[b, t]
            and math.dist(pred[a, k, t], pred[b, k, t]) < 1
        ):
            want[a, k] = 1
    pred = pred.where(mask[:, None, :, None], NAN)
    (rates,) = F.compute_agent_collision_rate(pred, pred[:, 0], mask, scene_index=scene).values()
    assert 0 < want.mean() < 1
    assert_close(rates, want.mean(1).where(mask.any(1), NAN), equal_nan=True)


def test_agents_that_swap_places_collide_between_steps():
    pred = on_x_axis([[[0, 4], [4, 0]]])
    assert scored(AgentCollisionRate(), pred, pred) == {"agent_collision_rate": 0}
    assert scored(AgentCollisionRate(between_steps=True), pred, pred) == {"agent_collision_rate": 1}


@TOLERANCES
def test_argoverse_2_per_mode_values(dtype, tolerance):
    file = golden("argoverse2", dtype)
    pred, gt = file["pred"], file["gt"]

    def check(values, name):
        assert_close(values.double(), file[name].double(), rtol=tolerance, atol=tolerance)

    check(F.compute_ade(pred, gt), "mode_ade")
    check(F.compute_fde(pred, gt), "mode_fde")
    each = pred[:, :, None], gt[:, None].expand_as(pred)  # every mode as a sample of its own
    check(*F.compute_miss_rate(*each).values(), "mode_missed")
    check(*F.compute_brier_minade(*each, probs=file["prob"][..., None]).values(), "mode_brier_ade")
    check(*F.compute_brier_minfde(*each, probs=file["prob"][..., None]).values(), "mode_brier_fde")
    check(*F.compute_brier_minfde(*each, probs=file["raw_prob"][..., None]).values(), "mode_brier_fde_raw")


@TOLERANCES
def test_pedestrian_collision_rate(dtype, tolerance):
    file, metric = golden("ethucy", dtype), AgentCollisionRate(threshold=0.2, between_steps=True, per_scene=True)
    values = scored(metric, file["pred"], file["gt"], scene_index=file["scene"])
    assert values["agent_collision_rate"] == pytest.approx(file["collision_mean"].item(), abs=tolerance)


@TOLERANCES
def test_lyft(dtype, tolerance):
    file = golden("lyft", dtype)
    inputs, seen = (file["pred"], file["gt"], file["avail"]), file["avail"].any(1)
    for scores in ({"probs": file["prob"]}, {"logits": file["prob"].log()}):
        values = F.compute_mixture_nll(*inputs, **scores).double()
        assert_close(values, file["agent_nll"].where(seen, NAN), rtol=tolerance, atol=tolerance, equal_nan=True)
    for metric, want in [
        (MixtureNLL(count_unobserved=True), file["nll"]),
        (MixtureNLL(), file["agent_nll"][seen].mean()),
    ]:
        assert scored(metric, *inputs, probs=file["prob"])["mixture_nll"] == pytest.approx(want.item(), rel=tolerance)


@TOLERANCES
def test_trajectron_kde(dtype, tolerance):
    file = golden("trajectron_kde", dtype)
    pred, gt, want = file["pred"], file["gt"], file["agent_kde_nll"]
    assert_close(F.compute_kde_nll(pred, gt).double(), want, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert scored(KDENLL(), pred[2:], gt[2:])["kde_nll"] == pytest.approx(want[2:].mean().item(), abs=tolerance)
    with pytest.warns(MetricWarning, match="1 input row.*one line"):
        assert math.isnan(scored(KDENLL(), pred, gt)["kde_nll"])


def test_kde_reads_only_observed_steps_and_needs_samples():
    pred, gt = torch.randn(3, 9, 4, 2), torch.randn(3, 4, 2)
    want = F.compute_kde_nll(pred[:, :, 1:], gt[:, 1:])
    pred[:, :, 0] = NAN
    assert_close(F.compute_kde_nll(pred, gt, torch.tensor([0, 1, 1, 1]).expand(3, 4)), want)
    with pytest.raises(ValueError, match="at least 3"):
        F.compute_kde_nll(pred[:, :1], gt)


def test_gradients_match_finite_differences():
    pred = torch.randn(3, 4, 3, 2, dtype=torch.float64, requires_grad=True)
    logits = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    mask = torch.tensor([[1, 0, 1], [1, 1, 0], [0, 0, 0]]).bool()
    gt = torch.randn(3, 3, 2).double().where(mask[..., None], NAN)

    def values(pred, logits):
        return torch.cat(
            [
                F.compute_mixture_nll(pred, gt, mask, logits=logits)[:2],
                F.compute_mixture_nll(pred, gt, mask, probs=logits.softmax(-1))[:2],
                F.compute_kde_nll(pred, gt, mask)[:2],
                F.compute_brier_minade(pred, gt, mask, logits=logits)["brier_min_ade"][:2],
                F.compute_joint_minade(pred, gt, mask, scene_index=[0, 0, 0])["joint_min_ade"],
            ]
        )

    assert torch.autograd.gradcheck(values, (pred, logits))


@pytest.mark.parametrize(("scene", "endpoint", "worst"), [("eth", 0.2099, 0.2431), ("hotel", 0.0788, 0.0959)])
def test_social_stgcnn_miss_rates(data, scene, endpoint, worst):
    file = np.load(data / "social_stgcnn" / f"{scene}.npz")
    rates = [scored(MissRate(at=at), file["pred"], file["target"])["miss_rate"] for at in ("endpoint", "worst")]
    assert rates == pytest.approx([endpoint, worst], abs=1e-4)


def test_an_infinite_prediction_is_not_free_of_collisions():
    pred = on_x_axis([[[torch.inf]], [[0]]])
    rates = F.compute_agent_collision_rate(pred, torch.zeros(2, 1, 2), scene_index=[0, 0])
    assert rates["agent_collision_rate"].isnan().all()
