"""The PDM score of plans, from the parts."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64, where_float64_exists
from trajmetrics._core.inputs.arrays import check_positions
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.pieces import in_blocks, piece_size
from trajmetrics._core.tensors import Array, widen
from trajmetrics.functional.pdm import combine
from trajmetrics.leaderboards.navsim import road, rollout
from trajmetrics.leaderboards.navsim.collisions import collision_scores
from trajmetrics.leaderboards.navsim.comfort import comfort_signals, within_bounds
from trajmetrics.leaderboards.navsim.ego import Ego
from trajmetrics.leaderboards.navsim.scene import AGENT_STEPS, STEPS, Scene, check_values

KEYS = ("pdms", "nc", "dac", "ttc", "comfort", "ep", "ddc")
LEAST_PROGRESS = 5.0  # metres; if neither plan nor reference makes more, progress is not judged


def score_plans(plan: Array, scene: Scene, *, time_step: float = 0.5) -> dict[str, Tensor]:
    """NAVSIM v1's scores of each plan, as if it were submitted alone. The work is in float64, on the plan's device.

    Args:
        plan: ``[S, K, 8, 3]`` or ``[S, 8, 3]``: the rear axle's x, y and heading at 0.5, 1.0 ... 4.0 s, in the frame
            of the present rear axle, x forward and y left.
        scene: The S scenes.
        time_step: Seconds between the plan's poses, if it has another number of them over the 4 s.

    Returns:
        ``pdms``, ``nc`` (no at-fault collision), ``dac`` (drivable area), ``ttc`` (time to collision), ``comfort``,
        ``ep`` (progress) and ``ddc`` (driving direction), each ``[S, K]`` or ``[S]``. All are NaN for a NaN plan.
    """
    return dict(zip(KEYS, score_table(plan, scene, check_positive("time_step", time_step)).unbind(-1)))


@needs_float64
@torch.no_grad()
def score_table(plan: Array, scene: Scene, time_step: float) -> Tensor:
    """``[S, (K), len(KEYS)]``."""
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a trajmetrics.leaderboards.navsim.Scene, got {type(scene).__name__}.")
    device = plan.device if isinstance(plan, Tensor) else where_float64_exists(scene.initial_state).device
    plan = widen(check_positions(plan, "plan")).to(device)
    scene = scene.to(plan.device)
    _check(plan, scene, time_step)
    dtype = torch.promote_types(plan.dtype, scene.initial_state.dtype)
    if not plan.numel():
        return plan.new_zeros(*plan.shape[:-2], len(KEYS), dtype=dtype)

    def score_block(scenes: slice, plans: Tensor) -> Tensor:
        here = scene[scenes]
        origin = here.initial_state.double()[:, None, None]
        reference = rollout.to_frame(here.reference_poses.double().unsqueeze(1), origin)
        poses = torch.cat([rollout.resample(plans.double(), time_step), reference], 1)
        initial = torch.nn.functional.pad(origin[:, 0, :, 3:], (3, 0)).expand(-1, poses.shape[1], -1)
        states = rollout.roll_out(poses.flatten(0, 1), initial.flatten(0, 1)).unflatten(0, poses.shape[:2])
        return score_states(rollout.from_frame(states, origin), here)

    plans = plan if plan.ndim == 4 else plan.unsqueeze(1)
    table = in_blocks(score_block, plans, min(piece_size(plan) // 128, 2**17))
    return table.to(dtype).view(*plan.shape[:-2], len(KEYS))


def score_states(states: Tensor, scene: Scene) -> Tensor:
    """``[S, K, len(KEYS)]`` for simulated float64 ``states`` ``[S, K + 1, 41, 11]``; the last are the reference's."""
    plans, objects, (polygons, vertices) = states.shape[1], scene.agent_type.shape[1], scene.polygon_xy.shape[1:3]
    cost = STEPS * (8 + (objects + polygons) // 8) + (AGENT_STEPS * objects + polygons * vertices) // plans
    parts = in_blocks(
        lambda scenes, block: _parts(block, scene[scenes]), states, min(piece_size(states) // cost, 2**14)
    )
    nc, dac, ttc, comfort, ddc, progress = parts.unbind(-1)
    gate = nc * dac
    gained = gate * progress
    most = torch.maximum(gained, gained[:, -1:])
    ep = torch.where(most <= LEAST_PROGRESS, (gate > 0).double(), gained / most)
    return torch.stack([combine((nc, dac, ep, ttc, comfort)), nc, dac, ttc, comfort, ep, ddc], -1)[:, :-1]


def _parts(states: Tensor, scene: Scene) -> Tensor:
    finite = states.sum((2, 3)).isfinite()
    states = states.nan_to_num(0, 0, 0)
    ego = Ego.of(states)
    areas = road.areas(ego, scene)
    nc, ttc = collision_scores(ego, areas, scene)
    signals = comfort_signals(
        *(states[..., column].contiguous() for column in (rollout.HEADING, rollout.AX, rollout.AY))
    )
    dac, comfort = ~areas.off_road.any(-1), within_bounds(signals).all(-1)
    parts = [
        nc,
        dac.double(),
        ttc,
        comfort.double(),
        road.driving_direction(ego, areas.off_route),
        road.progress(ego, scene.centerline),
    ]
    return torch.stack(parts, -1).where(finite.unsqueeze(-1), torch.nan)


def _check(plan: Tensor, scene: Scene, time_step: float) -> None:
    seconds = (STEPS - 1) * rollout.DT
    if (
        plan.ndim not in (3, 4)
        or len(plan) != len(scene)
        or plan.shape[-1] != 3
        or abs(plan.shape[-2] * time_step - seconds) > 1e-6
    ):
        raise ValueError(
            f"plan must be [{len(scene)}, K, {seconds / time_step:g}, 3]: for each scene, x, y and heading every "
            f"{time_step:g} s (time_step) up to {seconds:g} s, without the present pose; got {tuple(plan.shape)}."
        )
    check_values(scene)
