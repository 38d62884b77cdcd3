"""The simulated car: its frame at the present, and its box at each step."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from trajmetrics._core.geometry.boxes import Boxes
from trajmetrics.leaderboards.navsim.rollout import HEADING, VX, VY, X, Y

HALF_LENGTH, HALF_WIDTH = 5.176 / 2, 2.297 / 2
AXLE_TO_CENTRE = 1.461


class Frame(NamedTuple):
    """The rear axle's present pose in each scene, `[S]`. In this frame roads run along x, so bounds are tight."""

    x: Tensor
    y: Tensor
    heading: Tensor
    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, initial_state: Tensor) -> Frame:
        x, y, heading = initial_state[:, :3].double().t().contiguous()
        return cls(x, y, heading, heading.cos(), heading.sin())

    def local(self, x: Tensor, y: Tensor, scene: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Points of the map, `[S, ...]` or flat with their `scene`, as seen from the car."""
        origin_x, origin_y, cos, sin = (
            values.view(-1, *(1,) * (x.ndim - 1)) if scene is None else values.index_select(0, scene)
            for values in (self.x, self.y, self.cos, self.sin)
        )
        dx, dy = x - origin_x, y - origin_y
        return (dx * cos).add_(dy * sin), dy.mul_(cos).sub_(dx.mul_(sin))


class Ego(NamedTuple):
    """The centre of the car's box, its direction and its speed, each `[41, S, K]` or picked from that."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    speed: Tensor

    @classmethod
    def of(cls, states: Tensor) -> Ego:
        """From `[11, 41, S, K]`."""
        heading, speed = states[HEADING].contiguous(), states[VX].abs()
        cos, sin = heading.cos(), heading.sin()
        speed[0] = speed[0].square().add_(states[VY, 0].square()).sqrt_()  # the car slips only at the present
        return cls((AXLE_TO_CENTRE * cos).add_(states[X]), (AXLE_TO_CENTRE * sin).add_(states[Y]), cos, sin, speed)

    def take(self, flat_index: Tensor) -> Ego:
        return Ego(*(values.flatten().index_select(0, flat_index) for values in self))

    def box(self, ahead: Tensor | float | None = None, half_length: Tensor | float = HALF_LENGTH) -> Boxes:
        """The car's box, moved `ahead` along its heading."""
        x, y = (self.x, self.y) if ahead is None else ((ahead * self.cos).add_(self.x), (ahead * self.sin).add_(self.y))
        half_length = half_length if isinstance(half_length, Tensor) else x.new_full((), half_length)
        return Boxes(x, y, self.cos, self.sin, half_length, x.new_full((), HALF_WIDTH))
