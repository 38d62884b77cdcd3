import dataclasses
import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import NAN, golden, scored
from tests.makers_navsim import V1_FIELDS, v1_scenes, v2_scenes
from tests.test_geometry import outline, plain_clearance, plain_inside, sides
from trajmetrics.leaderboards.navsim import NavsimEPDMS, NavsimPDM, Scene, comfort, rollout, score_plans, simulate_plans
from trajmetrics.leaderboards.navsim.ego import Ego, Frame
from trajmetrics.leaderboards.navsim.road import Road
from trajmetrics.leaderboards.navsim.score import score_states

KEYS = ("pdms", "nc", "dac", "ttc", "comfort", "ep", "ddc")
V2_PARTS = ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc")


def check(ours, official):
    assert_close(ours.double(), official.double(), rtol=0, atol=1e-6)


def check_poses(ours, official):
    difference = ours - official
    difference[..., 2] -= rollout.whole_turns(difference[..., 2])
    check(difference, torch.zeros_like(difference))


def moved(poses, motion):
    x, y, (cos, sin) = poses[..., 0], poses[..., 1], (motion[..., 2].cos(), motion[..., 2].sin())
    result = poses.clone()
    result[..., 0], result[..., 1] = motion[..., 0] + x * cos - y * sin, motion[..., 1] + x * sin + y * cos
    result[..., 2:3] += motion[..., 2:3]
    return result


def test_rollout_stage_by_stage():
    file = golden("planning_navsim_rollout")
    poses = rollout.resample(file["plan"], 0.5)
    check_poses(moved(poses.permute(2, 1, 0), file["initial_state"][:, None]), file["poses"])
    speeds = rollout.fit_speed(poses, poses[2, :-1].cos(), poses[2, :-1].sin())
    check(speeds.t(), file["speed_fit"])
    check(rollout.fit_curvature(poses, speeds).t(), file["curvature_fit"])
    scene = dataclasses.replace(v1_scenes()[1][[0] * 80], initial_state=file["initial_state"])
    check_poses(simulate_plans(file["plan"], scene), file["states"])


def test_comfort():
    file = golden("planning_navsim_comfort")
    ax, ay = file["acceleration"].permute(2, 1, 0)
    signals = comfort.comfort_signals(file["heading"].t(), ax, ay, ax, 41, 41)
    check(signals.permute(2, 0, 1), file["signals"])
    assert torch.equal(comfort.within_bounds(signals).t(), file["comfort_ok"])


CASES = golden("planning_navsim_cases")


@pytest.mark.parametrize("case", range(len(CASES["name"])), ids=CASES["name"].tolist())
def test_each_branch_and_quirk(case):
    gained = CASES["reference_progress"] * CASES["reference_gate"]
    given = {"initial_state": CASES["states"][:, 0], "reference_progress": gained}
    scene = Scene(**{name: CASES.get(name) for name in V1_FIELDS} | given)[case]
    frame, states = Frame.of(scene.initial_state), CASES["states"][case].t().clone()[..., None, None]
    states[:3] = torch.stack([*frame.local(states[0], states[1]), states[2] - frame.heading])
    for key, values in score_states(states, scene, frame).items():
        check(values[0, 0], CASES[key][case])
    road = Road(Ego.of(states), scene, frame)
    check(road.progress()[0, 0], CASES["progress"][case])
    assert torch.equal(road.off_road[:, 0, 0], CASES["off_road"][case])
    assert torch.equal(road.off_route[:, 0, 0], CASES["off_route"][case])
    assert torch.equal(road.lanes_at(torch.arange(41))[0], CASES["multiple_lanes"][case])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_end_to_end(dtype):
    file, scene = v1_scenes()
    values = score_plans(file["plan"].to(dtype), scene)
    for key in KEYS:
        check(values[key], file[key])
    means = scored(NavsimPDM(), file["plan"].to(dtype), scene)
    assert means == pytest.approx({key: file[key].mean().item() for key in KEYS}, abs=1e-6)


