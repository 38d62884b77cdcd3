"""MTR's result.pkl, by the leaderboard's rules: against Scenario shards, or against the truth that it carries."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from trajmetrics.readers.mtr import Agent, read_results
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.waymo_batches import Groups, Scene, batches
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source, in_chunks

_UNREPORTED_TYPES = (0, 4)  # which MTR does not predict


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    scenarios = read_results(*files)
    if request.truth is not None:
        from trajmetrics.scoring.formats.waymo import against_shards  # needs an extra

        predictions = {name: _groups(agents) for name, agents in scenarios.items()}
        return against_shards(predictions, request.truth, _UNREPORTED_TYPES)
    warnings.warn("The overlap rate is left out: it needs all tracks, so give the shards as --truth.", stacklevel=1)
    return Source(in_chunks(sorted(scenarios.items()), 512), _read, omitted=("overlap_rate",))


def _read(scenarios: Sequence[tuple[str, Mapping[int, Agent]]], ledger: Ledger) -> Iterator[Batch]:
    return batches(ledger.path, [_scene(name, agents) for name, agents in scenarios])


def _scene(name: str, agents: Mapping[int, Agent]) -> Scene:
    _, types, tracks, valid = zip(*agents.values())
    positions = {object_id: position for position, object_id in enumerate(agents)}
    return Scene(name, np.stack(tracks), np.stack(valid), np.array(types), positions, _groups(agents))


def _groups(agents: Mapping[int, Agent]) -> Groups:
    return {(object_id,): agent.modes for object_id, agent in agents.items()}
