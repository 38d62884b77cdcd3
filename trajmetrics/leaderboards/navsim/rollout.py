"""From a plan to the states of the simulated car that tracks it: resampling, an LQR controller, a bicycle model.

Time comes before the plans here: poses are `[3, 41, N]` and states `[11, 41, N]`, in the frame of the present rear
axle. Everything that does not depend on the step before is computed for all steps at once, outside the loops.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.pieces import piece_size
from trajmetrics._core.tensors import cached, constants
from trajmetrics.leaderboards.navsim.fields import STEPS

DT = 0.1
WHEEL_BASE = 3.089
TRACKING_STEPS = 10
STOPPING_SPEED = 0.2
TRACKING_GAIN, STOPPING_GAIN = 10 / 11, 0.5

# The rows of a state.
X, Y, HEADING, VX, VY, AX, AY, STEERING, STEERING_RATE, YAW_RATE, YAW_ACCELERATION = range(11)


def whole_turns(angles: Tensor) -> Tensor:
    """What must be taken from each angle to bring it into [-pi, pi)."""
    return (angles / (2 * math.pi)).add_(0.5).floor_().mul_(2 * math.pi)


def unwrap(angles: Tensor) -> Tensor:
    """Without jumps along the first axis."""
    turns = (angles.diff(dim=0) / (2 * math.pi)).add_(0.5).floor_()
    if not turns.count_nonzero():
        return angles
    return torch.cat([angles[:1], angles[1:] - turns.long().cumsum(0).double() * (2 * math.pi)])


def resample(plan: Tensor, time_step: float) -> Tensor:
    """Plans `[..., n, 3]` that start one `time_step` from now, to poses `[3, 41, ...]` from now at 10 Hz."""
    knots = plan.new_zeros(3, plan.shape[-2] + 1, *plan.shape[:-2], dtype=torch.float64)
    knots[:, 1:] = plan.movedim((-1, -2), (0, 1))
    knots[HEADING] = unwrap(knots[HEADING])
    earlier, shares = _between_knots(plan.shape[-2], time_step)
    before, share = constants(earlier, knots), constants(shares, knots, knots.dtype)
    moves = knots.diff(dim=1).index_select(1, before).mul_(share.view(-1, *(1,) * (plan.ndim - 2)))
    return moves.add_(knots.index_select(1, before))


@cached
def _between_knots(poses: int, time_step: float) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """For each step, the knot before it and the share of the way to the next."""
    positions = [step * DT / time_step for step in range(STEPS)]
    earlier = tuple(min(int(position), poses - 1) for position in positions)
    return earlier, tuple(position - knot for position, knot in zip(positions, earlier))


def roll_out(poses: Tensor, initial: Tensor) -> Tensor:
    """The states `[11, 41, N]` of cars that track `poses` from the origin; `initial` is `[8, N]`, from vx on."""
    count = poses.shape[-1]
    # The CPU may round a fused operation differently in a row's last few elements, so those are spare copies.
    poses, initial = (torch.cat([t, t[..., -1:].expand(*t.shape[:-1], -count % 16)], -1) for t in (poses, initial))
    states = poses.new_zeros(11, *poses.shape[1:])
    states[VX:, 0] = initial
    cos, sin = poses[HEADING, :-1].cos(), poses[HEADING, :-1].sin()
    speeds = fit_speed(poses, cos, sin)
    command, stopping = _drive(states, speeds)
    strides = DT * states[VX, :-1]
    _steer(states, strides, _steering_law(poses, cos, sin, fit_curvature(poses, speeds), strides, command, stopping))
    states[YAW_RATE, 1:] = states[STEERING, 1:].tan().mul_(states[VX, 1:]).div_(WHEEL_BASE)
    states[YAW_ACCELERATION, 1:] = states[YAW_RATE].diff(dim=0).div_(DT)
    return states[..., :count]


def fit_speed(poses: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The smoothed speed over each step, `[40, N]`."""
    moves = poses[X].diff(dim=0).mul_(cos).add_(poses[Y].diff(dim=0).mul_(sin))
    return _weighted_sums(_speed_smoother(poses.device), moves)


