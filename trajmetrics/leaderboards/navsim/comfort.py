"""nuPlan's comfort bounds, on Savitzky-Golay filtered signals."""

from __future__ import annotations

import math
from functools import lru_cache

import torch
from torch import Tensor

from trajmetrics.leaderboards.navsim.rollout import DT, unwrap

BOUNDS = {
    "longitudinal acceleration": (-4.05, 2.40),
    "lateral acceleration": (-4.89, 4.89),
    "jerk": (-8.37, 8.37),
    "longitudinal jerk": (-4.13, 4.13),
    "yaw acceleration": (-1.93, 1.93),
    "yaw rate": (-0.95, 0.95),
}


def comfort_signals(heading: Tensor, ax: Tensor, ay: Tensor) -> list[Tensor]:
    """The signals of ``BOUNDS``, each ``[..., T]`` like the float64 inputs."""
    whole, heading = heading.shape[-1], unwrap(heading)
    return [
        _filtered(ax, whole, 2, 0),
        _filtered(ay, whole, 2, 0),
        _filtered(_filtered(torch.hypot(ax, ay), 8, 2, 0), whole, 2, 1),
        _filtered(_filtered(ax, 8, 2, 0), whole, 2, 1),
        _filtered(heading, 5, 3, 2),
        _filtered(heading, 5, 2, 1),
    ]


def within_bounds(signals: list[Tensor]) -> Tensor:
    """Booleans ``[..., 6]``."""
    pairs = zip(signals, BOUNDS.values())
    return torch.stack([(signal.amin(-1) > low) & (signal.amax(-1) < high) for signal, (low, high) in pairs], -1)


def _filtered(signal: Tensor, window: int, degree: int, derivative: int) -> Tensor:
    return (signal @ _filter(signal.shape[-1], window, degree, derivative, signal.device)).round(decimals=8)


@lru_cache
def _filter(steps: int, window: int, degree: int, derivative: int, device: torch.device) -> Tensor:
    """Column i holds the weights of output i: a derivative of the polynomial fitted to its window."""
    matrix, half = torch.zeros(steps, steps, dtype=torch.float64), window // 2
    for i in range(steps):
        if half <= i < steps - half:
            start = i + half + 1 - window
            at = start + (window - 1) / 2  # as in SciPy, half a step late for an even window
        else:
            start, at = 0 if i < half else steps - window, i
        times = DT * (torch.arange(start, start + window, dtype=torch.float64) - at)
        fit = torch.linalg.pinv(torch.linalg.vander(times, N=degree + 1))
        matrix[start : start + window, i] = math.factorial(derivative) * fit[derivative]
    return matrix.to(device)
