import dataclasses
import math

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import NAN, golden, navsim_scenes, scored
from trajmetrics import MetricWarning
from trajmetrics.leaderboards.navsim import NavsimPDM, Scene, comfort, road, rollout, score_plans
from trajmetrics.leaderboards.navsim.ego import Ego
from trajmetrics.leaderboards.navsim.score import KEYS, score_states


def check(ours, official):
    assert_close(ours.double(), official.double(), rtol=0, atol=1e-6)


def check_poses(ours, official):
    difference = ours - official
    difference[..., 2] = rollout.wrap(difference[..., 2])
    check(difference, torch.zeros_like(difference))


def test_rollout_stage_by_stage():
    file = golden("planning_navsim_rollout")
    origin = file["initial_state"][:, None]
    poses = rollout.resample(file["plan"], 0.5)
    check_poses(rollout.from_frame(poses.clone(), origin), file["poses"])
    check(rollout.fit_speed(poses), file["speed_fit"])
    check(rollout.fit_curvature(poses, rollout.fit_speed(poses)), file["curvature_fit"])
    initial = torch.nn.functional.pad(file["initial_state"][:, 3:], (3, 0))
    check_poses(rollout.from_frame(rollout.roll_out(poses, initial), origin), file["states"])


def test_comfort():
    file = golden("planning_navsim_comfort")
    signals = comfort.comfort_signals(file["heading"], *file["acceleration"].unbind(-1))
    check(torch.stack(signals, 1), file["signals"])
    assert torch.equal(comfort.within_bounds(signals), file["comfort_ok"])


CASES = golden("planning_navsim_cases")


@pytest.mark.parametrize("case", range(len(CASES["name"])), ids=CASES["name"].tolist())
def test_each_branch_and_quirk(case):
    unused = {"initial_state": CASES["states"][:, 0], "reference_poses": CASES["reference_states"][..., :3]}
    scene = Scene(**{field.name: CASES.get(field.name) for field in dataclasses.fields(Scene)} | unused)[case]
    states = torch.stack([CASES["states"][case], CASES["reference_states"][case]])[None]
    check(score_states(states, scene)[0, 0], torch.stack([CASES[key][case] for key in KEYS]))
    check(road.progress(Ego.of(states), scene.centerline)[0, 0], CASES["progress"][case])
    for name in ("off_road", "multiple_lanes", "off_route"):
        assert torch.equal(getattr(road.areas(Ego.of(states), scene), name)[0, 0], CASES[name][case])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_end_to_end(dtype):
    file, scene = navsim_scenes()
    values = score_plans(file["plan"].to(dtype), scene)
    for key in KEYS:
        check(values[key], file[key])
    means = scored(NavsimPDM(), file["plan"].to(dtype), scene)
    assert means == pytest.approx({key: file[key].mean().item() for key in KEYS}, abs=1e-6)


def test_a_score_does_not_depend_on_the_other_plans():
    file, scene = navsim_scenes()
    together = score_plans(file["plan"], scene)
    assert_close(score_plans(file["plan"][:, 5], scene), {key: v[:, 5] for key, v in together.items()}, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [NAN, math.inf])
def test_a_nan_plan_scores_nan_and_spoils_no_other(bad):
    file, scene = navsim_scenes()
    plan = file["plan"].clone()
    plan[3, 7, 7, 2] = plan[4, 0, 0, 0] = bad
    plan[5, 1] *= 1e9  # wild, but finite
    values = score_plans(plan, scene)
    assert values["pdms"][5, 1] == 0
    for key in KEYS:
        want = file[key].clone()
        want[3, 7] = want[4, 0] = NAN
        want[5, 1] = values[key][5, 1]
        assert_close(values[key], want, rtol=0, atol=1e-6, equal_nan=True)


def test_a_rigid_motion_of_the_scene_changes_nothing():
    file, scene = navsim_scenes()
    motion = torch.tensor([-3.3e5, 4.1e6, 2.2], dtype=torch.float64)
    moved = {
        name: rollout.from_frame(getattr(scene, name).clone(), motion)
        for name in ("agent_pose", "initial_state", "reference_poses")
    }
    for name in ("polygon_xy", "centerline"):
        moved[name] = rollout.from_frame(torch.nn.functional.pad(getattr(scene, name), (0, 1)), motion)[..., :2]
    for key, values in score_plans(file["plan"], dataclasses.replace(scene, **moved)).items():
        check(values, file[key])


