"""Reading an Argoverse 2 submission, and the scenarios that it predicts."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from trajmetrics import TrajectoryMetric
from trajmetrics.cli.shards import Shard, naming
from trajmetrics.leaderboards import Argoverse, ArgoverseMultiWorld

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('parquet needs pyarrow. In a clone of trajmetrics: pip install ".[av2]"') from error

HISTORY_STEPS, FUTURE_STEPS = 50, 60
SCORED, FOCAL = 2, 3  # values of object_category
SCENARIOS_AT_ONCE = 256
UNSCORED = "tracks that this benchmark does not score"
TRAJECTORY = ("predicted_trajectory_x", "predicted_trajectory_y")


class Predictions(NamedTuple):
    """One file of a submission."""

    path: Path
    x: np.ndarray  # [rows, 60]
    y: np.ndarray
    probability: np.ndarray  # [rows]
    rows: dict[str, dict[str, list[int]]]  # by scenario and track, the likeliest first


class Track(NamedTuple):
    scenario_id: str
    track_id: str
    future: np.ndarray  # [60, 2], NaN where not seen
    source: Predictions
    rows: list[int]


def read_submission(
    files: Sequence[Path], folder: Path, metric: TrajectoryMetric, allow_missing: bool
) -> Iterator[Shard]:
    """The focal tracks, or for the multi-world benchmark all scored tracks, in the order of their ids."""
    if not isinstance(metric, (Argoverse, ArgoverseMultiWorld)) or metric.columns.subsets:
        raise ValueError(f"{files[0]}: a submission is scored as argoverse or argoverse-multiworld, without subsets")
    scenarios, sources = scenario_files(folder), _sources(files)
    least_category = FOCAL if isinstance(metric, Argoverse) else SCORED
    left_out = {
        f"predicted scenarios that are not in {folder}": list(sources.keys() - scenarios.keys()),
        f"scenarios of {folder} without a prediction": list(scenarios.keys() - sources.keys()),
    }

    def refuse_missing() -> None:
        missing = [
            f"{problem}: {_listed(names)}." for problem, names in left_out.items() if names and problem != UNSCORED
        ]
        if missing and not allow_missing:
            raise ValueError(f"{files[0]}: {' Also '.join(missing)} --allow-missing scores the rest.")

    refuse_missing()
    shared = sorted(scenarios.keys() & sources.keys())
    with ThreadPoolExecutor() as pool, tqdm(total=len(shared), unit="scenario", leave=False, disable=None) as bar:
        for start in range(0, len(shared), SCENARIOS_AT_ONCE):
            ids, tracks = shared[start : start + SCENARIOS_AT_ONCE], []
            logs = pool.map(lambda name: _read_scenario(scenarios[name], least_category), ids)
            for name, (futures, logged) in zip(ids, logs):
                predicted = sources[name].rows[name]
                for problem, found in {
                    "scored tracks without a prediction": futures.keys() - predicted.keys(),
                    "predicted tracks that are not in their scenario": predicted.keys() - logged,
                    UNSCORED: (predicted.keys() & logged) - futures.keys(),
                }.items():
                    left_out.setdefault(problem, []).extend(f"{track} in {name}" for track in found)
                here = [Track(name, t, futures[t], sources[name], predicted[t]) for t in futures if t in predicted]
                _check_worlds(here)
                tracks += here
            refuse_missing()
            for _, alike in groupby(tracks, lambda track: (track.source.path, len(track.rows))):
                yield _shard(list(alike), metric.device)
            bar.update(len(ids))
    for problem, names in left_out.items():
        if names:
            warnings.warn(f"Left out, {problem}: {_listed(names)}.", stacklevel=1)


def scenario_files(folder: Path) -> dict[str, Path]:
    files = [*folder.glob("scenario_*.parquet"), *folder.glob("*/scenario_*.parquet")]
    if not files:
        raise ValueError(f"{folder}: no scenario_<id>.parquet in this folder or one level below it")
    return {file.stem.removeprefix("scenario_"): file for file in files}


def _sources(files: Sequence[Path]) -> dict[str, Predictions]:
    sources: dict[str, Predictions] = {}
    for file in files:
        with naming(file):
            predictions = _read_predictions(file)
            if repeated := sources.keys() & predictions.rows.keys():
                raise ValueError(f"scenarios that another file predicts too: {_listed(repeated)}")
        sources |= dict.fromkeys(predictions.rows, predictions)
    return sources


def _read_predictions(file: Path) -> Predictions:
    table = _read_columns(file, ("scenario_id", "track_id", "probability", *TRAJECTORY))
    scenarios, tracks = (table[name].cast(pa.string()).to_pylist() for name in ("scenario_id", "track_id"))
    paths = []
    for name in TRAJECTORY:
        column = table[name].cast(pa.large_list(pa.float64())).combine_chunks()
        lengths = np.diff(column.offsets)
        for row in np.flatnonzero(lengths != FUTURE_STEPS)[:1]:
            raise ValueError(f"{name} of {tracks[row]} in {scenarios[row]} has {lengths[row]} steps, not 60")
        paths.append(column.flatten().to_numpy(zero_copy_only=False).reshape(-1, FUTURE_STEPS))
    probability = table["probability"].cast(pa.float64()).to_numpy()
    rows: dict[str, dict[str, list[int]]] = {}
    for row in np.argsort(-probability, kind="stable").tolist():  # as in av2, this lines up the tracks' worlds
        rows.setdefault(scenarios[row], {}).setdefault(tracks[row], []).append(row)
    return Predictions(file, paths[0], paths[1], probability, rows)


def _read_scenario(file: Path, least_category: int) -> tuple[dict[str, np.ndarray], set[str]]:
    """The future of each track to score, and the ids of all tracks."""
    with naming(file):
        table = _read_columns(file, ("track_id", "object_category", "timestep", "position_x", "position_y"))
        track_ids = table["track_id"].cast(pa.string())
        category, step, x, y = (column.to_numpy() for column in table.columns[1:])
        rows = np.flatnonzero((category >= least_category) & (step >= HISTORY_STEPS))
        if not len(rows):
            raise ValueError("no scored track has a future; the test split cannot be scored")
        names, track = np.unique(track_ids.take(rows).to_pylist(), return_inverse=True)
        futures = np.full((len(names), FUTURE_STEPS, 2), np.nan)
        futures[track, step[rows] - HISTORY_STEPS] = np.stack([x[rows], y[rows]], -1)
        return dict(zip(names.tolist(), futures)), set(track_ids.unique().to_pylist())


def _read_columns(file: Path, names: Sequence[str]) -> Any:
    with pq.ParquetFile(file) as parquet:
        found = parquet.schema_arrow.names
        if missing := [name for name in names if name not in found]:
            raise ValueError(f"no column named {', '.join(missing)}; found: {', '.join(found) or 'none'}")
        table = parquet.read(list(names), use_threads=False).select(list(names))
    if blank := [name for name in names if name.endswith("_id") and table[name].null_count]:
        raise ValueError(f"the column {blank[0]} has empty cells")
    return table


def _check_worlds(tracks: Sequence[Track]) -> None:
    for track in tracks:
        own, first = (one.source.probability[one.rows] for one in (track, tracks[0]))
        if not np.array_equal(own, first, equal_nan=True):
            raise ValueError(
                f"{track.source.path}: tracks {tracks[0].track_id} and {track.track_id} in {track.scenario_id} have "
                "different probabilities, but a multi-world submission has one for each world"
            )


def _shard(tracks: Sequence[Track], device: torch.device) -> Shard:
    source, rows = tracks[0].source, np.array([track.rows for track in tracks])
    ids = {name: np.array([getattr(track, name) for track in tracks]) for name in ("scenario_id", "track_id")}
    truth, probs = np.stack([track.future for track in tracks]), source.probability[rows]
    if not np.allclose(probs.sum(1), 1):
        warnings.warn(f"{source.path} has probabilities that do not sum to 1, which av2 refuses.", stacklevel=1)
    inputs = {
        "pred_xyz": np.stack([source.x[rows], source.y[rows]], -1),
        "gt_xyz": truth,
        "valid_mask": ~np.isnan(truth).any(-1),
        "probs": probs,
        "scene_index": np.unique(ids["scenario_id"], return_inverse=True)[1],
    }
    return Shard(source.path, {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}, ids)


def _listed(names: Collection[str], most: int = 10) -> str:
    return ", ".join(sorted(names)[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
