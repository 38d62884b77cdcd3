"""Why a small open-loop error does not bound the closed-loop one."""

from __future__ import annotations

import math

from trajmetrics._core.inputs.options import check_count, check_positive


def open_vs_closed_loop(bias: float, steps: int = 40, speed: float = 10.0, dt: float = 0.1) -> tuple[float, float]:
    """The errors, in metres, of a driver on a straight road whose heading gains ``bias`` radians before every step.

    Returns:
        The open-loop error, where each step starts from the log, and the distance from the road's line after
        ``steps`` steps in closed loop, where each starts from the last.

    Example:
        >>> [round(error, 3) for error in open_vs_closed_loop(0.002, steps=60)]
        [0.002, 3.656]
    """
    if not math.isfinite(bias):
        raise ValueError(f"bias must be a finite angle in radians, got {bias!r}.")
    stride = check_positive("speed", speed, or_zero=True) * check_positive("dt", dt)
    offset = math.fsum(math.sin(step * bias) for step in range(1, check_count("steps", steps, 0) + 1))
    return abs(stride * math.sin(bias)), abs(stride * offset)
