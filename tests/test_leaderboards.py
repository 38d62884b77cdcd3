import math

import numpy as np
import pyarrow.parquet
import pytest
import torch

from tests.helpers import NAN, TOLERANCES, floats, golden, on_x_axis, scored
from trajmetrics import DisplacementMetrics, MetricWarning, MissRate
from trajmetrics.leaderboards import Argoverse, ArgoverseMultiWorld, EthUcy, NuScenes

BATCH_SIZES = pytest.mark.parametrize("batch_size", [1000, 7])


def feed_agents(metric, file, batch_size, steps=None, scores=True):
    """Agents with the same number of modes go together."""
    counts = file.get("num_modes", torch.full((len(file["gt"]),), file["pred"].shape[1]))
    for modes in counts.unique():
        for rows in (counts == modes).nonzero()[:, 0].split(batch_size):
            probs = file["prob"][rows, :modes] if scores else None
            metric.update(file["pred"][rows, :modes, :steps], file["gt"][rows, :steps], probs=probs)
    return floats(metric.compute())


def feed_scenes(metric, file, batch_size):
    for scenes in file["scene"].unique().split(batch_size):
        rows = torch.isin(file["scene"], scenes)
        probs = file["prob"][file["scene"][rows]] if "prob" in file else None
        metric.update(file["pred"][rows], file["gt"][rows], probs=probs, scene_index=file["scene"][rows])
    return floats(metric.compute())


@TOLERANCES
@BATCH_SIZES
def test_argoverse_1(dtype, tolerance, batch_size):
    file = golden("argoverse1", dtype)
    for i, (k, steps) in enumerate(zip(file["k"].tolist(), file["horizon"].tolist())):
        names = ("min_ade", "min_fde", "miss_rate", "brier_min_ade", "brier_min_fde")
        want = {f"{name}/k={k}": file[name][i].item() for name in names}
        assert feed_agents(Argoverse(k=k), file, batch_size, steps) == pytest.approx(want, abs=tolerance)
        unscored = feed_agents(DisplacementMetrics(k=k, select="fde"), file, batch_size, steps, scores=False)
        unscored |= feed_agents(MissRate(k=k), file, batch_size, steps, scores=False)
        for name in names[:3]:
            assert unscored[f"{name}/k={k}"] == pytest.approx(file[f"noprob_{name}"][i].item(), abs=tolerance)


@TOLERANCES
@BATCH_SIZES
def test_argoverse_2(dtype, tolerance, batch_size):
    file = golden("argoverse2", dtype)
    values = feed_agents(Argoverse(), file, batch_size)
    for name in ("min_ade", "min_fde", "miss_rate", "brier_min_fde"):
        assert [values[f"{name}/k={k}"] for k in (1, 6)] == pytest.approx(
            file[f"derived_{name}"].tolist(), abs=tolerance
        )


@TOLERANCES
@BATCH_SIZES
def test_argoverse_2_multi_world(dtype, tolerance, batch_size):
    file = golden("argoverse2_world", dtype)
    values = feed_scenes(ArgoverseMultiWorld(), file, batch_size)
    for name in ("joint_min_ade", "joint_min_fde", "actor_miss_rate", "actor_collision_rate"):
        want = file["derived_" + name.replace("joint", "avg")].tolist()
        assert [values[f"{name}/k={k}"] for k in (1, 6)] == pytest.approx(want, abs=tolerance)
    assert values["joint_brier_min_fde/k=6"] == pytest.approx(file["derived_avg_brier_min_fde"].item(), abs=tolerance)
    assert values["joint_brier_min_fde/k=1"] == values["joint_min_fde/k=1"]


@TOLERANCES
@BATCH_SIZES
@pytest.mark.parametrize("name", ["nuscenes", "nuscenes_25"])
def test_nuscenes(name, dtype, tolerance, batch_size):
    file = golden(name, dtype)
    ks = file["k"].tolist()
    want = {
        f"{key}/k={k}": file[key][i].item() for key in ("min_ade", "min_fde", "miss_rate") for i, k in enumerate(ks)
    }
    assert feed_agents(NuScenes(k=ks), file, batch_size) == pytest.approx(want, abs=tolerance)