def _weighted_sums(weights: Tensor, rows: Tensor) -> Tensor:
    """`weights @ rows`, but a matmul's rounding would depend on how many plans share the call."""
    parts = rows.split(max(16, piece_size(rows) // 4 // weights.numel() // 16 * 16), -1)
    return torch.cat([(weights.unsqueeze(-1) * part).sum(1) for part in parts], -1)


@cached
def _speed_smoother(device: torch.device) -> Tensor:
    identity = torch.eye(STEPS - 1, dtype=torch.float64, device="cpu")
    accelerations = identity.diff(dim=0) / DT
    # The official penalty was meant for jerk, but only its last row is one.
    penalty = torch.cat([accelerations[:-2], accelerations[-2:].diff(dim=0)])
    return (DT * torch.linalg.inv(DT**2 * identity + 1e-4 * penalty.T @ penalty)).contiguous().to(device)


def fit_curvature(poses: Tensor, speeds: Tensor) -> Tensor:
    """The smoothed curvature over each step, `[40, N]`: a tridiagonal system whose off-diagonal is -1."""
    lengths, turns = DT * speeds, poses[HEADING].diff(dim=0)
    excess, target, one = lengths * lengths, (turns - whole_turns(turns)).mul_(lengths), speeds.new_ones(())
    excess[0] += 1e-10
    # Eliminate forwards. Keeping each pivot's excess over 1 avoids cancellation for a standing plan.
    excesses, targets, pivots = excess.unbind(), target.unbind(), []
    for step in range(STEPS - 2):
        pivots.append(excesses[step] + one)
        excesses[step + 1].addcdiv_(excesses[step], pivots[step])
        targets[step + 1].add_(targets[step].div_(pivots[step]))
    targets[-1].div_(excesses[-1])
    for step in reversed(range(STEPS - 2)):
        targets[step].addcdiv_(targets[step + 1], pivots[step])
    return target


def _drive(states: Tensor, speeds: Tensor) -> tuple[Tensor, Tensor]:
    """Fill in vx and ax, which steering does not affect. Returns the commanded acceleration and 1 where it stops."""
    aims = torch.cat([speeds[TRACKING_STEPS:], speeds[-1:].expand(TRACKING_STEPS, -1)])
    # The car stops if it and its aim are both slow. Each limit is overwritten by the answer, and each aim by a command.
    stopping = torch.full_like(aims, STOPPING_SPEED).masked_fill_(aims > STOPPING_SPEED, -torch.inf)
    scaled = states[AX].div(TRACKING_GAIN)  # in this unit, the command is the shortfall of speed
    speed, acceleration = states[VX].unbind(), scaled.unbind()
    for step, (command, stop, limit) in enumerate(zip(aims.unbind(), stopping.unbind(), stopping.amax(1).tolist())):
        command.sub_(speed[step])
        if limit > 0:
            command.addcmul_(command, stop.ge_(speed[step]), value=STOPPING_GAIN / TRACKING_GAIN - 1)
        torch.lerp(acceleration[step], command, 1 / 3, out=acceleration[step + 1])
        torch.add(speed[step], acceleration[step + 1], alpha=DT * TRACKING_GAIN, out=speed[step + 1])
    states[AX, 1:] = scaled[1:] * TRACKING_GAIN
    return aims.mul_(TRACKING_GAIN), stopping.clamp_min_(0)


def _steering_law(
    poses: Tensor, cos: Tensor, sin: Tensor, curvatures: Tensor, stride: Tensor, command: Tensor, stopping: Tensor
) -> list[Tensor]:
    """The coefficients, each `[40, N]`, with which `_steer` finds the next steering angle.

    The controller picks the steering rate that best cancels the errors one second ahead in a linearised model. There
    the car drives `stride + j * growth` in step j, and a turn made in it moves the car sideways over the distance
    that is left. So the heading error (`turn`) and the offset (`shift`) that a curvature adds are polynomials in
    `stride` and `growth`, whose coefficients are weighted sums of the curvature.
    """
    growth = DT**2 * command
    terms = torch.stack([stride, growth, stride * stride, stride * growth, growth * growth])
    weights = _look_ahead_weights(poses.device)
    ahead = torch.cat([curvatures, curvatures[-1:].expand(TRACKING_STEPS - 1, -1)])
    of_path = torch.zeros_like(terms)
    for weight, curvature in zip(weights.unbind(), ahead.unfold(0, STEPS - 1, 1).mT.unbind()):
        of_path += weight * curvature

    def turn_and_shift(sums: Tensor) -> tuple[Tensor, Tensor]:
        parts = (sums * terms).unbind()
        return parts[0] + parts[1], (parts[2] + parts[3]).add_(parts[4])

    path_turn, path_shift = turn_and_shift(of_path)
    angle_turn, angle_shift = turn_and_shift(weights[-2])
    rate_turn, rate_shift = turn_and_shift(weights[-1])
    gain = (stopping - 1).mul_(2 / 3 * DT).div_(rate_shift.square().add_(10 * rate_turn.square()).add_(1))
    per_offset, per_error_ahead = rate_shift.mul_(gain), rate_turn.mul_(gain).mul_(10)
    per_error, per_x, per_y = per_offset * (10 * stride + 45 * growth), -per_offset * sin, per_offset * cos
    x, y, heading = poses[:, :-1]
    # Angles are wrapped by a remainder, so they arrive pi too large.
    rest = (per_x * x).add_(per_y * y).add_(per_offset * path_shift).add_((per_error + per_error_ahead).mul_(math.pi))
    per_angle = angle_shift.mul_(per_offset).add_(1)
    return [heading - math.pi, -path_turn, angle_turn, -rest, per_x, per_y, per_angle, per_error, per_error_ahead]


@cached
def _look_ahead_weights(device: torch.device) -> Tensor:
    """`[12, 5, 1, 1]`: the five terms' weights for a curvature in step j alone, a unit angle, and a unit rate."""
    j = torch.arange(TRACKING_STEPS, dtype=torch.float64, device="cpu")
    strides_left, growths_left = 9 - j, 45 - j * (j + 1) / 2
    each = torch.stack([torch.ones_like(j), j, strides_left, growths_left + j * strides_left, j * growths_left], 1)
    sums = torch.stack([each.sum(0), (DT * j[:, None] * each).sum(0)]) / WHEEL_BASE
    return torch.cat([each, sums])[..., None, None].to(device)


def _steer(states: Tensor, strides: Tensor, law: list[Tensor]) -> None:
    """Fill in the pose and the steering. This loop is most of the time of a small call, so it is kept short."""
    x, y, heading, angle = (states[row].unbind() for row in (X, Y, HEADING, STEERING))
    circle = strides.new_full((), 2 * math.pi)
    rows = zip(*(values.unbind() for values in (strides, *law)))
    for now, (stride, aim, ahead, turn, wanted, per_x, per_y, per_angle, per_error, per_error_ahead) in enumerate(rows):
        error = torch.sub(heading[now], aim, out=aim).remainder_(circle)
        ahead.addcmul_(turn, angle[now]).add_(error).remainder_(circle)
        wanted.addcmul_(per_x, x[now]).addcmul_(per_y, y[now]).addcmul_(per_angle, angle[now])
        wanted.addcmul_(per_error, error).addcmul_(per_error_ahead, ahead)
        torch.clamp(wanted, -math.pi / 3, math.pi / 3, out=angle[now + 1])
        torch.addcmul(x[now], stride, torch.cos(heading[now], out=aim), out=x[now + 1])
        torch.addcmul(y[now], stride, torch.sin(heading[now], out=aim), out=y[now + 1])
        torch.addcmul(heading[now], stride, torch.tan(angle[now], out=aim), value=1 / WHEEL_BASE, out=heading[now + 1])
    states[STEERING_RATE, 1:] = (law[3] - states[STEERING, :-1]).div_(DT)
