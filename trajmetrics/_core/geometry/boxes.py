"""Oriented rectangles in the plane."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import squared_distances

# Rounding in cos(pi / 2) must not decide whether boxes that touch overlap.
TOUCH = 1e-11


class Boxes(NamedTuple):
    """Centre, heading and half sizes, as tensors that broadcast."""

    x: Tensor
    y: Tensor
    cos: Tensor
    sin: Tensor
    half_length: Tensor
    half_width: Tensor

    @classmethod
    def of(cls, boxes: Tensor) -> Boxes:
        """From ``[..., 5]``: x, y, heading, length, width."""
        x, y, heading, length, width = boxes.movedim(-1, 0).contiguous()
        return cls(x, y, heading.cos(), heading.sin(), length.abs() / 2, width.abs() / 2)

    def local(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """How far a point is ahead of the centre, and to its left."""
        dx, dy = x - self.x, y - self.y
        return dx * self.cos + dy * self.sin, dy * self.cos - dx * self.sin

    def bounds(self) -> Tensor:
        """``[4, ...]``: the lowest x, y, -x and -y of the box."""
        cos, sin = self.cos.abs(), self.sin.abs()
        reach_x, reach_y = (
            self.half_length * cos + self.half_width * sin,
            self.half_length * sin + self.half_width * cos,
        )
        return torch.stack([self.x - reach_x, self.y - reach_y, -self.x - reach_x, -self.y - reach_y])

    def corners(self) -> tuple[Tensor, Tensor]:
        """x and y, each ``[4, ...]``."""
        signs = [(1, 1), (1, -1), (-1, -1), (-1, 1)]
        ahead, left = (
            (self.cos * self.half_length, self.sin * self.half_length),
            (-self.sin * self.half_width, self.cos * self.half_width),
        )
        x, y = (
            torch.stack([centre.add(ahead[i], alpha=a).add(left[i], alpha=b) for a, b in signs])
            for i, centre in enumerate((self.x, self.y))
        )
        return x, y


def separation(a: Boxes, b: Boxes) -> Tensor:
    """The widest gap along any of the four axes: negative if the boxes overlap, 0 if they touch."""
    cos, sin = (a.cos * b.cos + a.sin * b.sin).abs(), (a.cos * b.sin - a.sin * b.cos).abs()

    def on_axes_of(box: Boxes, other: Boxes) -> Tensor:
        ahead, left = box.local(other.x, other.y)
        return torch.maximum(
            ahead.abs() - box.half_length - (other.half_length * cos + other.half_width * sin),
            left.abs() - box.half_width - (other.half_length * sin + other.half_width * cos),
        )

    return torch.maximum(on_axes_of(a, b), on_axes_of(b, a))


def clearance(a: Boxes, b: Boxes) -> Tensor:
    """The distance between the boxes; 0 if they overlap."""

    def from_corners(box: Boxes, other: Boxes) -> Tensor:
        ahead, left = box.local(*other.corners())
        return ((ahead.abs() - box.half_length).relu().square() + (left.abs() - box.half_width).relu().square()).amin(0)

    return torch.minimum(from_corners(a, b), from_corners(b, a)).sqrt().masked_fill(separation(a, b) <= 0, 0)


def boxes_meet(a: Tensor, b: Tensor, present: Tensor | None, touching: bool = True, margin: float = 0) -> Tensor:
    """Booleans ``[...]`` for boxes ``[..., 5]`` that broadcast: do they overlap, or come nearer than ``margin``?

    Only pairs that are ``present`` and whose circumcircles are near get the exact test, so this reads a size.
    """
    reach_a, reach_b = ((box[..., 3].square() + box[..., 4].square()).sqrt() * 0.501 for box in (a, b))
    meet = squared_distances(a, b) <= (reach_a + (reach_b + margin)).square_()
    if present is not None:
        meet &= present
    pairs = meet.nonzero(as_tuple=True)
    first, second = (Boxes.of(box.expand(*meet.shape, 5)[pairs].double()) for box in (a, b))
    if margin:
        meet[pairs] = clearance(first, second) < margin
    else:
        meet[pairs] = separation(first, second) <= (TOUCH if touching else -TOUCH)
    return meet