@TOLERANCES
@BATCH_SIZES
def test_eth_ucy(dtype, tolerance, batch_size):
    file = golden("ethucy", dtype)
    names = {"joint_min_ade": "jade", "joint_min_fde": "jfde"} | {
        n: n for n in ("min_ade", "min_fde", "sgan_ade", "sgan_fde")
    }
    want = {key: file[name].item() for key, name in names.items()}
    values = feed_scenes(EthUcy(), file, batch_size)
    assert values == pytest.approx(want, abs=tolerance)
    assert scored(EthUcy(), file["pred"], file["gt"]) == {key: values[key] for key in ("min_ade", "min_fde")}


def test_the_miss_rules_differ():
    pred, gt = on_x_axis([[[3, 1]]]), torch.zeros(1, 2, 2)
    assert scored(NuScenes(), pred, gt)["miss_rate/k=1"] == 1
    assert scored(Argoverse(), pred, gt)["miss_rate/k=1"] == 0


@pytest.mark.parametrize("cls", [Argoverse, ArgoverseMultiWorld, NuScenes])
def test_missing_scores_are_refused(cls):
    with pytest.raises(ValueError, match=f"{cls.__name__} needs the scores"):
        cls().update(torch.zeros(1, 2, 3, 2), torch.zeros(1, 3, 2), scene_index=[0])


@pytest.mark.parametrize("cls", [Argoverse, ArgoverseMultiWorld])
@pytest.mark.parametrize("probs", [[-1.0, -2.0], [0.0, 0.0]])
def test_argoverse_reports_scores_that_cannot_be_renormalised(cls, probs):
    with pytest.warns(MetricWarning, match="logits="):
        values = scored(cls(), on_x_axis([[[1], [2]]]), torch.zeros(1, 1, 2), probs=[probs], scene_index=[0])
    assert all(math.isnan(value) == ("brier" in key) for key, value in values.items())


def test_a_nan_in_a_losing_world_is_not_hidden():
    pred = on_x_axis([[[0, 0], [NAN, 9]]])
    with pytest.warns(MetricWarning):
        values = scored(ArgoverseMultiWorld(), pred, torch.zeros(1, 2, 2), probs=[[0.6, 0.4]], scene_index=[0])
    assert [key for key, value in values.items() if math.isnan(value)] == ["joint_min_ade/k=6"]


def test_the_repr_shows_the_convention():
    assert "k=(1, 6), miss_threshold=2.0; the best of the k likeliest modes has the lowest FDE" in repr(Argoverse())


@pytest.mark.parametrize(
    ("scene", "want"), [("eth", [0.8365, 1.4483, 0.8085, 1.4364]), ("hotel", [0.5647, 1.0042, 0.5757, 1.0197])]
)
def test_social_stgcnn_joint_figures(data, scene, want):
    file = np.load(data / "social_stgcnn" / f"{scene}.npz")
    values = scored(EthUcy(), file["pred"], file["target"], scene_index=file["scene"])
    assert [values[key] for key in ("sgan_ade", "sgan_fde", "joint_min_ade", "joint_min_fde")] == pytest.approx(
        want, abs=1e-4
    )


@pytest.mark.parametrize(("track", "want"), [("138951", [3.9490, 9.2306]), ("139344", [0.1227, 0.1630])])
def test_a_real_argoverse_2_scenario(data, track, want):
    rows = pyarrow.parquet.read_table(next((data / "av2").glob("*.parquet")), filters=[("track_id", "=", track)])
    rows = rows.sort_by("timestep")
    position, velocity = (np.stack([rows[f"{name}_x"], rows[f"{name}_y"]], -1) for name in ("position", "velocity"))
    values = scored(Argoverse(), position[49] + 0.1 * np.arange(1, 61)[:, None] * velocity[49], position[50:])
    assert [values["min_ade/k=6"], values["min_fde/k=6"]] == pytest.approx(want, abs=1e-4)
