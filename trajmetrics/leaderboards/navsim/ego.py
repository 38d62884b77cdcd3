"""The simulated car's box."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.geometry.boxes import Boxes
from trajmetrics.leaderboards.navsim.rollout import HEADING, VX, VY, X, Y

HALF_LENGTH, HALF_WIDTH = 5.176 / 2, 2.297 / 2
AXLE_TO_CENTRE = 1.461


class Ego(NamedTuple):
    """The rear axle's pose and the speed, each ``[S, K, 41]`` or picked from that."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    speed: Tensor

    @classmethod
    def of(cls, states: Tensor) -> Ego:
        x, y, heading, vx, vy = (states[..., column].contiguous() for column in (X, Y, HEADING, VX, VY))
        return cls(x, y, heading.cos(), heading.sin(), torch.hypot(vx, vy))

    def take(self, flat_index: Tensor) -> Ego:
        return Ego(*(values.take(flat_index) for values in self))

    def box(self, ahead: Tensor | float = 0.0, half_length: Tensor | float = HALF_LENGTH) -> Boxes:
        """The car's box, moved ``ahead`` along its heading."""
        shift = ahead + AXLE_TO_CENTRE
        half_length = half_length if isinstance(half_length, Tensor) else self.x.new_full((), half_length)
        return Boxes(
            self.x + shift * self.cos,
            self.y + shift * self.sin,
            self.cos,
            self.sin,
            half_length,
            self.x.new_full((), HALF_WIDTH),
        )
