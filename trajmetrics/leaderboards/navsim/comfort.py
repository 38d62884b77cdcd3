"""nuPlan's comfort bounds, on Savitzky-Golay filtered signals. Signals are float64, `[T, ...]`."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.tensors import cached, constants
from trajmetrics.leaderboards.navsim.ego import AXLE_TO_CENTRE
from trajmetrics.leaderboards.navsim.rollout import AX, AY, DT, HEADING, YAW_ACCELERATION, YAW_RATE, unwrap
from trajmetrics.leaderboards.navsim.scene import Scene, history_times

BOUNDS = {
    "longitudinal acceleration": (-4.05, 2.40),
    "lateral acceleration": (-4.89, 4.89),
    "jerk": (-8.37, 8.37),
    "longitudinal jerk": (-4.13, 4.13),
    "yaw acceleration": (-1.93, 1.93),
    "yaw rate": (-0.95, 0.95),
}
# The most that acceleration, jerk, yaw rate and yaw acceleration may differ between frames, as a root mean square.
CHANGE_LIMITS = (0.7, 0.5, 0.1, 0.1)
FRAME_STEPS = 5
STEP_US = 100_000


def comfort(states: Tensor) -> Tensor:
    """v1's comfort, `[S, K]`, of states `[11, 41, S, K]`."""
    steps = states.shape[1]
    return within_bounds(comfort_signals(states[HEADING], states[AX], states[AY], states[AX], steps, steps)).all(0)


def history_comfort(states: Tensor, scene: Scene) -> Tensor:
    """v2's comfort, `[S, K]`, of the logged past followed by the states."""
    assert scene.history is not None
    times = history_times(scene)
    times = times - times[:, :1]
    heading, ax, ay = scene.history.double()[..., [HEADING, AX, AY]].permute(2, 1, 0)
    logged = torch.stack([unwrap(heading) - scene.initial_state[:, HEADING].double(), ax, ay, ax]).mT
    forward = states[AX] + AXLE_TO_CENTRE * (states[YAW_RATE].square() + states[YAW_ACCELERATION])
    planned = torch.stack([states[HEADING], states[AX], states[AY], forward])

    # NAVSIM samples up to the present and drops the last sample, so the clock's jitter decides between 14 and 15.
    counts = (times[:, -1] - 1) // STEP_US
    result = torch.zeros(states.shape[2:], dtype=torch.bool, device=states.device)
    lengths = counts.unique().tolist()
    for count in lengths:
        rows = (counts == count).nonzero()[:, 0] if len(lengths) > 1 else slice(None)
        past = _interpolated(logged[:, rows], times[rows], count).mT.unsqueeze(-1).expand(-1, -1, -1, result.shape[1])
        heading, ax, ay, forward = torch.cat([past, planned[:, :, rows]], 1)
        result[rows] = within_bounds(comfort_signals(heading, ax, ay, forward, 8, 15)).all(0)
    return result


def _interpolated(values: Tensor, times: Tensor, count: int) -> Tensor:
    """`values` `[..., S, 4]` at `times` `[S, 4]`, sampled `count` times at 10 Hz from 0."""
    wanted = STEP_US * torch.arange(count, device=times.device)
    before = (times[:, 1:-1, None] <= wanted).sum(1)
    share = (wanted - times.gather(1, before)).double() / times.diff().gather(1, before)
    before = before.expand(len(values), -1, -1)
    return values.gather(-1, before) + share * values.diff().gather(-1, before)


def extended_comfort(states: Tensor, previous: Tensor) -> Tensor:
    """1, 0 or NaN, `[S, K]`: do the states agree with those planned a frame earlier, `[11, 41, S, K or 1]`?"""

    def signals(part: Tensor) -> Tensor:
        acceleration, heading = _filtered(torch.hypot(part[AX], part[AY]), 8, 2, 0), unwrap(part[HEADING])
        jerk = _filtered(acceleration, 15, 2, 1)
        return torch.stack([acceleration, jerk, _filtered(heading, 5, 2, 1), _filtered(heading, 5, 2, 2)])

    changes = (signals(states[:, :-FRAME_STEPS]) - signals(previous[:, FRAME_STEPS:])).square_().mean(1).sqrt_()
    steady = (changes <= constants(CHANGE_LIMITS, changes, changes.dtype).view(4, 1, 1)).all(0)
    return steady.double().masked_fill_(changes.sum(0).isnan(), torch.nan)


def comfort_signals(heading: Tensor, ax: Tensor, ay: Tensor, forward: Tensor, window: int, jerk_window: int) -> Tensor:
    """The signals of `BOUNDS`, `[6, T, ...]`. `forward` stands for `ax` in the two longitudinal ones."""
    heading = unwrap(heading)
    signals = [
        _filtered(forward, window, 2, 0),
        _filtered(ay, window, 2, 0),
        _filtered(_filtered(torch.hypot(ax, ay), 8, 2, 0), jerk_window, 2, 1),
        _filtered(_filtered(forward, 8, 2, 0), jerk_window, 2, 1),
        _filtered(heading, 5, 3, 2),
        _filtered(heading, 5, 2, 1),
    ]
    return torch.stack(signals)


def within_bounds(signals: Tensor) -> Tensor:
    """Booleans `[6, ...]`."""
    shape = (-1, *(1,) * (signals.ndim - 2))
    low, high = (constants(limits, signals, signals.dtype).view(shape) for limits in zip(*BOUNDS.values()))
    return (signals.amin(1) > low) & (signals.amax(1) < high)


def _filtered(signal: Tensor, window: int, degree: int, derivative: int) -> Tensor:
    """Rounded to 8 decimals, as NAVSIM does."""
    weights = _filter(len(signal), window, degree, derivative, signal.device)
    return (weights @ signal.flatten(1)).round_().div_(1e8).view(signal.shape)


@cached
def _filter(steps: int, window: int, degree: int, derivative: int, device: torch.device) -> Tensor:
    """Row i holds the weights of output i, times 1e8: a derivative of the polynomial fitted to its window."""
    matrix, half = torch.zeros(steps, steps, dtype=torch.float64, device="cpu"), window // 2
    for i in range(steps):
        if half <= i < steps - half:
            start = i + half + 1 - window
            at = start + (window - 1) / 2  # as in SciPy, half a step late for an even window
        else:
            start, at = 0 if i < half else steps - window, i
        times = DT * (torch.arange(start, start + window, dtype=torch.float64, device="cpu") - at)
        fit = torch.linalg.pinv(torch.linalg.vander(times, N=degree + 1))
        matrix[i, start : start + window] = math.factorial(derivative) * fit[derivative]
    return (1e8 * matrix).to(device)
