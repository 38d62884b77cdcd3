"""Checks of the options that metrics and functions share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Union

import torch

from trajmetrics._core.tensors import is_compiling

Counts = Union[int, Sequence[int], None]
Select = Literal["ade", "fde", "horizon"]

#: The defaults, which a class tells by identity from equal values that the user gave.
DEFAULT_HORIZONS, ASSUMED_TIME_STEP = (5, 10, 30, 50), float("0.1")
#: The numbers of steps of the benchmarks that are not at 10 Hz.
OTHER_RATES = (6, 8, 12, 16, 25)


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number of steps or modes."""
    count = _plain(name, value)
    if isinstance(count, bool) or not isinstance(count, int) or count < minimum:
        unit = " Horizons count steps from 1, not seconds." if "horizon" in name else ""
        raise ValueError(f"{name} takes integers of at least {minimum}, got {value!r}.{unit}")
    return count


def check_flag(name: str, value: Any) -> bool:
    return bool(_plain(name, value))


def _plain(name: str, value: Any) -> Any:
    """A scalar of NumPy, torch or ``torch.compile`` as a Python constant, which a key name can hold."""
    if isinstance(value, (int, float)):
        return torch.fx.experimental.symbolic_shapes.guard_scalar(value) if is_compiling() else value
    if getattr(value, "ndim", 0):
        raise ValueError(f"{name} takes one value, got an array {tuple(value.shape)}. Pass a mask as valid_mask=.")
    return value.item() if hasattr(value, "item") else value


def check_counts(name: str, values: Any) -> tuple[int, ...]:
    """None, one count or several, as a sorted tuple without repeats."""
    if values is None:
        return ()
    if not isinstance(values, (int, tuple, list)) and hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, Iterable):
        values = (values,)
    return tuple(sorted({check_count(name, value) for value in values}))


def check_ks(k: Counts) -> tuple[int | None, ...]:
    """The numbers of modes to keep; ``(None,)`` keeps all and adds no ``/k=`` to the keys."""
    ks = check_counts("k", k)
    if k is not None and not ks:
        raise ValueError("k is empty: give a number of modes, several, or None for all modes.")
    return ks or (None,)


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    value = _plain(name, value)
    if not isinstance(value, (int, float)) or not (0 < value < math.inf or (or_zero and value == 0)):
        raise ValueError(f"{name} must be a finite number {'of at least' if or_zero else 'above'} 0, got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_select(select: Select | None) -> Select | None:
    return check_choice("select", select, (None, "ade", "fde", "horizon"))
