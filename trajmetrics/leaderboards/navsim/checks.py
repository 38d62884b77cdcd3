"""Refusing plans, scenes and options that would be scored wrongly."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Union

import torch
from torch import Tensor

from trajmetrics._core.inputs.options import check_positive
from trajmetrics.leaderboards.navsim.fields import RED_LIGHT_ONLY, STATIC, STEPS, check_precision
from trajmetrics.leaderboards.navsim.rollout import DT, HEADING
from trajmetrics.leaderboards.navsim.scene import Scene, history_times, objects_present

Weights = Union[Mapping[str, float], Sequence[float], None]
SECONDS = (STEPS - 1) * DT
DEFAULT_WEIGHTS = {
    1: {"ep": 5.0, "ttc": 5.0, "comfort": 2.0},
    2: {"ep": 5.0, "ttc": 5.0, "lk": 2.0, "hc": 2.0, "ec": 2.0},
}


def check_weights(weights: Weights, version: int) -> dict[str, float]:
    """The weight of each part. A mapping changes some of the defaults; a sequence gives all, in their order."""
    defaults = DEFAULT_WEIGHTS[version]
    if weights is None:
        return defaults
    rule = f"weights takes a dict with some of {', '.join(defaults)}, or a number for each"
    if not isinstance(weights, Mapping):
        if not hasattr(weights, "__len__") or len(weights) != len(defaults):
            raise ValueError(f"{rule}; got {weights!r}.")
        weights = dict(zip(defaults, weights))
    if weights.keys() - defaults.keys():
        raise ValueError(f"{rule}; got {weights!r}.")
    checked = {name: check_positive("weights", value, or_zero=True) for name, value in {**defaults, **weights}.items()}
    if not any(value for name, value in checked.items() if name != "ec"):
        raise ValueError(f"weights must give something to a part that every scene has; got {weights!r}.")
    return checked


def check_plan(plan: Tensor, scene: Scene, time_step: float) -> Tensor:
    """`[S, K, n, 3]`; plans that all scenes share are expanded, not copied."""
    if (
        plan.ndim not in (3, 4)
        or not (len(plan) == len(scene) or (plan.ndim == 4 and len(plan) == 1))
        or plan.shape[-1] != 3
        or abs(plan.shape[-2] * time_step - SECONDS) > 1e-6
    ):
        raise ValueError(
            f"plan must be [{len(scene)}, K, {SECONDS / time_step:g}, 3], or [1, K, ...] if all scenes share it: x, y "
            f"and heading every {time_step:g} s (time_step) up to {SECONDS:g} s, without the present pose; "
            f"got {tuple(plan.shape)}."
        )
    return (plan if plan.ndim == 4 else plan.unsqueeze(1)).expand(len(scene), -1, -1, -1)


def check_previous(previous: Tensor, plans: Tensor, scene: Scene) -> Tensor:
    """`[S, K or 1, 41, 11]`."""
    if scene.version != 2:
        raise ValueError("previous_states is for v2's extended comfort, but the scene has no history: it is v1.1's.")
    if previous.element_size() < 4:
        raise ValueError(f"previous_states is {previous.dtype}, too coarse to score: keep what simulate_plans gave.")
    states = previous.unsqueeze(1) if previous.ndim == 3 else previous
    if states.shape not in ((len(plans), 1, STEPS, 11), (*plans.shape[:2], STEPS, 11)):
        raise ValueError(
            f"previous_states must be [{len(plans)}, 41, 11], or [{len(plans)}, {plans.shape[1]}, 41, 11] with one for "
            f"each plan, as simulate_plans returns them; got {tuple(previous.shape)}."
        )
    if (~states.bool().flatten(2).any(2) & scene.initial_state[:, :2].bool().any(1, keepdim=True)).any():
        raise ValueError("previous_states is all zeros, as if padded: where there is no previous frame, give NaN.")
    return states


def check_frame(plans: Tensor, scene: Scene) -> None:
    """A plan that has merely diverged is scored. It does not start at the car's place on the map."""
    position = scene.initial_state[:, None, :2]
    if (((plans[:, :1, 0, :2] - position).abs().amax(2) < 30) & (position.abs().amax(2) > 100)).any():
        raise ValueError("plan starts at the car's place on the map: give it in the car's frame, x forward and y left.")


