"""A table's predicted points, sorted into samples of K modes of T steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trajmetrics.readers.points import Points
from trajmetrics.readers.repeats import conflict


class Paths(NamedTuple):
    """P paths of S samples. Each path's points are adjacent rows of `columns`, in the order of time.

    Attributes:
        columns: `x`, `y`, `time` and perhaps `prob` and `valid_mask`.
        starts: `[P]`: each path's first row, by sample and then by mode.
        first_path: `[S]`: where each sample's modes begin in `starts`.
        modes: `[S]`.
        steps: `[S]`.
    """

    columns: dict[str, np.ndarray]
    starts: np.ndarray
    first_path: np.ndarray
    modes: np.ndarray
    steps: np.ndarray

    def take(self, name: str, samples: np.ndarray, steps: int) -> np.ndarray:
        """`[samples, K, steps]` of samples that have equal K. A shorter path repeats its last point."""
        starts = self.starts[self.first_path[samples, None] + np.arange(self.modes[samples[0]])]
        if (self.steps[samples] == steps).all():
            return sliding_window_view(self.columns[name], steps)[starts]
        return self.columns[name][starts[..., None] + np.minimum(np.arange(steps), self.steps[samples, None, None] - 1)]


def sample_names(points: Points, samples: np.ndarray) -> list[str]:
    """Such as `(scene_id a, track_id 7)`."""
    rows = points.ids.take(samples).to_pylist()
    return [f"({', '.join(f'{name} {value}' for name, value in row.items())})" for row in rows]


def sample_name(points: Points, sample: Any) -> str:
    return sample_names(points, np.array([sample]))[0]


def sorted_paths(points: Points, time_name: str) -> Paths:
    columns = {name: column for name, column in points.columns.items() if name in ("x", "y", "prob", "valid_mask")}
    columns["time"] = points.columns[time_name]
    keys = [points.sample, *([points.columns["mode"]] if "mode" in points.columns else [])]
    starts = _path_starts(keys, columns["time"])
    if starts is None:
        rows = sorted_rows(points, [*keys, columns["time"]], [columns[name] for name in columns if name != "time"])
        keys, columns = [key[rows] for key in keys], {name: column[rows] for name, column in columns.items()}
        starts = np.flatnonzero(_changes(keys))
    lengths = np.diff(starts, append=len(keys[0]))
    heads = [key[starts] for key in keys]
    order = slice(None) if _is_rising(heads) else np.lexsort(heads[::-1])
    starts, lengths = starts[order], lengths[order]
    sample = keys[0][starts]
    first_path = np.flatnonzero(_changes([sample]))
    steps = lengths[first_path]
    for path in np.flatnonzero(lengths != steps[sample])[:1]:
        raise ValueError(f"the modes of {sample_name(points, sample[path])} differ in their number of points")
    return Paths(columns, starts, first_path, np.diff(first_path, append=len(starts)), steps)


def sorted_rows(points: Points, keys: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray | slice:
    """An index of the rows in the order of their `keys`, of which the last is the time, and each only once."""
    if _is_rising(keys):
        return slice(None)
    joined, span = np.zeros(len(keys[0]), np.int64), 1
    for key in keys:
        is_dense = key.dtype.kind != "f" and int(key.max()) - int(key.min()) < len(key)
        ranks = np.subtract(key, key.min(), dtype=np.int64) if is_dense else np.searchsorted(np.unique(key), key)
        if span * (size := int(ranks.max()) + 1) >= 2**63:
            joined, span = np.unique(joined, return_inverse=True)[1], len(key)
        joined *= size
        joined += ranks
        span *= size
    rows = np.argsort(joined)
    is_new = _changes([joined[rows]])
    again = np.flatnonzero(~is_new)
    for column in values:
        own, earlier = column[rows[again]], column[rows[again - 1]]
        for row in rows[again][(own != earlier) & ((own == own) | (earlier == earlier))][:1]:
            point = f"the point of {sample_name(points, points.sample[row])} at time {keys[-1][row]}"
            raise ValueError(f"{conflict(point)}; is a column missing, for the mode or for another id?")
    return rows[is_new]


def _path_starts(keys: list[np.ndarray], times: np.ndarray) -> np.ndarray | None:
    """Most tables are written path by path, and need no sorting. None for the others."""
    changes = _changes(keys)
    if not (changes[1:] | (times[1:] > times[:-1])).all():
        return None
    starts = np.flatnonzero(changes)
    if len(starts) > len(times) // 2:
        return None
    heads = [key[starts] for key in keys]
    order = slice(None) if _is_rising(heads) else np.lexsort(heads[::-1])
    return starts if _changes([head[order] for head in heads]).all() else None


def _is_rising(keys: list[np.ndarray]) -> bool:
    """Whether the rows are in the order of their keys, and no two are equal."""
    rises = keys[-1][1:] > keys[-1][:-1]
    for key in reversed(keys[:-1]):
        rises = (key[1:] > key[:-1]) | (rises & (key[1:] == key[:-1]))
    return bool(rises.all())


def _changes(keys: list[np.ndarray]) -> np.ndarray:
    """Whether each row differs from the one before it."""
    changes = np.zeros(len(keys[0]), bool)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return changes
