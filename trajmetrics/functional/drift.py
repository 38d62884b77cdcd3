"""Why a small open-loop error does not bound the closed-loop one."""

from __future__ import annotations

import math

from trajmetrics._core.inputs.options import check_count, check_positive


def open_vs_closed_loop(bias: float, steps: int = 40, speed: float = 10.0, dt: float = 0.1) -> tuple[float, float]:
    """The errors of a driver on a straight road whose heading gains a little before every step.

    In open loop each step starts from the log, and the error is `|speed * dt * sin(bias)|`. In closed loop each starts
    from the last, and the car ends `|speed * dt * sum over i = 1..steps of sin(i * bias)|` from the road's line.

    Args:
        bias: What the heading gains, in radians.
        steps: How many steps are driven.
        speed: In m/s.
        dt: Seconds between steps.

    Returns:
        The open-loop and the closed-loop error, in metres.

    Examples:
        >>> [round(error, 3) for error in open_vs_closed_loop(0.002, steps=60)]
        [0.002, 3.656]
    """
    if not math.isfinite(bias):
        raise ValueError(f"bias must be a finite angle in radians, got {bias!r}.")
    stride = check_positive("speed", speed, or_zero=True) * check_positive("dt", dt)
    offset = math.fsum(math.sin(step * bias) for step in range(1, check_count("steps", steps, 0) + 1))
    return abs(stride * math.sin(bias)), abs(stride * offset)
