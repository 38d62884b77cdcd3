"""From a plan to the states of the simulated car that tracks it: resampling, an LQR controller, a bicycle model."""

from __future__ import annotations

import math
from functools import lru_cache

import torch
from torch import Tensor

from trajmetrics._core.pieces import in_pieces
from trajmetrics.leaderboards.navsim.scene import STEPS

DT = 0.1
WHEEL_BASE = 3.089
TRACKING_STEPS = 10
STOPPING_SPEED = 0.2

# The columns of a state.
X, Y, HEADING, VX, VY, AX, AY, STEERING, STEERING_RATE, YAW_RATE, YAW_ACCELERATION = range(11)


def wrap(angle: Tensor) -> Tensor:
    return angle - 2 * math.pi * (angle / (2 * math.pi) + 0.5).floor()


def unwrap(angles: Tensor) -> Tensor:
    turns = (angles.diff() / (2 * math.pi) + 0.5).floor().long().cumsum(-1)
    return angles.sub(torch.nn.functional.pad(turns, (1, 0)), alpha=2 * math.pi)


def to_frame(poses: Tensor, origin: Tensor) -> Tensor:
    """Poses ``[..., 3]`` as seen from the pose ``origin``."""
    (dx, dy, turn), cos, sin = (
        (poses - origin[..., :3]).unbind(-1),
        origin[..., HEADING].cos(),
        origin[..., HEADING].sin(),
    )
    return torch.stack([dx * cos + dy * sin, dy * cos - dx * sin, turn], -1)


def from_frame(states: Tensor, origin: Tensor) -> Tensor:
    """The inverse of :func:`to_frame`, in place on the first three columns."""
    x, y, cos, sin = states[..., X], states[..., Y], origin[..., HEADING].cos(), origin[..., HEADING].sin()
    states[..., X], states[..., Y] = origin[..., X] + (x * cos - y * sin), origin[..., Y] + (x * sin + y * cos)
    states[..., HEADING] += origin[..., HEADING]
    return states


def resample(plan: Tensor, time_step: float) -> Tensor:
    """A plan ``[..., n, 3]`` that starts one ``time_step`` from now, to ``[..., 41, 3]`` from now at 10 Hz."""
    x, y, heading = torch.nn.functional.pad(plan, (0, 0, 1, 0)).unbind(-1)
    knots = torch.stack([x, y, unwrap(heading)], -2)
    position = torch.arange(STEPS, dtype=plan.dtype, device=plan.device) * (DT / time_step)
    before = position.long().clamp_max(plan.shape[-2] - 1)
    return (knots[..., before] + knots.diff()[..., before] * (position - before)).mT


def fit_speed(poses: Tensor) -> Tensor:
    """``[plans, 41, 3]`` to the smoothed speed over each step, ``[plans, 40]``."""
    x, y, heading = poses.unbind(-1)
    moves = (x.diff() * heading[:, :-1].cos() + y.diff() * heading[:, :-1].sin()).contiguous()
    smoother = _speed_smoother(poses.device)
    # Not a matmul, whose rounding would depend on how many plans share the call.
    return in_pieces(lambda rows: ((rows.unsqueeze(1) * smoother).sum(-1),), (moves,), 1, moves.numel() * STEPS)[0]


@lru_cache
def _speed_smoother(device: torch.device) -> Tensor:
    identity = torch.eye(STEPS - 1, dtype=torch.float64)
    accelerations = identity.diff(dim=0) / DT
    # The official penalty was meant for jerk, but only its last row is one.
    penalty = torch.cat([accelerations[:-2], accelerations[-2:].diff(dim=0)])
    return (DT * torch.linalg.inv(DT**2 * identity + 1e-4 * penalty.T @ penalty)).contiguous().to(device)


def fit_curvature(poses: Tensor, speed: Tensor) -> Tensor:
    """The smoothed curvature over each step, ``[plans, 40]``: a tridiagonal least-squares problem."""
    lengths = (DT * speed).t().contiguous()
    weights, targets = lengths.square(), lengths * wrap(poses[..., HEADING].diff()).t()
    coupling = 1e-2 / DT**2
    # Eliminate forwards. Keeping each pivot's excess over the coupling avoids cancellation for a standing plan.
    excess, target, rows = weights[0] + 1e-10, targets[0], []
    for weight, next_target in zip(weights[1:], targets[1:]):
        share = coupling / (excess + coupling)
        rows.append((share, target))
        excess, target = weight + share * excess, next_target + share * target
    curvatures = [target / excess]
    for share, target in reversed(rows):
        curvatures.append(share * (target / coupling + curvatures[-1]))
    return torch.stack(curvatures[::-1], 1)