def test_a_score_does_not_depend_on_the_other_plans():
    file, scene = v1_scenes()
    together = score_plans(file["plan"], scene)
    assert_close(score_plans(file["plan"][:, 5], scene), {key: v[:, 5] for key, v in together.items()}, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [NAN, math.inf])
def test_a_nan_plan_scores_nan_and_spoils_no_other(bad):
    file, scene = v1_scenes()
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
    file, scene = v1_scenes()
    motion = torch.tensor([-3.3e5, 4.1e6, 2.2], dtype=torch.float64)
    names = ("agent_pose", "initial_state", "reference_poses", "polygon_xy", "centerline")
    elsewhere = dataclasses.replace(scene, **{name: moved(getattr(scene, name), motion) for name in names})
    for key, values in score_plans(file["plan"], elsewhere).items():
        check(values, file[key])


def test_a_plan_at_10_hz():
    file, scene = v1_scenes()
    check(
        score_plans(rollout.resample(file["plan"], 0.5).permute(2, 3, 1, 0)[:, :, 1:], scene, time_step=0.1)["pdms"],
        file["pdms"],
    )


def as_lists(scene, index):
    agents, polygons = scene.agent_type[index] >= 0, scene.polygon_len[index] > 0
    keep = {"agent": agents, "polygon": polygons}
    fields = {name: t[index][keep.get(name.split("_")[0], ...)].tolist() for name, t in vars(scene).items()}
    fields["polygon_xy"] = [ring[:n] for ring, n in zip(fields["polygon_xy"], fields.pop("polygon_len"))]
    return fields


def test_ragged_lists_lose_nothing_at_utm_size():
    file, scene = v1_scenes()
    scenes = [as_lists(scene, index) for index in range(8)]
    scenes[0]["centerline"] += scenes[0]["centerline"][-1:] * 3  # so that the others are padded
    for key, values in score_plans(file["plan"][:8], Scene.from_ragged(scenes)).items():
        check(values, file[key][:8])


def test_scenes_without_objects_or_polygons():
    file, scene = v1_scenes()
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
    file, scene = v1_scenes()
    getattr(scene, name)[2] = NAN
    with pytest.raises(ValueError, match=f"Scene.{name} .*first in scene 2"):
        score_plans(file["plan"], scene)


def test_nan_padding_of_objects_is_not_read():
    file, scene = v1_scenes()
    scene.agent_pose[~scene.agent_valid] = scene.agent_size[scene.agent_type < 0] = NAN
    scene.agent_speed[(scene.agent_type < 0) | (scene.agent_type == 3)] = NAN
    check(score_plans(file["plan"], scene)["pdms"], file["pdms"])
    check(score_plans(file["plan"][3:4], scene[torch.tensor(3)])["pdms"], file["pdms"][3:4])


def test_bad_input_is_named():
    file, scene = v1_scenes()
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
    with pytest.raises(ValueError, match="lacks red_light"):
        dataclasses.replace(v2_scenes()[1], red_light=None)
    with pytest.raises(ValueError, match="needs reference_poses"):
        dataclasses.replace(scene, reference_poses=None)
    with pytest.raises(ValueError, match="has no history"):
        score_plans(file["plan"], scene, previous_states=torch.zeros(32, 41, 11))
    with pytest.raises(ValueError, match=r"previous_states must be \[32, 41, 11\]"):
        score_plans(file["plan"], v2_scenes()[1], previous_states=torch.zeros(32, 8, 3))
    with pytest.raises(ValueError, match="NavsimEPDMS"):
        NavsimPDM().update(file["plan"], v2_scenes()[1])
    with pytest.raises(ValueError, match="NavsimPDM"):
        NavsimEPDMS().update(file["plan"], scene)
    for weights in ({"lk": 1}, (1, 2), (0, 0, 0), (1, -1, 1), 3):
        with pytest.raises(ValueError, match="weights"):
            NavsimPDM(weights=weights)


