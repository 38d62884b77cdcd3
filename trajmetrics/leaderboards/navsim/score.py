"""The scores of plans, from the parts."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64, where_float64_exists
from trajmetrics._core.inputs.arrays import check_positions
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.pieces import piece_size
from trajmetrics._core.tensors import Array
from trajmetrics.leaderboards.navsim import comfort, rollout
from trajmetrics.leaderboards.navsim.checks import (
    SECONDS,
    Weights,
    check_frame,
    check_plan,
    check_previous,
    check_values,
    check_weights,
)
from trajmetrics.leaderboards.navsim.collisions import collision_scores
from trajmetrics.leaderboards.navsim.ego import Ego, Frame
from trajmetrics.leaderboards.navsim.fields import STEPS
from trajmetrics.leaderboards.navsim.road import Road
from trajmetrics.leaderboards.navsim.scene import Scene

KEYS = {
    1: ("pdms", "nc", "dac", "ttc", "comfort", "ep", "ddc"),
    2: ("epdms", "nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc", "ec"),
}
MULTIPLIERS = {1: ("nc", "dac"), 2: ("nc", "dac", "ddc", "tlc")}
EXCUSABLE = ("nc", "dac", "ddc", "tlc", "ttc", "lk")
LEAST_PROGRESS = 5.0  # metres; if neither plan nor reference makes more, progress is not judged


def score_plans(
    plan: Array,
    scene: Scene,
    *,
    previous_states: Array | None = None,
    human_filter: bool = True,
    weights: Weights = None,
    time_step: float = 0.5,
) -> dict[str, Tensor]:
    """NAVSIM's scores of each plan, as if it were submitted alone, by the rules of the scene's version.

    A simulated car tracks each plan, and its states are scored:

        v1.1: pdms = nc * dac * (5 ep + 5 ttc + 2 comfort) / 12
        v2:   epdms = nc * dac * ddc * tlc * (5 ep + 5 ttc + 2 lk + 2 hc + 2 ec) / 16

    Without a previous frame, `epdms` leaves out `ec` and divides by 14. The work is in float64, on the plan's
    device, or on the CPU for Apple's GPUs. The scores have no gradient.

    Args:
        plan: `[S, K, 8, 3]` or `[S, 8, 3]`: the rear axle's x, y (metres) and heading (radians) at 0.5, 1.0 ... 4.0 s,
            in the frame of the present rear axle, x forward and y left. `[1, K, 8, 3]` is shared by all scenes.
        scene: The S scenes.
        previous_states: For v2, `[S, 41, 11]` or `[S, K, 41, 11]`: what `simulate_plans` gave for the frame 0.5 s
            earlier. States that are all NaN mean that there is no such frame.
        human_filter: For v2, excuse `nc`, `dac`, `ddc`, `tlc`, `ttc` and `lk` where the human's plan scores 0.
        weights: Other weights for the mean, such as `{"ep": 10}`, or a number for each part in the formula's order.
        time_step: Seconds between the plan's poses, if it has another number of them over the 4 s.

    Returns:
        Tensors `[S, K]` or `[S]`, all NaN for a NaN plan. Both versions have `nc` (no at-fault collision), `dac`
        (drivable area), `ddc` (driving direction), `ep` (progress) and `ttc` (time to collision). v1.1 adds `pdms`
        and `comfort`. v2 adds `epdms`, `tlc` (traffic lights), `lk` (lane keeping), `hc` (history comfort) and,
        given `previous_states`, `ec` (extended comfort), which is NaN where there is no previous frame.

    Examples:
        >>> road = [(-20, -4), (90, -4), (90, 4), (-20, 4)]
        >>> scene = Scene.from_ragged([{
        ...     "agent_pose": [[(35, 0, 0)] * 50], "agent_valid": [[True] * 50],  # one parked car
        ...     "agent_size": [(4.5, 2)], "agent_speed": [0], "agent_type": [0],
        ...     "polygon_xy": [road, road], "polygon_layer": [0, 3], "polygon_on_route": [False, True],
        ...     "centerline": [(-20, 0), (90, 0)], "initial_state": [0, 0, 0, 5] + [0] * 7, "reference_progress": 20,
        ... }])
        >>> plan = torch.zeros(1, 2, 8, 3)
        >>> plan[..., 0] = torch.tensor([[5], [9]]) * 0.5 * torch.arange(1, 9)  # keep 5 m/s, or go at 9 m/s
        >>> score_plans(plan, scene)["nc"]
        tensor([[1., 0.]], dtype=torch.float64)
    """
    version = check_scene(scene).version
    time_step, weights = check_positive("time_step", time_step), check_weights(weights, version)
    table = score_table(plan, scene, previous_states, human_filter, weights, time_step)
    return dict(zip(KEYS[version], table.unbind(-1)))


def simulate_plans(plan: Array, scene: Scene, *, time_step: float = 0.5) -> Tensor:
    """The states of the car that tracks each plan with NAVSIM's controller and bicycle model.

    Args:
        plan: As for `score_plans`.
        scene: The S scenes, of which only `initial_state` is read.
        time_step: Seconds between the plan's poses.

    Returns:
        `[S, K, 41, 11]` or `[S, 41, 11]`: states like `Scene.initial_state`, from now to 4 s at 10 Hz, in the frame of
        the scene. They are float64, so for Apple's GPUs they stay on the host. Pass them as the next frame's
        `previous_states`.

    Examples:
        >>> from trajmetrics.leaderboards.navsim import MetricCaches
        >>> scene = MetricCaches("tests/files/navsim/v2/metric_cache")[0]
        >>> simulate_plans(scene.human_plan, scene).shape
        torch.Size([1, 41, 11])
    """
    plan = _on_its_device(where_float64_exists(plan) if isinstance(plan, Tensor) else plan, check_scene(scene))
    plans = check_plan(plan, scene, check_positive("time_step", time_step))
    initial = scene.initial_state.detach().to(plan.device).double()
    shape = (len(scene), *plan.shape[1:-2], STEPS, 11)
    if not plans.numel():
        return initial.new_zeros(shape)
    states = _simulate(rollout.resample(plans, time_step), initial)
    x, y, heading, cos, sin = (values.unsqueeze(1) for values in Frame.of(initial))
    dx, dy, turned = states[:3].clone()
    states[0], states[1] = x + (dx * cos - dy * sin), y + (dx * sin + dy * cos)
    states[2] = (turned + heading) - rollout.whole_turns(turned + heading)
    states[:, 0] = initial.t().unsqueeze(-1)
    return states.permute(2, 3, 1, 0).reshape(shape)


def check_scene(scene: Scene) -> Scene:
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a trajmetrics.leaderboards.navsim.Scene, got {type(scene).__name__}.")
    return scene


def _on_its_device(plan: Array, scene: Scene) -> Tensor:
    """A tensor stays where it is, and an array goes to the scene."""
    device = plan.device if isinstance(plan, Tensor) else where_float64_exists(scene.initial_state).device
    return check_positions(plan, "plan").detach().to(device)


@needs_float64
def score_table(
    plan: Array,
    scene: Scene,
    previous: Array | None,
    human_filter: bool,
    weights: Mapping[str, float],
    time_step: float,
) -> Tensor:
    """`[S, (K), keys]`; `ec` is the last key, and there only with `previous`."""
    plan = _on_its_device(plan, scene)
    scene = scene.to(plan.device)
    plans = check_plan(plan, scene, time_step)
    if previous is not None:
        previous = check_previous(check_positions(previous, "previous_states").detach().to(plan.device), plans, scene)
    keys = KEYS[scene.version][: -1 if scene.version == 2 and previous is None else None]
    wide = torch.float64 in (plan.dtype, scene.initial_state.dtype)
    # Made outside inference mode, so that a loss can be weighted with it.
    table = plan.new_empty(*plans.shape[:2], len(keys), dtype=torch.float64 if wide else torch.float32)
    with torch.inference_mode() if plan.is_cpu else torch.no_grad():  # it saves a fifth on a few plans
        check_values(scene)
        check_frame(plans, scene)
        for rows, columns in _blocks(plans, scene):
            here = scene if rows.stop - rows.start >= len(scene) else scene[rows]
            earlier = previous if previous is None else previous[rows, columns if previous.shape[1] > 1 else slice(1)]
            poses = rollout.resample(plans[rows, columns], time_step)
            scores = _score_poses(poses, here, earlier, human_filter, weights)
            table[rows, columns] = torch.stack([scores[key] for key in keys], -1)
    return table if plan.ndim == 4 else table[:, 0]


def _blocks(plans: Tensor, scene: Scene) -> list[tuple[slice, slice]]:
    """Several whole scenes or part of one, of bounded memory. A scene's own objects and map count as some plans."""
    (scenes, count), limit = plans.shape[:2], max(16, min(piece_size(plans) // 256, 2**16))
    own = (
        2
        + scene.agent_type.shape[1] // 8
        + scene.polygon_len.shape[1] // 16
        + scene.polygon_xy.shape[1:3].numel() // 2048
    )
    rows, columns = max(1, limit // (count + own)), max(1, -(-count // max(1, round(count / limit))))
    starts = [(row, column) for row in range(0, scenes, rows) for column in range(0, count, columns)]
    return [(slice(row, row + rows), slice(column, column + columns)) for row, column in starts]


def _simulate(poses: Tensor, initial_state: Tensor) -> Tensor:
    """Poses `[3, 41, S, K]` to states `[11, 41, S, K]`."""
    initial = initial_state.double().t()[rollout.VX :, :, None].expand(-1, *poses.shape[2:])
    return rollout.roll_out(poses.flatten(2), initial.flatten(1)).view(11, *poses.shape[1:])


def _score_poses(
    poses: Tensor, scene: Scene, previous: Tensor | None, human_filter: bool, weights: Mapping[str, float]
) -> dict[str, Tensor]:
    """The human's plan and then the reference are driven and scored as two more plans."""
    count, frame, all_poses = poses.shape[-1], Frame.of(scene.initial_state), [poses]
    human_plan = scene.human_plan if human_filter else None
    if human_plan is not None:
        all_poses.append(rollout.resample(human_plan.unsqueeze(1), SECONDS / human_plan.shape[1]))
    if scene.reference_poses is not None:
        x, y, heading = scene.reference_poses.double().unbind(-1)
        all_poses.append(torch.stack([*frame.local(x, y), heading - frame.heading.unsqueeze(1)]).mT.unsqueeze(-1))
    states = _simulate(torch.cat(all_poses, -1), scene.initial_state)
    broken = ~states[:, -1].sum(0).isfinite()  # the fits spread a NaN over the whole plan
    if any_broken := bool(broken.any()):
        states[:, 1:, broken] = 0

    parts = score_states(states, scene, frame)
    scores = {key: values[:, :count] for key, values in parts.items()}
    if human_plan is not None:
        scores |= {key: scores[key].masked_fill(parts[key][:, count, None] == 0, 1) for key in EXCUSABLE}
    if previous is not None:
        scores["ec"] = comfort.extended_comfort(states[..., :count], previous.double().permute(3, 2, 0, 1))
    scores[KEYS[scene.version][0]] = total(scores, weights, scene.version, previous)
    return {key: v.masked_fill(broken[:, :count], torch.nan) for key, v in scores.items()} if any_broken else scores


def total(parts: Mapping[str, Tensor], weights: Mapping[str, float], version: int, previous: Tensor | None) -> Tensor:
    """The multipliers times the weighted mean, which has `ec` only where there are `previous` states."""
    always = {key: weight for key, weight in weights.items() if key != "ec"}
    weighted = _gate(parts, version) * sum(weight * parts[key] for key, weight in always.items())
    if previous is None:
        return weighted / sum(always.values())
    known = has_frame(previous)
    weighted = weighted + _gate(parts, version) * weights["ec"] * parts["ec"].where(known, 0)
    return weighted / (sum(always.values()) + weights["ec"] * known.double())


def has_frame(previous_states: Tensor) -> Tensor:
    return ~previous_states.isnan().flatten(-2).all(-1)


def score_states(states: Tensor, scene: Scene, frame: Frame) -> dict[str, Tensor]:
    """The parts, `[S, K]`, of states `[11, 41, S, K]` in the `frame`. If the scene has a reference, it is the last."""
    road = Road(Ego.of(states), scene, frame)
    nc, ttc = collision_scores(road)
    parts = {"nc": nc, "ttc": ttc, "dac": ~road.off_road.any(0), "ddc": road.driving_direction()}
    if scene.red_light is None:
        parts["comfort"] = comfort.comfort(states)
    else:
        parts["tlc"], parts["lk"] = ~road.runs_red_light(scene.red_light), road.keeps_lane()
        parts["hc"] = comfort.history_comfort(states, scene)
    parts = {key: values.double() for key, values in parts.items()}

    gate, progress = _gate(parts, scene.version), road.progress()
    gained = gate * progress
    given = scene.reference_progress if scene.reference_poses is None else None
    most = gained.maximum(gained[:, -1:] if given is None else given.double().unsqueeze(1))
    if scene.version == 1:
        parts["ep"] = torch.where(most <= LEAST_PROGRESS, (gate > 0).double(), gained / most)
    else:
        parts["ep"] = (progress / most).clamp_max_(1).masked_fill_(most <= LEAST_PROGRESS, 1)
    return parts


def _gate(parts: Mapping[str, Tensor], version: int) -> Tensor:
    return torch.stack([parts[key] for key in MULTIPLIERS[version]]).prod(0)
