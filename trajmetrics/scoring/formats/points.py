"""A table of predicted points against a table of true ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trajmetrics.readers.errors import FileError, naming
from trajmetrics.readers.eth_ucy import is_recording
from trajmetrics.readers.folders import files_at
from trajmetrics.readers.points import TIMES, Points, joined_ids, positions_among, read_points
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.paths import Paths, sample_name, sample_names, sorted_paths
from trajmetrics.scoring.formats.true_points import TruePoints
from trajmetrics.scoring.repeats import SCENE_ID
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source

_POINTS_AT_ONCE = 2**18
_ID_OF_A_TIME = re.compile(r"(frame|step|time|timestep|timestamp|point|waypoint|row)_id")


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    predicted = read_points(*files, rename=request.rename)
    recorded, is_a_recording = _read_truth(request)
    with naming(request.truth):
        own_time, true_time = _time_columns(predicted, recorded)
        truth = TruePoints(recorded, true_time, predicted)
    with naming(files[0]):
        paths = sorted_paths(predicted, own_time)
        _check_lengths(predicted, paths, benchmark)
        ledger.unmatched(
            "predicted samples that the truth lacks", sample_names(predicted, np.flatnonzero(truth.track < 0))
        )
        # A recording is no list of samples, nor is a table that the predictions cut into windows by further ids.
        has_windows = not set(predicted.ids.column_names) <= set(recorded.ids.column_names)
        if not (is_a_recording and has_windows):
            note = ledger.ignore if is_a_recording or has_windows else ledger.unmatched
            note("samples of the truth without a prediction", sample_names(recorded, truth.unpredicted()))
        scenes = next(filter(SCENE_ID.fullmatch, predicted.ids.column_names), None)
        parts = _parts(predicted, paths, np.flatnonzero(truth.track >= 0), scenes if benchmark.whole_scenes else None)
    defaults = _time_step(paths) if own_time == "t" and "time_step" in benchmark.options else {}
    return Source(parts, partial(_read, predicted._replace(columns={}), paths, truth, scenes), defaults=defaults)


def _read_truth(request: Request) -> tuple[Points, bool]:
    """The true points, and whether they are a recording of ETH/UCY."""
    files = files_at(request.truth, r".*\.(csv|tsv|txt|parquet)", "table")
    recordings = list(filter(is_recording, files))
    if len(recordings) > 1:
        raise FileError(
            f"{request.truth}: the recordings {recordings[0].name} and {recordings[1].name} each number their own "
            "tracks and frames, so score against one at a time"
        )
    return read_points(*files, rename=request.rename), bool(recordings)


def _check_lengths(points: Points, paths: Paths, benchmark: Benchmark) -> None:
    longest = int(paths.steps.max())
    if longest == 1 and (name := next(filter(_ID_OF_A_TIME.fullmatch, points.ids.column_names), None)):
        raise ValueError(f"the id column {name} makes each point a sample of its own; --rename {name}= leaves it out")
    for steps in np.flatnonzero(np.bincount(paths.steps)):
        benchmark.check_steps(int(steps))
    if longest * len(paths.starts) > 20 * len(points.sample) + 10**7:
        raise ValueError(f"the path of {sample_name(points, paths.steps.argmax())} is far longer than the others")


def _time_columns(predicted: Points, recorded: Points) -> tuple[str, str]:
    own, other = ([name for name in TIMES if name in points.columns] for points in (predicted, recorded))
    if shared := [name for name in own if name in other]:
        return shared[0], shared[0]
    # Step 2 would match 2.0 s, and the other points would pass as unobserved.
    if (predicted.columns[own[0]] % 1).any() != (recorded.columns[other[0]] % 1).any():
        raise ValueError(
            f"its time is {other[0]} and that of the predictions is {own[0]}, and only one has fractions. "
            f"Give both one unit; if they have it, use --rename {own[0]}={other[0]}"
        )
    return own[0], other[0]


def _time_step(paths: Paths) -> dict[str, Any]:
    """Times with fractions are seconds. Whole ones may be steps or frames."""
    longest = paths.steps.argmax(0, keepdims=True)
    times = paths.take("time", longest, int(paths.steps.max()))[0, 0]
    gaps = np.diff(times)
    if not len(gaps) or not (times % 1).any():
        return {}
    if not np.allclose(gaps, gaps[0], rtol=0.05):
        return {"horizons": ()}  # no time step would label them truly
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
    points: Points, paths: Paths, truth: TruePoints, scene_name: str | None, samples: np.ndarray, ledger: Ledger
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
        if "valid_mask" in paths.columns:
            flags = paths.take("valid_mask", samples, steps)
            _refuse(points, samples, flags != flags[:, :1], "has modes whose valid_mask differs")
            observed &= flags[:, 0]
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
