"""The PDM score's formula, from its five parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.tensors import as_tensor, widen

PARTS = ("no_collision", "drivable", "progress", "time_to_collision", "comfort")
DEFAULT_WEIGHTS = (5.0, 5.0, 2.0)


def pdm_score(
    no_collision: Any,
    drivable: Any,
    progress: Any,
    time_to_collision: Any,
    comfort: Any,
    weights: Sequence[float] = DEFAULT_WEIGHTS,
) -> Any:
    """The PDM score, from five parts that you already have.

    `pdm_score = no_collision * drivable * (5 progress + 5 time_to_collision + 2 comfort) / 12`. Each part is a float
    or a tensor in [0, 1], where 1 is best, and the tensors have one shape.

    Args:
        no_collision: 1 if the plan causes no collision.
        drivable: 1 if it stays in the drivable area.
        progress: Its progress, as a share of a reference's.
        time_to_collision: 1 if it keeps enough time to a collision. This is a score, not seconds.
        comfort: 1 if it is comfortable.
        weights: Those of progress, time to collision and comfort. Their sum is the divisor.

    Returns:
        A float if all parts are floats, and otherwise a tensor of their shape. A NaN part gives NaN.

    Raises:
        ValueError: If a part lies outside [0, 1].

    Examples:
        >>> pdm_score(1.0, 1.0, 0.4, 1.0, 1.0)
        0.75
    """
    parts: Any = (no_collision, drivable, progress, time_to_collision, comfort)
    if all(isinstance(part, (int, float)) for part in parts):
        outside = [part < 0 or part > 1 for part in parts]
    else:
        parts = stack_parts(parts)
        outside = out_of_range(parts.reshape(len(PARTS), parts[0].numel()), 1).tolist() if parts.numel() else []
    if any(outside):
        raise ValueError(f"{PARTS[outside.index(True)]} must lie in [0, 1].")
    return combine(parts, check_weights(weights))


def out_of_range(parts: Tensor, dim: int) -> Tensor:
    """Whether a value along `dim` lies outside [0, 1]. On the CPU, arithmetic is faster than comparisons."""
    return (1 - parts.detach()).mul_(parts.detach()).nan_to_num_(0).amin(dim) < 0


def combine(parts: Any, weights: Sequence[float] = DEFAULT_WEIGHTS) -> Any:
    no_collision, drivable, progress, time_to_collision, comfort = parts
    weighted = weights[0] * progress + weights[1] * time_to_collision + weights[2] * comfort
    return no_collision * drivable * weighted / sum(weights)


def check_weights(weights: Sequence[float]) -> tuple[float, ...]:
    checked = tuple(check_positive("weights", weight, or_zero=True) for weight in weights)
    if len(checked) != 3 or not sum(checked):
        raise ValueError(f"weights must be three, for {PARTS[2:]}, with a positive sum; got {weights!r}.")
    return checked


def stack_parts(parts: Sequence[Any]) -> Tensor:
    """`[5, ...]`. A single number stands for every sample."""
    like = min((part for part in parts if isinstance(part, Tensor)), key=lambda part: part.is_cpu, default=None)
    tensors = [
        part if isinstance(part, (int, float)) else widen(as_tensor(part, name, like))
        for name, part in zip(PARTS, parts)
    ]
    arrays = [part for part in tensors if isinstance(part, Tensor)] or [torch.zeros(())]
    if len({part.shape for part in arrays if part.ndim}) > 1:
        raise ValueError(f"The five parts must have one shape, got {[tuple(part.shape) for part in arrays]}.")
    return torch.stack(
        torch.broadcast_tensors(*(p if isinstance(p, Tensor) else arrays[0].new_full((), p) for p in tensors))
    )
