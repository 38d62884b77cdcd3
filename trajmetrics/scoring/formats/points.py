"""A table of predicted points against a table of true ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trajmetrics.readers.errors import naming
from trajmetrics.readers.eth_ucy import is_recording
from trajmetrics.readers.folders import files_at
from trajmetrics.readers.points import TIMES, Points, joined_ids, positions_among, read_points
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.paths import Paths, sample_name, sample_names, sorted_paths, sorted_rows
from trajmetrics.scoring.repeats import SCENE_ID
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source

_POINTS_AT_ONCE = 2**18


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    predicted = read_points(*files, rename=request.rename)
    truth_files = files_at(request.truth, r".*\.(csv|tsv|txt|parquet)", "table")
    recorded = read_points(*truth_files, rename=request.rename)
    own_time, true_time = _time_columns(predicted, recorded)
    with naming(request.truth):
        truth = _Truth(recorded, true_time, predicted)
    with naming(files[0]):
        paths = sorted_paths(predicted, own_time)
        for steps in np.unique(paths.steps):
            benchmark.check_steps(int(steps))
        if int(paths.steps.max()) * len(paths.starts) > 20 * len(predicted.sample) + 10**7:
            raise ValueError(
                f"the path of {sample_name(predicted, paths.steps.argmax())} is far longer than the others"
            )

        ledger.unmatched(
            "predicted samples that the truth lacks", sample_names(predicted, np.flatnonzero(truth.track < 0))
        )
        if predicted.ids.column_names == recorded.ids.column_names:
            # A recording is no list of samples: many of its tracks are too short to predict.
            note = ledger.ignore if is_recording(truth_files[0]) else ledger.unmatched
            note("samples of the truth without a prediction", sample_names(recorded, truth.unpredicted()))
        scenes = next(filter(SCENE_ID.fullmatch, predicted.ids.column_names), None)
        parts = _parts(predicted, paths, np.flatnonzero(truth.track >= 0), scenes if benchmark.whole_scenes else None)
    defaults = _time_step(paths) if own_time == "t" and "time_step" in benchmark.options else {}
    return Source(parts, partial(_read, predicted._replace(columns={}), paths, truth, scenes), defaults=defaults)


class _Truth:
    """The true points, by track and time. A track is what the ids that both tables have name."""

    def __init__(self, recorded: Points, time_name: str, predicted: Points) -> None:
        own, other = recorded.ids.column_names, predicted.ids.column_names
        if not (shared := [name for name in own if name in other]):
            raise ValueError(
                f"it shares no id column with the predictions, which have {', '.join(other)}; "
                f"--rename {other[0]}={own[0]} would match one"
            )
        names = joined_ids(recorded.ids.select(shared))
        self.track = positions_among(joined_ids(predicted.ids.select(shared)), names)  # [predicted samples]
        self._true_track = positions_among(names, names)
        track, times, x, y = self._true_track[recorded.sample], *(recorded.columns[n] for n in (time_name, "x", "y"))
        if "valid_mask" in recorded.columns:
            x, y = (np.where(recorded.columns["valid_mask"], values, np.nan) for values in (x, y))
        rows = sorted_rows(recorded, [track, times], [x, y])
        self._times = np.unique(times)
        self._keys = track[rows] * len(self._times) + np.searchsorted(self._times, times[rows])
        self._x, self._y = x[rows], y[rows]

    def unpredicted(self) -> np.ndarray:
        is_predicted = np.zeros(len(self._true_track), bool)
        is_predicted[self.track[self.track >= 0]] = True
        return np.flatnonzero(~is_predicted[self._true_track])

    def at(self, samples: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points `[samples, T, 2]` at `times` `[samples, T]`, and whether they were observed."""
        ranks = np.searchsorted(self._times, times).clip(max=len(self._times) - 1)
        keys = self.track[samples, None] * len(self._times) + ranks
        low, high = np.searchsorted(self._keys, [keys.min(), keys.max()]).clip(max=len(self._keys) - 1)
        rows = low + np.searchsorted(self._keys[low:high], keys)  # a batch's tracks are usually near each other
        x, y = self._x[rows].astype(float), self._y[rows]
        return np.stack([x, y], -1), (self._times[ranks] == times) & (self._keys[rows] == keys) & ~np.isnan(x + y)

    def goes_on(self, samples: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether each sample's track has a point right after its time."""
        track, count = self.track[samples], len(self._times)
        rows = np.searchsorted(self._keys, track * count + np.searchsorted(self._times, times, "right"))
        kept = rows.clip(max=len(self._keys) - 1)
        return (rows == kept) & (self._keys[kept] // count == track) & ~np.isnan(self._x[kept])


def _time_columns(predicted: Points, recorded: Points) -> tuple[str, str]:
    own, other = ([name for name in TIMES if name in points.columns] for points in (predicted, recorded))
    return next(((name, name) for name in own if name in other), (own[0], other[0]))


def _time_step(paths: Paths) -> dict[str, float]:
    """Times with fractions are seconds. Whole ones may be steps or frames."""
    longest = paths.steps.argmax(0, keepdims=True)
    times = paths.take("time", longest, int(paths.steps.max()))[0, 0]
    gaps = np.diff(times)
    if not len(gaps) or not (times % 1).any() or not np.allclose(gaps, gaps[0], rtol=0.05):
        return {}
    return {"time_step": float(f"{gaps.mean():.3g}")}


def _parts(points: Points, paths: Paths, samples: np.ndarray, scenes: str | None) -> list[np.ndarray]:
    """The samples of each batch. They have equal K, and a scene is never cut."""
    scene = np.arange(len(paths.modes))
    if scenes is not None:
        names = joined_ids(points.ids.select([scenes]))
        scene = positions_among(names, names)
        for sample in np.flatnonzero(paths.modes != paths.modes[scene])[:1]:
            raise ValueError(f"{sample_name(points, sample)} has another number of modes than the rest of its scene")
    samples = samples[np.lexsort([scene[samples], paths.modes[samples]])]
    modes = paths.modes[samples]
    firsts = np.flatnonzero(np.diff(scene[samples], prepend=-1))
    piece = (np.cumsum(modes) * paths.steps.max() // _POINTS_AT_ONCE)[firsts]
    cuts = firsts[1:][(np.diff(piece) != 0) | (np.diff(modes[firsts]) != 0)]
    return np.split(samples, cuts) if len(samples) else []


def _read(
    points: Points, paths: Paths, truth: _Truth, scene_name: str | None, samples: np.ndarray, ledger: Ledger
) -> Iterator[Batch]:
    steps = int(paths.steps.max())
    times = paths.take("time", samples, steps)
    is_predicted = np.arange(steps) < paths.steps[samples, None]
    with naming(ledger.path):
        _refuse(points, samples, times != times[:, :1], "has modes whose times differ")
        if (is_short := ~is_predicted[:, -1]).any():
            gaps = np.diff(times[:, 0]).astype(float)
            is_uneven = gaps > 1.5 * np.where(is_predicted[:, 1:], gaps, np.inf).min(1, keepdims=True)
            _refuse(points, samples, is_uneven.any(1) & is_short, "lacks a point in the middle of its path")
            stops_early = is_short & truth.goes_on(samples, times[:, 0, -1])
            _refuse(points, samples, stops_early, f"has fewer points than the {steps} of others, but its truth goes on")
        gt, observed = truth.at(samples, times[:, 0])
        pred = np.empty((*times.shape, 2))
        pred[..., 0], pred[..., 1] = paths.take("x", samples, steps), paths.take("y", samples, steps)
        inputs: dict[str, Any] = {"pred_xyz": pred, "gt_xyz": gt, "valid_mask": observed & is_predicted}
        if "prob" in paths.columns:
            probs = paths.take("prob", samples, steps)
            if (changes := probs != probs[..., :1]).any():  # an empty cell repeats the first
                _refuse(points, samples, changes & ~np.isnan(probs), "has a mode whose prob changes along its path")
            inputs["probs"] = probs[..., 0].astype(float)
    own = points.ids.take(samples)
    ids = {name: own[name].to_numpy() for name in own.column_names}
    names = joined_ids(own if scene_name is None else own.select([scene_name]))
    if scene_name is not None:
        inputs["scene_index"] = positions_among(names, names)
    yield Batch(ledger.path, inputs, ids, names.to_numpy(zero_copy_only=False))


def _refuse(points: Points, samples: np.ndarray, faults: np.ndarray, problem: str) -> None:
    if faults.any():
        raise ValueError(f"{sample_name(points, samples[np.argwhere(faults)[0, 0]])} {problem}")
