"""Checks of the options that metrics and functions share."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

Counts: TypeAlias = int | Sequence[int] | None
Select: TypeAlias = Literal["ade", "fde", "horizon"]

DEFAULT_HORIZONS = (5, 10, 30, 50)


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number of steps or modes."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        unit = " Horizons count steps from 1, not seconds." if "horizon" in name else ""
        raise ValueError(f"{name} takes integers of at least {minimum}, got {value!r}.{unit}")
    return operator.index(value)


def check_counts(name: str, values: Any) -> tuple[int, ...]:
    """None, one count or several, as a sorted tuple without repeats."""
    if values is None:
        return ()
    if hasattr(values, "tolist"):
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
    is_number = isinstance(value, float | int) or hasattr(value, "__float__")
    if not is_number or not (0 < value < math.inf or (or_zero and value == 0)):
        raise ValueError(f"{name} must be a finite number {'of at least' if or_zero else 'above'} 0, got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_select(select: Select | None) -> Select | None:
    return check_choice("select", select, (None, "ade", "fde", "horizon"))