def roll_out(poses: Tensor, initial: Tensor) -> Tensor:
    """The states ``[plans, 41, 11]`` of cars that start at ``initial`` ``[plans, 11]`` and track ``poses``."""
    speeds = fit_speed(poses)
    curvatures = torch.nn.functional.pad(fit_curvature(poses, speeds)[None], (0, TRACKING_STEPS), "replicate")[0]
    target_x, target_y, target_heading = poses.permute(2, 1, 0).contiguous()
    targets = zip(target_x[:-1], target_y, target_heading, target_heading.cos(), target_heading.sin())
    target_speeds = speeds.t().contiguous()
    controller = _SteeringController(poses)

    states = poses.new_zeros(11, STEPS, len(poses))
    states[:, 0] = initial.t()
    x, y, heading, speed, _, acceleration, _, steering = states[: STEERING + 1, 0]
    history = []
    for step, (px, py, aim, aim_cos, aim_sin) in enumerate(targets):
        target_speed = target_speeds[min(step + TRACKING_STEPS, STEPS - 2)]
        stopping = torch.maximum(target_speed, speed) <= STOPPING_SPEED
        shortfall = target_speed - speed
        command = (0.5 * shortfall).where(stopping, 10 / 11 * shortfall)
        offset = (y - py) * aim_cos - (x - px) * aim_sin
        ahead = curvatures[:, step : step + TRACKING_STEPS]
        steering_rate = (
            2 / 3 * controller(offset, wrap(heading - aim), steering, speed, command, ahead).masked_fill_(stopping, 0)
        )

        stride = DT * speed
        x, y, heading = (
            x + stride * heading.cos(),
            y + stride * heading.sin(),
            heading + stride * steering.tan() / WHEEL_BASE,
        )
        acceleration = acceleration + (command - acceleration) / 3
        speed = speed + DT * acceleration
        steering = (steering + DT * steering_rate).clamp_(-math.pi / 3, math.pi / 3)
        history.append((x, y, heading, speed, acceleration, steering, steering_rate))

    for column, values in zip((X, Y, HEADING, VX, AX, STEERING, STEERING_RATE), zip(*history)):
        states[column, 1:] = torch.stack(values)
    states[YAW_RATE, 1:] = states[VX, 1:] * states[STEERING, 1:].tan() / WHEEL_BASE
    states[YAW_ACCELERATION, 1:] = states[YAW_RATE].diff(dim=0) / DT
    return states.permute(2, 1, 0)


class _SteeringController:
    """The steering rate that best cancels the errors one second ahead, in the linearised model.

    The ten steps of that model are summed in closed form: a turn made at step j moves the car sideways over the
    distance that is still to be driven after it.
    """

    def __init__(self, like: Tensor) -> None:
        self.times = DT * torch.arange(TRACKING_STEPS, dtype=like.dtype, device=like.device)

    def __call__(
        self, offset: Tensor, error: Tensor, steering: Tensor, speed: Tensor, command: Tensor, curvatures: Tensor
    ) -> Tensor:
        strides = DT * (speed.unsqueeze(1) + command.unsqueeze(1) * self.times)
        driven = (self.times + DT) * (speed.unsqueeze(1) + command.unsqueeze(1) * (self.times / 2))
        total = driven[:, -1]
        turns = (
            torch.stack([steering.unsqueeze(1) / WHEEL_BASE - curvatures, (self.times / WHEEL_BASE).expand_as(strides)])
            * strides
        )
        (turn, turn_per_rate), (shift, shift_per_rate) = turns.sum(-1), (turns * (total.unsqueeze(1) - driven)).sum(-1)
        cost_slope = shift_per_rate * (offset + error * total + shift) + 10 * turn_per_rate * wrap(error + turn)
        return -cost_slope / (shift_per_rate.square() + 10 * turn_per_rate.square() + 1)
