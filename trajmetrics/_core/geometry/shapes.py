"""Waymo's classes of the shape of a track."""

from __future__ import annotations

import math

import torch
from torch import Tensor

#: In order of priority: a group of tracks takes the highest shape of its members.
SHAPES = (
    *("stationary", "straight", "straight_right", "straight_left"),
    *("right_turn", "left_turn", "left_u_turn", "right_u_turn"),
)
STATIONARY, STRAIGHT, STRAIGHT_RIGHT, STRAIGHT_LEFT, RIGHT_TURN, LEFT_TURN, LEFT_U_TURN, RIGHT_U_TURN = range(8)


def classify(dx: Tensor, dy: Tensor, heading: Tensor, end_heading: Tensor, squared_speed: Tensor) -> Tensor:
    """An index into ``SHAPES``, from the whole move, the headings at its ends, and the higher speed at its ends."""
    ahead, left = dx * heading.cos() + dy * heading.sin(), dy * heading.cos() - dx * heading.sin()
    turn = ((end_heading - heading + math.pi) % (2 * math.pi) - math.pi).abs()
    straight = torch.where(left.abs() < 2.5, STRAIGHT, torch.where(left < 0, STRAIGHT_RIGHT, STRAIGHT_LEFT))
    to_the_right = torch.where(ahead < 0, RIGHT_U_TURN, RIGHT_TURN)
    to_the_left = torch.where(ahead < 0, LEFT_U_TURN, LEFT_TURN)
    shape = torch.where(turn < math.pi / 6, straight, torch.where(left < 0, to_the_right, to_the_left))
    return shape.masked_fill((squared_speed < 2**2) & (dx.square() + dy.square() < 3**2), STATIONARY)
