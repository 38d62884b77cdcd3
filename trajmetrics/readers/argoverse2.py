"""Argoverse 2's parquet submissions and scenarios."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra
from trajmetrics.readers.folders import files_by_id
from trajmetrics.readers.modes import Modes
from trajmetrics.readers.repeats import add_once, conflict

with needs_extra("av2"):
    import pyarrow as pa
    import pyarrow.parquet as pq

HISTORY_STEPS, FUTURE_STEPS = 50, 60
SCORED, FOCAL = 2, 3  # values of object_category
_TRAJECTORY = ("predicted_trajectory_x", "predicted_trajectory_y")


class Scenario(NamedTuple):
    """The truth of one scenario.

    Attributes:
        futures: `[60, 2]` for each track to score, NaN where it was not seen.
        track_ids: The ids of all tracks.
    """

    futures: dict[str, np.ndarray]
    track_ids: set[str]


def read_submission(*paths: str | Path) -> dict[str, dict[str, Modes]]:
    """Paths `[K, 60, 2]` and their probabilities, by scenario id and track id.

    The likeliest come first, which lines up the tracks' worlds. Those of equal probability keep the file's order.
    """
    found: dict[str, dict[str, Modes]] = {}
    for path in paths:
        with naming(path):
            for (scenario, track), modes in _read_tracks(path).items():
                what = f"track {track} in {scenario}"
                add_once(found.setdefault(scenario, {}), track, _without_copies(modes, what), what)
    return found


def find_scenarios(folder: str | Path) -> dict[str, Path]:
    """The file of each scenario id, at any depth of the folder."""
    return files_by_id(Path(folder), r"scenario_(.*)\.parquet", "scenario_<id>.parquet")


def read_scenario(path: str | Path, least_category: int = SCORED) -> Scenario:
    """The tracks whose `object_category` is at least `least_category`: 2 for all scored ones, 3 for the focal one."""
    with naming(path):
        table = _read_columns(path, ("track_id", "object_category", "timestep", "position_x", "position_y"))
        track_ids = table["track_id"].cast(pa.string())
        category, step, x, y = (column.to_numpy() for column in table.columns[1:])
        rows = np.flatnonzero((category >= least_category) & (step >= HISTORY_STEPS))
        if not len(rows):
            raise ValueError("no scored track has a future; the test split cannot be scored")
        names, track = np.unique(track_ids.take(rows).to_pylist(), return_inverse=True)
        futures = np.full((len(names), FUTURE_STEPS, 2), np.nan)
        futures[track, step[rows] - HISTORY_STEPS] = np.stack([x[rows], y[rows]], -1)
        return Scenario(dict(zip(names.tolist(), futures)), set(track_ids.unique().to_pylist()))


def _read_tracks(path: str | Path) -> dict[tuple[str, str], Modes]:
    table = _read_columns(path, ("scenario_id", "track_id", "probability", *_TRAJECTORY))
    scenarios, tracks = (table[name].cast(pa.string()).to_pylist() for name in ("scenario_id", "track_id"))
    channels = []
    for name in _TRAJECTORY:
        column = table[name].cast(pa.large_list(pa.float64())).combine_chunks()
        lengths = np.diff(column.offsets)
        for row in np.flatnonzero(lengths != FUTURE_STEPS)[:1]:
            raise ValueError(f"{name} of {tracks[row]} in {scenarios[row]} has {lengths[row]} steps, not 60")
        channels.append(column.flatten().to_numpy(zero_copy_only=False).reshape(-1, FUTURE_STEPS))
    x, y = channels
    probs = table["probability"].cast(pa.float64()).to_numpy()
    rows: dict[tuple[str, str], list[int]] = {}
    for index in np.argsort(-probs, kind="stable").tolist():
        rows.setdefault((scenarios[index], tracks[index]), []).append(index)
    return {key: Modes(np.dstack([x[own], y[own]]), probs[own]) for key, own in rows.items()}


def _without_copies(modes: Modes, what: str) -> Modes:
    """Repeated rows look like more modes, and equal modes like repeated rows. The probabilities' sum tells which."""
    paths, probs = modes
    assert probs is not None
    if _is_near(total := probs.sum(), 1) or not np.isfinite(total):
        return modes
    equal_rows: dict[bytes, list[int]] = {}
    for row, (points, prob) in enumerate(zip(paths, probs)):
        equal_rows.setdefault(points.tobytes() + prob.tobytes(), []).append(row)
    counts, copies = np.array(list(map(len, equal_rows.values()))), round(total)
    kept = [rows[0] for rows in equal_rows.values()]
    if not _is_near(probs[kept].sum(), 1):
        if copies > 1 and _is_near(total, copies) and not (counts % copies).any():
            kept = sorted(row for rows in equal_rows.values() for row in rows[: len(rows) // copies])
        elif len(probs) <= 6 or np.gcd.reduce(counts) == 1:
            is_all_ones = copies == len(probs) > 2  # a stand-in for probabilities, more likely than as many versions
            if copies > 1 and _is_near(total, copies) and len(probs) % copies == 0 and not is_all_ones:
                raise conflict(f"{what}, whose probabilities sum to {copies},")
            return modes
    return Modes(paths[kept], probs[kept])


def _is_near(total: float, whole: int) -> bool:
    return abs(total - whole) < 1e-5 * whole


def _read_columns(path: str | Path, names: Sequence[str]) -> Any:
    with pq.ParquetFile(path) as parquet:
        found = parquet.schema_arrow.names
        if missing := [name for name in names if name not in found]:
            raise ValueError(f"no column named {', '.join(missing)}; found: {', '.join(found) or 'none'}")
        table = parquet.read(list(names), use_threads=False).select(list(names))
    if blank := [name for name in names if name.endswith("_id") and table[name].null_count]:
        raise ValueError(f"the column {blank[0]} has empty cells")
    return table
