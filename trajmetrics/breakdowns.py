"""Ready subsets of agents, for the option ``subsets`` and the argument ``subset=`` of any metric."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.forecast.distances import last_observed, points_at_steps
from trajmetrics._core.geometry.shapes import SHAPES, classify
from trajmetrics._core.inputs.arrays import check_positions, check_shape, check_truth
from trajmetrics._core.inputs.layouts import check_channels_last
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.inputs.values import far_from_origin, not_a_mask
from trajmetrics._core.tensors import Array, is_compiling, step_indices
from trajmetrics.baselines import constant_velocity
from trajmetrics.functional import compute_fde

__all__ = ["DIFFICULTIES", "MANOEUVRES", "difficulty", "manoeuvre"]

#: The keys of `manoeuvre`.
MANOEUVRES = SHAPES
#: The keys of `difficulty`.
DIFFICULTIES = ("easy", "medium", "hard")
SHORTEST_MOVE = 0.25  # metres; the direction of a shorter one is mostly noise


@needs_float64
def manoeuvre(
    history: Array,
    future: Array,
    valid_mask: Array | None = None,
    *,
    history_mask: Array | None = None,
    time_step: float = 0.1,
) -> dict[str, Tensor]:
    """Waymo's shape classes, by the rules that its mAP uses, from positions alone.

    The class depends on where the agent ends and how far it has turned. Waymo reads headings and speeds from the log.
    Here a heading is the direction of the last 0.25 m driven, and a speed is that over the last half second. An agent
    that has stood still so far starts in the direction of its first 0.25 m.

    Args:
        history: Past positions in metres, `[*batch, H, D]`, oldest first. The last is the present.
        future: The recorded future, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true where the future was observed. NaN counts as unobserved too.
        history_mask: The same for the history, `[*batch, H]`.
        time_step: Seconds between steps.

    Returns:
        Booleans `[*batch]` for each name of `MANOEUVRES`. An agent that was not observed in both parts is in none.

    Examples:
        >>> history, future = torch.tensor([[-1.0, 0.0], [0.0, 0.0]]), torch.tensor([[5.0, 1.0], [6.0, 6.0]])
        >>> [name for name, found in manoeuvre(history, future).items() if found]
        ['left_turn']
    """
    past, seen_before, ahead, seen_after = _checked(history, future, history_mask, valid_mask)
    path, seen = torch.cat([past.double(), ahead.double()], -2), torch.cat([seen_before, seen_after], -1)
    time_step = check_positive("time_step", time_step)
    (start, before, start_speed), (end, after, end_speed) = (
        _motion(path, seen, last_observed(flags), time_step) for flags in (seen_before, seen)
    )
    left_start = seen & ((path - start).norm(dim=-1) >= SHORTEST_MOVE)
    setting_off = points_at_steps(path, left_start.int().argmax(-1, keepdim=True), 2) - start
    before = before.where(before.bool().any(-1, keepdim=True), setting_off.nan_to_num())
    heading, end_heading = (move[..., 0, 1].atan2(move[..., 0, 0]) for move in (before, after))
    dx, dy = (end - start).squeeze(-2).unbind(-1)
    shape = classify(dx, dy, heading, end_heading, torch.maximum(start_speed, end_speed).square())
    known = seen_before.any(-1) & seen_after.any(-1)
    return {name: known & (shape == index) for index, name in enumerate(MANOEUVRES)}


def difficulty(
    history: Array,
    future: Array,
    valid_mask: Array | None = None,
    *,
    history_mask: Array | None = None,
    bounds: Sequence[float] = (2.0, 10.0),
) -> dict[str, Tensor]:
    """Bands of the final error of `baselines.constant_velocity`. This definition is our own.

    Args:
        history: Past positions in metres, `[*batch, H, D]`, oldest first, at the rate of the future.
        future: The recorded future, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true where the future was observed. NaN counts as unobserved too.
        history_mask: The same for the history, `[*batch, H]`.
        bounds: The errors in metres at which `medium` and `hard` begin.

    Returns:
        Booleans `[*batch]` for each name of `DIFFICULTIES`. An agent that was not observed in both parts is in none.

    Examples:
        >>> history, future = torch.tensor([[-1.0, 0.0], [0.0, 0.0]]), torch.tensor([[1.0, 0.0], [5.0, 4.0]])
        >>> difficulty(history, future)  # the baseline ends 5 m off
        {'easy': tensor(False), 'medium': tensor(True), 'hard': tensor(False)}
    """
    limits = [check_positive("bounds", bound) for bound in bounds]
    if len(limits) != 2 or limits[0] >= limits[1]:
        raise ValueError(f"bounds must be two rising errors in metres, got {bounds!r}.")
    past, seen_before, ahead, seen_after = _checked(history, future, history_mask, valid_mask)
    error = compute_fde(constant_velocity(past, ahead.shape[-2], valid_mask=seen_before), ahead, valid_mask=seen_after)
    return dict(zip(DIFFICULTIES, (error < limits[0], (error >= limits[0]) & (error < limits[1]), error >= limits[1])))


def _checked(
    history: Array, future: Array, history_mask: Array | None, valid_mask: Array | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """x and y of each part, and where it was observed."""
    past = check_positions(history, "history")
    past = check_truth(past, "history", past)  # it is recorded too, so 16 bits are too few
    ahead = check_truth(future, "future", past)
    if past.shape[:-2] != ahead.shape[:-2] or min(*past.shape[-2:], ahead.shape[-1]) < 2 or not ahead.shape[-2]:
        raise ValueError(
            f"history {tuple(past.shape)} and future {tuple(ahead.shape)} must be [*batch, H, D] and [*batch, T, D] "
            "with the same batch axes, x and y, and at least 2 steps of history."
        )
    return *_part(past, history_mask, "history", ahead), *_part(ahead, valid_mask, "future", ahead)


def _part(path: Tensor, mask: Array | None, name: str, like: Tensor) -> tuple[Tensor, Tensor]:
    """Booleans cannot be NaN, so bad values are refused on the CPU, and elsewhere leave the agent unobserved."""
    check_channels_last(path.shape, name)
    xy = path.detach()[..., :2].to(like.device)
    seen, faults = xy.sum(-1).isfinite(), {}
    rows = seen.shape[:-1].numel(), seen.shape[-1]
    if mask is not None:
        flags = check_shape(mask, "valid_mask" if name == "future" else "history_mask", seen.shape, "[*batch, T]", xy)
        seen, faults = seen & flags.bool(), not_a_mask(flags.reshape(rows))
    for fault, marks in (faults | far_from_origin(xy.reshape(*rows, 2), seen.reshape(rows))).items():
        if marks.is_cpu and not is_compiling() and marks.any():
            raise ValueError(f"The {name} has {fault}.")
        seen = seen & ~marks.view(*seen.shape[:-1], 1)
    return xy, seen


def _motion(path: Tensor, seen: Tensor, step: Tensor, time_step: float) -> tuple[Tensor, Tensor, Tensor]:
    """At ``step`` ``[*batch, 1]``: the position and the last move of some length, ``[*batch, 1, 2]``; and the speed."""
    steps, here = step_indices(seen), points_at_steps(path, step, 2)
    earlier = seen & (steps < step)

    def latest(flags: Tensor, otherwise: Tensor) -> Tensor:
        return last_observed(flags).where(flags.any(-1, keepdim=True), otherwise)

    moved_from = latest(earlier & ((path - here).norm(dim=-1) >= SHORTEST_MOVE), step)
    timed_from = latest(earlier & (steps <= step - round(0.5 / time_step)), seen.int().argmax(-1, keepdim=True))
    seconds = (step - timed_from).clamp_min(1).double() * time_step
    speed = (here - points_at_steps(path, timed_from, 2)).norm(dim=-1) / seconds
    return here, here - points_at_steps(path, moved_from, 2), speed.squeeze(-1)
