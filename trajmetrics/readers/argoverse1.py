"""Argoverse 1's HDF5 submissions and CSV sequences."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra
from trajmetrics.readers.folders import files_by_id
from trajmetrics.readers.modes import Modes
from trajmetrics.readers.repeats import add_once, equal

with needs_extra("argoverse"):
    import h5py
    import pyarrow.compute as pc

from trajmetrics.readers.tabular import read_table

HISTORY_STEPS, FUTURE_STEPS = 20, 30
DATASET = "argoverse_forecasting"
#: Twenty times the test split with six modes.
MAX_POINTS = 300_000_000


def read_submission(*paths: str | Path) -> dict[str, Modes]:
    """Paths `[K, 30, 2]` and their probabilities, if the file has any, by sequence id."""
    found: dict[str, Modes] = {}
    for path in paths:
        with naming(path):
            points = _read_points(path)
            starts = np.flatnonzero(np.diff(points[:, 0], prepend=np.nan))
            for start, rows in zip(starts, np.split(points, starts[1:])):
                if not rows[0, 0].is_integer():
                    raise ValueError(f"row {start + 1} has the sequence id {rows[0, 0]}")
                name = str(int(rows[0, 0]))
                add_once(found, name, _modes(rows, name), f"sequence {name}")
            if len({modes.probs is None for modes in found.values()}) > 1:
                raise ValueError("only some of the files have probabilities")
    return found


def find_sequences(folder: str | Path) -> dict[str, Path]:
    """The file of each sequence id, at any depth of the folder."""
    return files_by_id(Path(folder), r"(\d+)\.csv", "<id>.csv of Argoverse 1")


def read_future(path: str | Path) -> np.ndarray:
    """The last 3 s of a sequence's agent, `[30, 2]`."""
    with naming(path):
        table = read_table(Path(path), ("object_type", "x", "y"), "object_type".__eq__, lambda _: False, False)
        is_agent = pc.equal(table.columns["object_type"], "AGENT").fill_null(False).to_numpy()
        path_xy = np.stack([table.numbers(name)[is_agent] for name in "xy"], -1).astype(float)
        if len(path_xy) != HISTORY_STEPS + FUTURE_STEPS:
            raise ValueError(f"{len(path_xy)} rows are of the AGENT, not 50; the test split (20) cannot be scored")
        return path_xy[HISTORY_STEPS:]


def _read_points(path: str | Path) -> np.ndarray:
    with open(path, "rb") as stream, h5py.File(stream) as file:
        if not isinstance(file.get(DATASET, getlink=True), h5py.HardLink):
            raise ValueError(f"no dataset named {DATASET}; found: {', '.join(file) or 'none'}")
        dataset = file[DATASET]
        if dataset.external or dataset.is_virtual:
            raise ValueError(f"{DATASET} points to other files, which are not read")
        if dataset.ndim != 2 or dataset.shape[1] not in (3, 4) or not len(dataset):
            raise ValueError(f"{DATASET} is {dataset.shape}, not rows of id, x, y and optionally a probability")
        if len(dataset) > MAX_POINTS:
            raise ValueError(f"it unpacks to more than the limit of {MAX_POINTS:,} points")
        return np.asarray(dataset[()], float)


def _modes(rows: np.ndarray, name: str) -> Modes:
    if len(rows) % FUTURE_STEPS:
        raise ValueError(f"sequence {name} has {len(rows)} adjacent points, but each mode has {FUTURE_STEPS}")
    modes = _without_copies(rows.reshape(-1, FUTURE_STEPS, rows.shape[1]))
    if rows.shape[1] == 3:
        return Modes(modes[..., 1:], None)
    if (np.ptp(modes[..., 3], axis=1) > 0).any():
        raise ValueError(f"the probability changes within a mode of sequence {name}; each mode has 30 points")
    return Modes(modes[..., 1:3], modes[:, 0, 3])


def _without_copies(modes: np.ndarray) -> np.ndarray:
    """A sequence written twice in a row looks like more modes. But a model may also predict equal modes."""
    for count in np.flatnonzero(modes[1:, -1, 1] == modes[0, -1, 1]) + 1:
        if len(modes) % count == 0 and equal(modes[count:], modes[:-count]):
            is_whole = modes.shape[2] == 4 and np.isclose(modes[:count, 0, 3].sum(), 1)
            if is_whole or count >= 6:
                return modes[:count]
    return modes