def check_values(scene: Scene) -> None:
    """This reads values from the device."""
    check_precision({name: t for name, t in vars(scene).items() if t is not None}, scene.initial_state)
    limits = {"agent_type": STATIC, "polygon_layer": RED_LIGHT_ONLY - 1, "polygon_len": scene.polygon_xy.shape[2]}
    limits["polygon_layer"] += scene.version == 2
    codes = {name: getattr(scene, name).long() for name in limits}
    faults = {
        f"{name} is out of range, below -1 or above {top}": codes[name].clamp(-1, top) != codes[name]
        for name, top in limits.items()
    }
    position = scene.initial_state[:, :2]
    # A route that really ends at the origin is near the car, and never leads away from the origin.
    reach = torch.hypot(*scene.centerline.unbind(-1))
    astray = (position.abs().amax(1) > 1000) | (reach.diff() > 0).any(1)
    faults["centerline ends at (0, 0), as if padded: pad it with its last point or NaN"] = astray & (reach[:, -1] == 0)
    if scene.reference_poses is not None:
        away = (scene.reference_poses[:, 0, :2] - position).abs() > 100
        faults["reference_poses starts over 100 m from the car: give it in the frame of the scene"] = away
    elif scene.reference_progress is not None:
        faults["reference_progress is negative or not finite"] = ~scene.reference_progress.sqrt().isfinite()
    if scene.human_plan is not None:
        away = scene.human_plan[:, 0, :2].abs() > 100
        faults["human_plan starts over 100 m from the car: give it in the frame of the car"] = away
        gaps = history_times(scene).diff()
        faults["history_time_us must rise by 0.1 to 5 s at each state"] = gaps.clamp(100_000, 5_000_000) != gaps
    if scene.history is not None:
        turned = (scene.history[:, -1, HEADING] - scene.initial_state[:, HEADING]).cos() < math.cos(0.1)
        faults["history ends at another heading than the car's: give it oldest first, in the scene's frame"] = turned
    reals = [scene.agent_pose, scene.agent_size, scene.agent_speed, scene.centerline, scene.initial_state]
    reals += [values for values in (scene.reference_poses, scene.history, scene.human_plan) if values is not None]
    if not torch.stack([values.sum() for values in reals]).sum().isfinite():  # it may be only padding
        faults = _not_finite(scene) | faults
    if torch.cat([marks.flatten() for marks in faults.values()]).any():
        fault, marks = next((fault, marks) for fault, marks in faults.items() if marks.any())
        raise ValueError(f"Scene.{fault} (first in scene {int(marks.nonzero()[0, 0])}).")


def _not_finite(scene: Scene) -> dict[str, Tensor]:
    def bad(values: Tensor) -> Tensor:
        return ~values.sum(-1).isfinite()

    present, unset = objects_present(scene), bad(scene.centerline)
    seen = present.any(-1)
    whole = {name: getattr(scene, name) for name in ("initial_state", "reference_poses", "history", "human_plan")}
    return {
        "agent_pose is not finite where agent_valid is true": bad(scene.agent_pose[:, :, : scene.agent_steps])
        & present,
        "agent_size is not finite": bad(scene.agent_size) & seen,
        "agent_speed is NaN for a road user": scene.agent_speed.isnan() & seen & (scene.agent_type != STATIC),
        "centerline does not begin with two finite points": unset[:, :2],
        "centerline has a gap, or an infinite point": (unset[:, :-1] & ~unset[:, 1:])
        | scene.centerline[:, 1:].isinf().any(-1),
        **{f"{name} is not finite": bad(values) for name, values in whole.items() if values is not None},
    }
