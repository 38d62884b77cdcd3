"""What ``metric.plot()`` draws. It is handed its axes, so it imports no matplotlib."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trajmetrics._core.tally.keys import is_statistic, split_horizon

Values = Mapping[str, Any]


def draw(ax: Any, values: Any, name: str) -> None:
    """One result by horizon, or by key if it has no horizons; several by epoch. A bare number is called ``name``."""
    several = isinstance(values, Sequence)
    results = [one if isinstance(one, Mapping) else {name: one} for one in (values if several else [values])]
    keys = [key for key in {key: None for result in results for key in result} if not is_statistic(key)]
    if not keys:
        raise ValueError("There is nothing to plot: the metric has scored no sample.")
    timed = [key for key in keys if split_horizon(key)[1] is not None]
    if several:
        _by_epoch(ax, results, [key for key in keys if key not in timed] or keys)
    elif timed:
        _by_horizon(ax, results[0], timed)
    else:
        _by_key(ax, results[0], keys)
    ax.grid(alpha=0.3)


def literal(text: object) -> str:
    """Text that matplotlib does not read as mathematics."""
    return str(text).replace("$", r"\$")


def _by_horizon(ax: Any, values: Values, keys: Sequence[str]) -> None:
    curves: dict[str, dict[float, str]] = {}
    for key in keys:
        name, seconds = split_horizon(key)
        curves.setdefault(name, {})[float(str(seconds))] = key
    for name, curve in curves.items():
        times = sorted(curve)
        _line(ax, times, [(values, curve[time]) for time in times], name)
    ax.set(xlabel="horizon (s)", ylabel=_quantity(keys))
    ax.set_xlim(left=0, auto=None)
    _legend(ax)


def _by_epoch(ax: Any, results: Sequence[Values], keys: Sequence[str]) -> None:
    for key in keys:
        _line(ax, range(len(results)), [(result, key) for result in results], key)
    ax.set(xlabel="epoch", ylabel=_quantity(keys))
    ax.locator_params(axis="x", integer=True)
    _legend(ax)


def _by_key(ax: Any, values: Values, keys: Sequence[str]) -> None:
    means, errors = _means_and_errors([(values, key) for key in keys])
    ax.errorbar(means, list(map(literal, keys)), xerr=errors, fmt="o", capsize=3)
    ax.set_xlabel(_quantity(keys))
    ax.yaxis.set_inverted(True)


def _line(ax: Any, x: Sequence[float], points: Sequence[tuple[Values, str]], label: str) -> None:
    means, errors = _means_and_errors(points)
    style = ("-", "--", ":", "-.")[len(ax.containers) // 10 % 4]  # the colours repeat after ten
    ax.errorbar(x, means, yerr=errors, marker="o", capsize=3, label=literal(label), linestyle=style)


def _legend(ax: Any) -> None:
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "xx-small"}
    ax.legend(**(beside if len(ax.containers) > 8 else {"fontsize": "small"}))


def _means_and_errors(points: Sequence[tuple[Values, str]]) -> tuple[list[float], list[float] | None]:
    means, errors = ([float(values.get(key + end, math.nan)) for values, key in points] for end in ("", "_sem"))
    return means, None if all(map(math.isnan, errors)) else errors


def _quantity(keys: Sequence[str]) -> str:
    return "error (m)" if all("ade" in key.lower() or "fde" in key.lower() for key in keys) else "value"
