"""The rule on repeats: a sample that occurs twice with equal values counts once, and otherwise it is refused."""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping
from typing import Any

import numpy as np


def add_once(found: MutableMapping[Any, Any], key: Hashable, value: Any, what: str) -> None:
    """Set `found[key]`, unless it holds an equal value already. `what` names the sample in the refusal."""
    earlier = found.setdefault(key, value)
    if earlier is not value and not equal(earlier, value):
        raise conflict(what)


def conflict(what: str) -> ValueError:
    return ValueError(f"{what} occurs twice with different values")


def equal(a: Any, b: Any) -> bool:
    """For arrays, and tuples and dicts of them. NaN equals NaN."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(equal(a[key], b[key]) for key in a)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(equal, a, b))
    return np.array_equal(a, b, equal_nan=True) if isinstance(a, np.ndarray) else a == b