@pytest.mark.parametrize("name", ["agent_pose", "polygon_xy", "centerline", "initial_state", "reference_poses"])
def test_float32_far_from_the_origin_is_refused_on_every_route(name):
    file, scene = v1_scenes()
    far, near = int(scene.initial_state[:, 1].abs().argmax()), int(scene.initial_state[:, :2].norm(dim=1).argmin())
    narrow = dataclasses.replace(scene, **{name: getattr(scene, name).float()})
    for call in (
        lambda: score_plans(file["plan"], narrow),
        lambda: NavsimPDM().update(file["plan"], narrow),
        lambda: Scene.stack([scene[near], narrow[far]]),
        lambda: Scene.from_ragged([{name: tensor[far] for name, tensor in vars(narrow).items()}]),
    ):
        with pytest.raises(ValueError, match=f"{name} is float32"):
            call()
    assert_close(score_plans(file["plan"][[near]], narrow[near])["pdms"], file["pdms"][[near]], rtol=0, atol=1e-3)


def straight_road(x=0, y=0, **changes):
    """A car at 5 m/s on a road 8 m wide, with a parked car 35 m ahead. All coordinates are whole numbers."""
    road = [(x - 20, y - 4), (x + 90, y - 4), (x + 90, y + 4), (x - 20, y + 4)]
    return {
        "agent_pose": [[(x + 35, y, 0)] * 50],
        "agent_valid": [[True] * 50],
        "agent_size": [(4, 2)],
        "agent_speed": [0],
        "agent_type": [0],
        "polygon_xy": [road, road],
        "polygon_layer": [0, 3],
        "polygon_on_route": [False, True],
        "centerline": [(x - 20, y), (x + 90, y)],
        "initial_state": [x, y, 0, 5] + [0] * 7,
        "reference_progress": 25,
    } | changes


STEADY = torch.tensor([[[2.5 * step, 0, 0] for step in range(1, 9)]])  # 20 m, against the reference's 25


def test_integers_and_lists_are_not_narrowed():
    fields = straight_road(400_000_001, 400_000_003)
    as_integers = {name: torch.tensor([value]) for name, value in fields.items()} | {"polygon_len": [[4, 4]]}
    mixed = fields | {"centerline": [torch.tensor(fields["centerline"][0]), fields["centerline"][1]]}
    for scene in (Scene.from_ragged([fields]), Scene.from_ragged([mixed]), Scene(**as_integers)):
        values = {key: value.item() for key, value in score_plans(STEADY, scene).items()}
        assert values == pytest.approx(dict.fromkeys(KEYS, 1) | {"ep": 0.8, "pdms": 11 / 12}, abs=1e-12)


def test_the_way_to_a_hole_is_no_boundary():
    outline, hole = [(-20, 0), (-20, -4), (90, -4), (90, 4), (-20, 4), (-20, 0)], [(60, 0), (61, 1), (61, -1), (60, 0)]
    road = straight_road()["polygon_xy"][0]
    assert score_plans(STEADY, Scene.from_ragged([straight_road(polygon_xy=[road, outline + hole])]))["ddc"] == 1


def test_the_reference_as_a_number():
    file, scene = v1_scenes()
    gained = file["reference_progress"] * file["reference_gate"]
    values = score_plans(file["plan"], dataclasses.replace(scene, reference_poses=None, reference_progress=gained))
    for key in KEYS:
        check(values[key], file[key])


def test_weights():
    file, scene = v1_scenes()
    want = file["nc"] * file["dac"] * (10 * file["ep"] + 5 * file["ttc"] + 2 * file["comfort"]) / 17
    check(score_plans(file["plan"], scene, weights={"ep": 10})["pdms"], want)
    assert scored(NavsimPDM(weights=(10, 5, 2)), file["plan"], scene)["pdms"] == pytest.approx(want.mean().item())


