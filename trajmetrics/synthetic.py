"""Simulated scenes for the demo and the examples."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

MANOEUVRES = ("straight", "left", "right", "stop")
TIME_STEP = 0.1
HISTORY_STEPS = 20
FUTURE_STEPS = 50


class Junctions(NamedTuple):
    """One car for each scene, in its own frame: it is now at the origin, and heads along x.

    Attributes:
        history: Past positions in metres, `[scenes, 20, 2]`. The last is the present.
        future: Future positions in metres, `[scenes, 50, 2]`, NaN where not observed.
        valid_mask: Booleans `[scenes, 50]`, true where the future was observed.
        manoeuvre: `[scenes]`, an index into `MANOEUVRES`: straight, left, right or stop.
    """

    history: Tensor
    future: Tensor
    valid_mask: Tensor
    manoeuvre: Tensor


def junction_scenes(scenes: int, seed: int = 0) -> Junctions:
    """Simulate cars that reach a junction and go straight, turn or stop. Some tracks have gaps or end early.

    Args:
        scenes: How many scenes to make, with one car in each.
        seed: The same seed gives the same scenes. The global random state is left alone.

    Returns:
        2 s of history and 5 s of future at 10 Hz, with the mask and the manoeuvre.

    Examples:
        >>> history, future, valid_mask, manoeuvre = junction_scenes(8)
        >>> history.shape, future.shape
        (torch.Size([8, 20, 2]), torch.Size([8, 50, 2]))
    """
    generator = torch.Generator().manual_seed(seed)

    def uniform(low: float, high: float, columns: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(scenes, columns, generator=generator)

    manoeuvre = torch.multinomial(torch.tensor([0.4, 0.2, 0.2, 0.2]), scenes, True, generator=generator)
    steps = torch.arange(1 - HISTORY_STEPS, FUTURE_STEPS + 1)
    progress = ((steps * TIME_STEP - uniform(0.2, 1.5)) / uniform(2.5, 3.5)).clamp(0, 1)
    heading = torch.tensor([0, math.pi / 2, -math.pi / 2, 0])[manoeuvre, None] * progress
    speed = uniform(4, 12) * (1 - torch.tensor([0, 0.3, 0.3, 1])[manoeuvre, None] * progress)
    path = (speed[..., None] * torch.stack([heading.cos(), heading.sin()], -1) * TIME_STEP).cumsum(1)
    path += 0.005 * torch.randn(path.shape, generator=generator)
    path = path - path[:, HISTORY_STEPS - 1, None]

    valid = (steps[HISTORY_STEPS:] <= uniform(20, 170)) & (uniform(0, 1, FUTURE_STEPS) > 0.02)
    return Junctions(
        path[:, :HISTORY_STEPS], path[:, HISTORY_STEPS:].where(valid[..., None], torch.nan), valid, manoeuvre
    )
