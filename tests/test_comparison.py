import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.catalogue import batch, rows
from tests.helpers import NAN, on_x_axis, scored
from trajmetrics import FDE, JointMinFDE, MetricWarning, compare
from trajmetrics.comparison import bootstrap, waymo
from trajmetrics.leaderboards import WaymoE2E, WaymoMotion


def run(errors, **inputs):
    pred = on_x_axis(errors).unsqueeze(-2)
    return {"pred_xyz": pred, "gt_xyz": torch.zeros_like(pred), **inputs}


def test_pairing_removes_what_the_runs_share():
    errors = 10.0 * torch.arange(50)
    assert compare(run(errors), run(errors + 0.5), FDE()) == {"fde": (245, 245.5, 0.5, 0.5, 0.5)}


def test_the_seed_fixes_the_interval():
    a, b = run(torch.rand(40)), run(torch.rand(40))
    assert compare(a, b) == compare(a, b) != compare(a, b, seed=1)


def test_scenes_subsets_and_masks():
    shared = {"scene_index": [5, 2, 5, 9], "subset": [0, -1, 0, 0], "valid_mask": [[1], [1], [1], [0]]}
    a, b = run([1, 1, 1, NAN], **shared), run([2, 7, 4, NAN], **shared)
    by_agent = compare(a, b, FDE(subsets=["hard", "empty"]))
    assert list(by_agent) == ["fde", "fde/subset=hard"]
    assert by_agent["fde"] == pytest.approx((1, 13 / 3, 10 / 3, 2, 6))  # resamples hold one scene twice, or both
    assert by_agent["fde/subset=hard"] == pytest.approx((1, 3, 2, NAN, NAN), nan_ok=True)  # one scene shows no spread
    named = [one | {"subset": ["hard", None, "hard", "hard"]} for one in (a, b)]
    assert compare(*named, FDE(subsets=["hard"]))["fde/subset=hard"].difference == 2
    assert compare(a, b, JointMinFDE(subsets=["hard"]))["joint_min_fde"] == (1, 5, 4, 2, 6)


@pytest.mark.parametrize(("agents", "padded"), [(1, False), (8, False), (8, True)])
def test_the_95_percent_interval_covers_the_truth_that_often(agents, padded):
    """A scene's agents share a skewed gain whose mean is 0.3. Resampling them singly would cover about 55%."""
    trials, scenes, covered = 400, 150, 0
    for seed in range(trials):
        errors = 5 + torch.rand(scenes, agents)
        gain = 0.3 * torch.empty(scenes, 1).exponential_() + 0.1 * torch.randn(scenes, agents)
        scene_index = torch.arange(scenes).repeat_interleave(agents)
        runs = [run(e) if padded else run(e.flatten(), scene_index=scene_index) for e in (errors, errors + gain)]
        result = compare(*runs, FDE(), resamples=500, seed=seed)["fde"]
        covered += result.low < 0.3 < result.high
    assert covered / trials == pytest.approx(0.95, abs=3 * math.sqrt(0.95 * 0.05 / trials))