@pytest.mark.parametrize("scenes", [v1_scenes, v2_scenes])
def test_one_vocabulary_for_all_scenes_in_any_blocks(scenes, monkeypatch):
    file, scene = scenes()
    vocabulary = file["plan"][:5].flatten(0, 1)[None]
    options = {"previous_states": file["previous_states"][:4]} if scene.version == 2 else {}
    copied = score_plans(vocabulary.repeat(4, 1, 1, 1), scene[:4], **options)
    monkeypatch.setattr("trajmetrics.leaderboards.navsim.score.piece_size", lambda _: 256 * 32)
    assert_close(score_plans(vocabulary, scene[:4], **options), copied, rtol=0, atol=0)


@pytest.mark.parametrize("padding", [0, NAN, 1e30, math.inf])
def test_a_detailed_map_with_any_padding(padding):
    file, scene = v2_scenes()
    scene.polygon_xy = torch.nn.functional.pad(scene.polygon_xy, (0, 0, 0, 1000), "replicate")
    scene.polygon_xy[::2, :, -1] = padding
    values = score_plans(file["plan"], scene, human_filter=False)
    check(torch.stack([values[key] for key in V2_PARTS], -1), file["subscores"])


def test_a_reward_can_weigh_a_loss():
    file, scene = v1_scenes()
    plan = file["plan"][:2].clone().requires_grad_()
    reward = score_plans(plan, scene[:2])["pdms"]
    (reward * plan[..., 0, 0]).sum().backward()
    assert_close(plan.grad[..., 0, 0], reward)


@pytest.mark.parametrize("scenes", [v1_scenes, v2_scenes])
def test_the_default_device_is_not_used(scenes):
    file, scene = scenes()
    want = score_plans(file["plan"][:8], scene[:8])
    with torch.device("meta"):
        values = score_plans(file["plan"][:8], Scene.stack([scene[:3], scene[3:8]]))
    assert_close(values, want, rtol=0, atol=0)


def test_v2_end_to_end():
    file, scene = v2_scenes()
    for human_filter, name in ((False, "subscores"), (True, "subscores_filtered")):
        values = score_plans(file["plan"], scene, human_filter=human_filter)
        assert list(values) == ["epdms", *V2_PARTS]
        check(torch.stack([values[key] for key in V2_PARTS], -1), file[name])
    check(values["epdms"], file["epdms_without_ec"])
    for previous in (file["previous_states"], file["previous_states"][:, None].expand(-1, 12, -1, -1)):
        values = score_plans(file["plan"], scene, previous_states=previous)
        check(values["ec"], file["ec"])
        check(values["epdms"], file["epdms"])


@pytest.mark.parametrize("plans", [0, slice(None)])
def test_v2_with_a_previous_frame_for_some_scenes(plans):
    file, scene = v2_scenes()
    file["previous_states"][:10] = NAN
    means = scored(NavsimEPDMS(), file["plan"][:, plans], scene, previous_states=file["previous_states"])
    want = torch.cat([file["epdms_without_ec"][:10], file["epdms"][10:]])[:, plans].mean().item()
    assert (means["epdms"], means["ec"]) == pytest.approx((want, file["ec"][10:, plans].mean().item()))
    assert "ec" not in scored(NavsimEPDMS(), file["plan"][:, plans], scene)


def test_a_previous_plan_that_was_nan_is_not_taken_for_no_frame():
    file, scene = v2_scenes()
    previous = simulate_plans(file["plan"][:2, 0] * NAN, scene[:2])
    assert score_plans(file["plan"][:2], scene[:2], previous_states=previous)["epdms"].isnan().all()


