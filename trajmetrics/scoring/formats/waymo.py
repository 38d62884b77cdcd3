"""A Waymo motion submission against Scenario shards."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from trajmetrics.readers.folders import TFRECORD_SHARD, files_at
from trajmetrics.readers.waymo_scenarios import read_scenarios
from trajmetrics.readers.waymo_submission import Submission
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.waymo_batches import SCENES_AT_ONCE, Groups, Scene, batches
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    return against_shards(Submission(*files), request.truth)


def against_shards(predictions: Mapping[str, Groups], truth: Path, optional_types: Collection[int] = ()) -> Source:
    """Objects of `optional_types` need no prediction."""
    shards = files_at(truth, TFRECORD_SHARD, "TFRecord shard of Waymo's Scenario records")
    return Source(shards, partial(_read_shard, predictions, optional_types), "shard", predicted=list(predictions))


def _read_shard(
    predictions: Mapping[str, Groups], optional_types: Collection[int], shard: Path, ledger: Ledger
) -> Iterator[Batch]:
    scenes = _matched(predictions, optional_types, shard, ledger)
    while chunk := list(islice(scenes, SCENES_AT_ONCE)):
        yield from batches(ledger.path, chunk)


def _matched(
    predictions: Mapping[str, Groups], optional_types: Collection[int], shard: Path, ledger: Ledger
) -> Iterator[Scene]:
    for scenario in read_scenarios(shard, whole_tracks=False):
        name = scenario.id
        required = {int(scenario.track_ids[index]): index for index in scenario.required}
        needed = {object_id for object_id, index in required.items() if scenario.types[index] not in optional_types}
        if name not in predictions:
            ledger.unmatched("scenarios without a prediction", [name] if needed else [])
            continue
        ledger.found.add(name)
        groups = predictions[name]
        predicted = {object_id for group in groups for object_id in group}
        for problem, ids in {
            "required objects without a prediction": needed - predicted,
            "predicted objects that their scenario does not require": predicted - required.keys(),
        }.items():
            ledger.unmatched(problem, [f"{object_id} in {name}" for object_id in ids])
        matched = {group: modes for group, modes in groups.items() if required.keys() >= set(group)}
        yield Scene(name, scenario.tracks, scenario.valid, scenario.types, required, matched)
