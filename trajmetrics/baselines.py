"""Rule-based forecasts, the first row of a results table."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import last_observed, points_at_steps
from trajmetrics._core.inputs.arrays import check_positions, check_shape
from trajmetrics._core.inputs.layouts import check_channels_last
from trajmetrics._core.inputs.options import check_count, check_positive
from trajmetrics._core.tensors import Array, widen


def constant_velocity(
    history: Array,
    steps: int,
    k: int | None = None,
    *,
    valid_mask: Array | None = None,
    heading_std_deg: float = 25.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Carry on with the last observed displacement.

    `pred[t] = history[-1] + t * (history[-1] - history[-2])`, for t from 1 to `steps`. This is the model of Schöller
    et al., RA-L 2020 (arXiv:1903.07933).

    Args:
        history: Past positions in metres, `[*batch, H, D]`, oldest first, at the rate of the forecast. H is at least 2.
        steps: How many future steps to predict.
        k: Return this many modes, each turned about the vertical by a normally distributed angle.
        valid_mask: `[*batch, H]`, true where observed. The last two observed points give the velocity. An agent
            seen once stands still, and one never seen is NaN.
        heading_std_deg: The standard deviation of that angle, in degrees.
        generator: The source of the angles.

    Returns:
        Positions in metres, `[*batch, steps, D]` or `[*batch, k, steps, D]`.

    Examples:
        >>> constant_velocity(torch.tensor([[0.0, 0.0], [1.0, 2.0]]), 2)
        tensor([[2., 4.],
                [3., 6.]])
    """
    history = widen(check_positions(history, "history"))
    if min(history.shape[-2:]) < 2:
        raise ValueError(f"history [*batch, H, D] needs at least 2 steps and 2 channels, got {tuple(history.shape)}.")
    check_channels_last(history.shape, "history")
    spread = math.radians(check_positive("heading_std_deg", heading_std_deg, or_zero=True))
    times = torch.arange(1, check_count("steps", steps) + 1, dtype=history.dtype, device=history.device)
    if valid_mask is None:
        now = history[..., -1:, :]
        velocity = now - history[..., -2:-1, :]
    else:
        mask = check_shape(valid_mask, "valid_mask", history.shape[:-1], "[*batch, H]", history)
        now, velocity = _extrapolate_to_now(history, mask.bool())
    if k is not None:
        shape = (*history.shape[:-2], check_count("k", k), 1)
        device = history.device if generator is None else generator.device
        angles = spread * torch.randn(shape, generator=generator, device=device).to(history)
        x, y, *others = velocity.unsqueeze(-3).expand(*shape, history.shape[-1]).unbind(-1)
        cos, sin = angles.cos(), angles.sin()
        now, velocity = now.unsqueeze(-3), torch.stack([cos * x - sin * y, sin * x + cos * y, *others], -1)
    # Channel by channel: broadcasting along an innermost axis of 2 is slow on the CPU.
    return torch.stack([p + times * v for p, v in zip(now.unbind(-1), velocity.unbind(-1))], -1)


def _extrapolate_to_now(history: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
    """The position at the last step of the history, and the displacement per step, each `[*batch, 1, D]`."""
    length, channels = history.shape[-2:]
    last = last_observed(observed)
    earlier = observed & (torch.arange(length, device=history.device) < last)
    previous = last_observed(earlier).where(earlier.any(-1, keepdim=True), last)
    position = points_at_steps(history, last, channels)
    velocity = (position - points_at_steps(history, previous, channels)) / (last - previous).clamp_min(1)[..., None]
    now = position + velocity * (length - 1 - last)[..., None]
    return now.where(observed.any(-1)[..., None, None], torch.nan), velocity