def test_the_clocks_jitter_adds_a_sample_of_history():
    """The history's samples end 0.2 s before the present, or 0.1 s: then a steady turn has no jump in it."""
    history = torch.zeros(4, 11, dtype=torch.float64)
    history[:, 2] = 0.8 * torch.tensor([-1.5, -1, -0.5, 0])
    states = torch.zeros(11, 41, 3, 1, dtype=torch.float64)
    states[2] = 0.08 * torch.arange(41).view(41, 1, 1)
    v2 = {"history": history, "human_plan": STEADY[0], "red_light": torch.zeros(41, 2)}
    clocks = [[0, 500_000, 1_000_000, end] for end in (1_499_900, 1_500_001, 1_500_000)]
    scene = Scene.from_ragged([straight_road(**v2, history_time_us=clock) for clock in clocks])
    assert comfort.history_comfort(states, scene)[:, 0].tolist() == [False, True, False]


def test_traffic_lights_equal_a_plain_loop():
    """Red areas from far smaller than the car to far larger, each red for a while."""
    angles = torch.arange(5) * 2 * math.pi / 5
    stars = (
        torch.stack([angles.cos(), angles.sin()], -1)
        * (0.5 + torch.rand(40, 5, 1))
        * 10 ** (2 * torch.rand(40, 1, 1) - 1)
    )
    stars += torch.rand(40, 1, 2) * torch.tensor([25, 8]) - torch.tensor([0, 4])
    red = (torch.arange(41) - torch.randint(41, (40, 1))).abs() < 8
    fields = {"polygon_layer": [4], "polygon_on_route": [True], "history": torch.zeros(4, 11), "human_plan": STEADY[0]}
    scene = Scene.from_ragged(
        [straight_road(**fields, polygon_xy=[s], red_light=r[:, None]) for s, r in zip(stars, red)]
    )

    def touches(step, star):
        box = outline((0.5 * step + 1.461, 0, 0, 5.176, 2.297))
        return plain_inside(box[0], star, True) or any(plain_clearance(box, [a, b]) == 0 for a, b in sides(star))

    rings = [list(map(tuple, star)) for star in stars.tolist()]
    want = [not any(touches(step, star) for step in range(41) if on[step]) for star, on in zip(rings, red.tolist())]
    assert 5 < sum(want) < 35
    assert score_plans(STEADY[None], scene, human_filter=False)["tlc"][:, 0].tolist() == want


def test_nothing_is_used_that_deterministic_mode_refuses_on_a_gpu():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.__name__.split(".")[0].rstrip("_")
            assert name not in ("bincount", "histc", "put", "median", "kthvalue")
            assert name != "cumsum" or not args[0].is_floating_point()
            assert name != "scatter_reduce" or args[4] in ("amin", "amax")
            used.add(name)
            return function(*args, **(kwargs or {}))

    used, (file, scene) = set(), v2_scenes()
    with Watch():
        score_plans(file["plan"], scene, previous_states=file["previous_states"])
    assert {"cumsum", "scatter_reduce"} <= used


def test_saved_tensors_keep_their_scores_on_every_route_into_a_batch():
    file, scene = v1_scenes()
    scene.polygon_xy[torch.arange(28) >= scene.polygon_len[..., None]] = 0
    saved = [{name: tensor[row] for name, tensor in vars(scene).items()} for row in range(len(scene))]
    trimmed = [Scene.from_ragged([as_lists(scene, row)]) for row in range(len(scene))]
    for batch in (Scene.from_ragged(saved), Scene.stack(trimmed), torch.utils.data.default_collate(trimmed)):
        check(score_plans(file["plan"], batch)["pdms"], file["pdms"])
    with pytest.raises(ValueError, match="polygon_len"):
        Scene.from_ragged([{name: t for name, t in one.items() if name != "polygon_len"} for one in saved])
    scene.centerline[:, -2:] = 0
    with pytest.raises(ValueError, match="centerline ends at"):
        score_plans(file["plan"], scene)
    with pytest.raises(ValueError, match="only one has history"):
        Scene.stack([scene[0], v2_scenes()[1][0]])