def test_a_plan_at_10_hz():
    file, scene = navsim_scenes()
    check(score_plans(rollout.resample(file["plan"], 0.5)[..., 1:, :], scene, time_step=0.1)["pdms"], file["pdms"])


def as_lists(scene, index):
    agents, polygons = scene.agent_type[index] >= 0, scene.polygon_len[index] > 0
    keep = {"agent": agents, "polygon": polygons}
    fields = {name: t[index][keep.get(name.split("_")[0], ...)].tolist() for name, t in vars(scene).items()}
    fields["polygon_xy"] = [ring[:n] for ring, n in zip(fields["polygon_xy"], fields.pop("polygon_len"))]
    return fields


def test_ragged_lists_lose_nothing_at_utm_size():
    file, scene = navsim_scenes()
    scenes = [as_lists(scene, index) for index in range(8)]
    scenes[0]["centerline"] += scenes[0]["centerline"][-1:] * 3  # so that the others are padded
    for key, values in score_plans(file["plan"][:8], Scene.from_ragged(scenes)).items():
        check(values, file[key][:8])


def test_scenes_without_objects_or_polygons():
    file, scene = navsim_scenes()
    full = as_lists(scene, 0)
    empty = {name: [] if name.startswith(("agent", "polygon")) else value for name, value in full.items()}
    for scenes in ([empty], [empty, full]):
        values = score_plans(file["plan"][[0] * len(scenes)], Scene.from_ragged(scenes))
        assert values["nc"][0].all()
        assert values["ttc"][0].all()
        assert not values["dac"][0].any()


@pytest.mark.parametrize(
    "name", ["agent_pose", "agent_size", "agent_speed", "centerline", "initial_state", "reference_poses"]
)
def test_nan_in_the_scene_is_refused(name):
    file, scene = navsim_scenes()
    getattr(scene, name)[2] = NAN
    with pytest.raises(ValueError, match=f"Scene.{name} .*first in scene 2"):
        score_plans(file["plan"], scene)


def test_nan_padding_of_objects_is_not_read():
    file, scene = navsim_scenes()
    scene.agent_pose[~scene.agent_valid] = scene.agent_size[scene.agent_type < 0] = NAN
    scene.agent_speed[(scene.agent_type < 0) | (scene.agent_type == 3)] = NAN
    check(score_plans(file["plan"], scene)["pdms"], file["pdms"])
    check(score_plans(file["plan"][3:4], scene[torch.tensor(3)])["pdms"], file["pdms"][3:4])


def test_bad_input_is_named():
    file, scene = navsim_scenes()
    for plan in (file["plan"][1:], file["plan"][:, :, :6], file["plan"][..., :2]):
        with pytest.raises(ValueError, match=r"plan must be \[32, K, 8, 3\]"):
            score_plans(plan, scene)
    with pytest.raises(ValueError, match="agent_type is out of range"):
        score_plans(file["plan"], dataclasses.replace(scene, agent_type=scene.agent_type + 4))
    with pytest.raises(ValueError, match=r"Scene\.agent_size must be"):
        dataclasses.replace(scene, agent_size=scene.agent_size[:, 1:])
    with pytest.raises(ValueError, match="50 steps"):
        dataclasses.replace(scene, agent_pose=scene.agent_pose[:, :, :41], agent_valid=scene.agent_valid[:, :, :41])
    with pytest.raises(ValueError, match=r"Scene 1: Scene\.initial_state"):
        Scene.from_ragged([as_lists(scene, 0), as_lists(scene, 1) | {"initial_state": [0.0] * 3}])
    with pytest.raises(ValueError, match="Scene 0 lacks agent_pose"):
        Scene.from_ragged([{"token": "a"}])
    with pytest.raises(ValueError, match="frame of the scene"):
        score_plans(file["plan"], dataclasses.replace(scene, reference_poses=0 * scene.reference_poses))
    at_utm = int(scene.initial_state[:, 1].abs().argmax())
    with pytest.warns(MetricWarning, match="float64"):
        Scene.from_ragged([as_lists(scene, at_utm) | {"centerline": scene.centerline[at_utm].float()}])
    with pytest.warns(MetricWarning, match="float64"):
        score_plans(file["plan"][:, 0], dataclasses.replace(scene, polygon_xy=scene.polygon_xy.float()))