def test_only_the_truth_that_is_read_must_match():
    gt, mask = torch.randn(9, 4, 3, dtype=torch.float64), torch.rand(9, 4) > 0.3
    a = {"pred_xyz": torch.randn(9, 6, 4, 2), "gt_xyz": gt, "valid_mask": mask}
    b = a | {"gt_xyz": gt[..., :2].float().where(mask[..., None], NAN).numpy(), "valid_mask": mask.int()}
    assert compare(a, b)["min_ade"].difference == pytest.approx(0, abs=1e-6)
    nudged = gt.clone()
    nudged[4] += 1e-9
    for change, cause in [
        ({"gt_xyz": nudged}, "1 of 9 rows, first in row 4"),
        ({"gt_xyz": gt * torch.tensor([1, -1, 1])}, "ground truth"),
        ({"valid_mask": None}, "mask differs"),
        ({name: tensor.flip(0) for name, tensor in a.items()}, "same order"),
        ({name: tensor[:5] for name, tensor in a.items()}, "9 and 5 rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            compare(a, a | change)
    with pytest.raises(ValueError, match="different scenes"):
        compare(a | {"scene_index": torch.arange(9) // 2}, a | {"scene_index": torch.arange(9) // 3})


def test_a_nan_run_has_no_interval():
    with pytest.warns(MetricWarning, match="NaN"):
        assert all(map(math.isnan, compare(run([1, 2, 3]), run([1, NAN, 3]), FDE())["fde"][1:]))


def test_the_command(command, refused):
    errors, gains = torch.rand(30), torch.rand(30)
    Path("b").mkdir()
    np.savez("a.npz", **run(errors))
    for name, part in (("b/2.npz", slice(10)), ("b/10.npz", slice(10, None))):
        np.savez(name, **run((errors + gains)[part]))
    values = json.loads(command("compare", "a.npz", "b", "--json", "--seed", "3")[1])
    want = compare(run(errors), run(errors + gains), seed=3)["min_fde"]
    assert [values["min_fde" + end] for end in ("_a", "_b", "", "_low", "_high")] == list(want)
    assert f"{want.difference:+.4f} [{want.low:+.4f}, {want.high:+.4f}] *" in " ".join(
        command("compare", "a.npz", "b", "--seed", "3")[1].split()
    )
    np.savez("c.npz", **run(errors) | {"gt_xyz": torch.ones(30, 1, 2)})
    assert "a.npz and c.npz: The ground truth" in refused("compare", "a.npz", "c.npz")
    assert "two runs" in refused("compare", "a.npz")
    assert "confidence" in refused("compare", "a.npz", "b", "--confidence", "95")


def test_runs_with_ids_pair_in_any_order(command, refused):
    errors = 10.0 * torch.arange(6)
    np.savez("a.npz", **run(errors, id=list("abcdef")))
    np.savez("b.npz", **run(errors.flip(0) + 1, id=list("fedcba")))
    values = json.loads(command("compare", "a.npz", "b.npz", "--json")[1])
    assert (values["fde_low"], values["fde"], values["fde_high"]) == (1, 1, 1)
    np.savez("b.npz", **run(errors[1:] + 1, id=list("bcdez")))
    assert "differ in 3 scene(s), first in id a" in refused("compare", "a.npz", "b.npz")
    values = json.loads(command("compare", "a.npz", "b.npz", "--json", "--allow-missing")[1])
    assert (values["fde_a"], values["fde_b"]) == (25, 26)


def test_clusters_of_many_scenes_give_the_standard_interval():
    gains = torch.empty(5 * bootstrap.CLUSTERS).exponential_().sort().values
    result = compare(run(torch.zeros_like(gains)), run(gains), FDE())["fde"]
    assert result.difference == pytest.approx(gains.double().mean().item())
    assert result.high - result.low == pytest.approx(2 * 1.96 * gains.std().item() / len(gains) ** 0.5, rel=0.06)


def waymo_runs(scenes):
    a = batch(WaymoMotion, scenes)
    b = a | {"prediction_score": torch.rand(a["prediction_score"].shape)}
    b["prediction_trajectory"] = a["prediction_trajectory"] + 0.5 * torch.randn(a["prediction_trajectory"].shape)
    return a, b


def test_a_resample_of_waymo_keys_is_the_metric_of_the_drawn_scenes(monkeypatch):
    runs, drawn = waymo_runs(12), torch.tensor([0, 0, 0, 2, 3, 3, 5, 7, 8, 8, 9, 11])
    weights = drawn.bincount().double().unsqueeze(1)
    monkeypatch.setattr(bootstrap.Bootstrap, "_weights", lambda *_: [weights])
    results = compare(*runs, WaymoMotion())
    whole, resampled = ([scored(WaymoMotion(), **rows(one, index)) for one in runs] for index in (slice(None), drawn))
    assert {"map", "soft_map", "min_ade"} <= resampled[0].keys() <= whole[0].keys() <= results.keys()
    for key, result in results.items():
        if key in whole[0]:
            assert (result.a, result.b) == pytest.approx((whole[0][key], whole[1][key]), abs=1e-6)
        if key in resampled[0]:
            assert result.low == pytest.approx(resampled[1][key] - resampled[0][key], abs=1e-5), key


def test_fewer_thresholds_barely_move_the_interval_of_map(monkeypatch):
    a, b = waymo_runs(1500)
    b["prediction_trajectory"] = a["prediction_trajectory"]
    monkeypatch.setattr(waymo, "THRESHOLDS", 32)
    coarse = compare(a, b, WaymoMotion(), resamples=100)["map"]
    monkeypatch.setattr(waymo, "THRESHOLDS", 10**6)
    exact = compare(a, b, WaymoMotion(), resamples=100)["map"]
    assert coarse[:2] == exact[:2]
    assert coarse == pytest.approx(exact, abs=0.1 * (exact.high - exact.low))


def test_the_default_device_plays_no_part():
    a, b = (one | {"subset": torch.arange(7) % 2} for one in waymo_runs(7))
    plain = run([1, 2, 3], scene_index=torch.tensor([0, 0, 1])), run([2, 4, 3])
    for runs, metric in [((a, b), WaymoMotion(subsets=["even", "odd"])), (plain, FDE())]:
        want = compare(*runs, metric, resamples=100)
        with torch.device("meta"):
            assert str(compare(*runs, metric, resamples=100)) == str(want)


def test_the_clusters_of_waymo_e2e_weigh_equally():
    rated = (torch.arange(1.0, 21.0)[:, None] * torch.tensor([3.0, 0.0])).expand(40, 1, 20, 2)
    cluster = (torch.arange(40) < 10).long()
    truth = {"rater_xyz": rated, "rater_score": 6.0 + 4 * cluster[:, None], "initial_speed": torch.full((40,), 12.0)}
    floor, best = (truth | {"pred_xyz": sign * rated[:, 0], "subset": cluster} for sign in (-1, 1))
    metric = WaymoE2E(subsets=("common", "rare", "absent"), cluster_mean=True)
    result = compare(floor, best, metric)
    assert result["rfs"][:3] == (4, 7, 3)
    assert result["rfs_cluster_mean"] == (4, 8, 4, 4, 4)
    best["pred_xyz"][0] = torch.nan
    with pytest.warns(UserWarning, match="NaN"):
        assert torch.tensor(compare(floor, best, metric)["rfs_cluster_mean"][1:]).isnan().all()


def test_runs_whose_id_arrays_differ_pair_in_order(command, refused):
    truth = on_x_axis([[0], [10], [20]])
    np.savez("a.npz", pred_xyz=on_x_axis([[1], [12], [23]]), gt_xyz=truth, id=[0, 1, 2])
    np.savez("b.npz", pred_xyz=truth, gt_xyz=truth, id=[0, 1, 2], batch_id=[0, 0, 1])
    assert json.loads(command("compare", "a.npz", "b.npz", "--json")[1])["ade"] == -2
    np.savez("b.npz", pred_xyz=truth, gt_xyz=truth.flip(0), sample_id=[2, 1, 0])
    assert "same order" in refused("compare", "a.npz", "b.npz")