@pytest.mark.parametrize("poses", [0, 6, 9, 10])
def test_a_human_plan_that_may_not_span_4_s_is_refused(poses):
    with pytest.raises(ValueError, match=f"human_plan must end at 4 s.*got {poses}"):
        dataclasses.replace(v2_scenes()[1], human_plan=torch.zeros(32, poses, 3))


def test_a_human_plan_at_10_hz_excuses_the_same():
    file, scene = v2_scenes()
    dense = dataclasses.replace(scene, human_plan=rollout.resample(scene.human_plan, 0.5)[:, 1:].permute(2, 1, 0))
    check(score_plans(file["plan"], dense, previous_states=file["previous_states"])["epdms"], file["epdms"])


def test_a_past_in_another_frame_or_in_16_bits_is_refused():
    file, scene = v2_scenes()
    history = scene.history.clone()
    history[..., 2] -= scene.initial_state[:, 2:3]
    with pytest.raises(ValueError, match="history ends at another heading"):
        score_plans(file["plan"], dataclasses.replace(scene, history=history))
    with pytest.raises(ValueError, match=r"history is torch\.bfloat16"):
        dataclasses.replace(scene, history=scene.history.bfloat16())
    with pytest.raises(ValueError, match=r"previous_states is torch\.bfloat16"):
        score_plans(file["plan"], scene, previous_states=file["previous_states"].bfloat16())


def test_a_plan_in_the_frame_of_the_map_is_refused_but_a_diverged_one_is_scored():
    far = Scene.from_ragged([straight_road(initial_state=[5000, 7000, 0, 5] + [0] * 7)])
    with pytest.raises(ValueError, match="give it in the car's frame"):
        score_plans(STEADY + torch.tensor([5000, 7000, 0]), far)
    assert score_plans(STEADY * 2000, far)["pdms"] == 0


def test_zeros_do_not_pass_for_a_previous_frame():
    file, scene = v2_scenes()
    previous = file["previous_states"].clone()
    previous[3] = 0
    with pytest.raises(ValueError, match="no previous frame, give NaN"):
        score_plans(file["plan"], scene, previous_states=previous)


def test_padding_that_would_change_the_map_is_refused_near_the_origin_too():
    def pdms(**changes):
        return score_plans(STEADY, Scene.from_ragged([straight_road(**changes)]))["pdms"].item()

    line, road, want = [(-20, 1), (90, 1)], straight_road()["polygon_xy"][0], (5 * 20 / 25 + 5 + 2) / 12
    assert pdms(centerline=[*line, (NAN, NAN)], polygon_xy=[[*road, (NAN, NAN)], road]) == pytest.approx(want)
    assert pdms(centerline=[(90, 0), (0, 0), (0, 0)]) == pytest.approx(7 / 12)  # a route against the car
    with pytest.raises(ValueError, match="centerline ends at"):
        pdms(centerline=[*line, (0, 0)])
    with pytest.raises(ValueError, match="polygon_xy has NaN"):
        pdms(polygon_xy=[[road[0], (NAN, NAN), *road[2:]], road])
    with pytest.raises(ValueError, match=r"must be \[V, 2\].*\(4, 3\)"):
        pdms(polygon_xy=[[(*vertex, 0) for vertex in road], road])


def test_no_plan_and_no_scene():
    file, scene = v1_scenes()
    assert simulate_plans(file["plan"][:, :0], scene).shape == (32, 0, 41, 11)
    assert simulate_plans(file["plan"][:0, 0], scene[:0]).shape == (0, 41, 11)


def test_a_default_load_opens_a_saved_scene(tmp_path):
    scene = v2_scenes()[1]
    torch.save(scene, tmp_path / "scene.pt")
    assert_close(vars(torch.load(tmp_path / "scene.pt")), vars(scene))
