"""Scoring one saved run, and comparing two."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trajmetrics.comparison.bootstrap import Bootstrap, Difference
from trajmetrics.comparison.runs import Run
from trajmetrics.metrics.base import TrajectoryMetric
from trajmetrics.readers.errors import FileError, listed, naming
from trajmetrics.scoring.outputs import Outputs
from trajmetrics.scoring.parallel import is_first_rank
from trajmetrics.scoring.per_sample import by_input_row
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.runs import SavedRun


class Result(NamedTuple):
    metric: TrajectoryMetric
    values: dict[str, float]
    scored: int
    skipped: int  # padded, or never observed


class Comparison(NamedTuple):
    metric: TrajectoryMetric
    differences: dict[str, Difference]
    rows: int
    by_scene: bool


def score(
    paths: Sequence[Any], request: Request, per_sample: Any = None, plot: Any = None, navsim_csv: Any = None
) -> Result:
    run = SavedRun(paths, request)
    if navsim_csv is not None and run.format.module != "navsim":
        raise ValueError(f"--navsim-csv is for a NAVSIM submission, and {run.files[0]} is {run.format.name}.")
    outputs = Outputs(per_sample, plot, navsim_csv, run.files, request.truth)
    scored = total = 0
    for measured in run.open():
        batch, blocks = measured.batch, measured.blocks
        with naming(batch.path):
            run.metric.accumulate(blocks, batch.inputs.get("subset"))
            outputs.add(batch, blocks)
        scored += int(by_input_row(blocks[-1])[1].any(1).sum())
        total += blocks[-1].input_shape.numel() if batch.present is None else int(batch.present.sum())
    if not scored:
        hint = "; is the mask inverted, or do the times not match?" if total else ""
        hint += "".join(f". Left out {what}: {listed(names, 3)}" for what, names in run.ledger.left_out.items())
        raise FileError(f"{run.files[0]}: there is no sample to score ({total} skipped){hint}")
    values = {key: value.item() for key, value in run.metric.compute().items() if not key.startswith(run.omitted)}
    if is_first_rank(request):
        outputs.write(run.metric, values, run.omitted)
        outputs.write_navsim_csv(values, run.ledger)
    return Result(run.metric, values, scored, total - scored)


def compare(paths: Sequence[Any], request: Request, bootstrap: Bootstrap) -> Comparison:
    if len(paths) != 2:
        raise ValueError(f"compare takes two runs, each a file or a folder of shards; got {len(paths)}.")
    saved = [SavedRun([path], request) for path in paths]
    with naming(" and ".join(map(str, paths))):
        if saved[0].benchmark is not saved[1].benchmark:
            raise ValueError(f"{saved[0].format.name} and {saved[1].format.name} need the same --benchmark")
        a, b = map(_collected, saved)
        if a.metric.settings != b.metric.settings:
            raise ValueError("the runs have different time steps")
        omitted = saved[0].omitted + saved[1].omitted
        differences = bootstrap(a, b, request.allow_missing)
        if not differences:
            raise ValueError("there is no sample to score")
    shown = {key: row for key, row in differences.items() if not key.startswith(omitted)}
    return Comparison(a.metric, shown, a.rows, a.has_scenes or b.has_scenes)


def without_nan(values: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {key: value if math.isfinite(value) else None for key, value in values.items()}


def _collected(saved: SavedRun) -> Run:
    batches = saved.open(for_comparison=True)
    run = Run(saved.metric)
    for batch, _, blocks, truths in batches:
        assert truths is not None
        names = None if batch.scenes is None else batch.scenes.astype(str).tolist()
        with naming(batch.path):
            run.record(blocks, batch.inputs.get("subset"), truths, batch.inputs.get("scene_index"), names)
    return run
