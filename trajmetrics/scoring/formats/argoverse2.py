"""An Argoverse 2 submission against its folder of scenarios: the focal tracks, or for multi-world all scored ones."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from trajmetrics.readers import argoverse2
from trajmetrics.readers.errors import FileError
from trajmetrics.readers.modes import Modes
from trajmetrics.readers.repeats import equal
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.agents import AGENTS_AT_ONCE, Agent, batches
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source, in_chunks


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    scenarios, predictions = argoverse2.find_scenarios(request.truth), argoverse2.read_submission(*files)
    ledger.unmatched(f"predicted scenarios that are not in {request.truth}", predictions.keys() - scenarios.keys())
    ledger.unmatched(f"scenarios of {request.truth} without a prediction", scenarios.keys() - predictions.keys())
    shared = [(name, predictions[name], scenarios[name]) for name in sorted(scenarios.keys() & predictions.keys())]
    least_category = argoverse2.SCORED if benchmark.whole_scenes else argoverse2.FOCAL
    return Source(in_chunks(shared, AGENTS_AT_ONCE), partial(_read, least_category))


def _read(
    least_category: int, scenarios: Sequence[tuple[str, Mapping[str, Modes], Path]], ledger: Ledger
) -> Iterator[Batch]:
    with ThreadPoolExecutor() as pool:  # the files are many and small, and often on a network
        logs = list(pool.map(lambda scenario: argoverse2.read_scenario(scenario[2], least_category), scenarios))
    agents = []
    for (name, predicted, _), (futures, logged) in zip(scenarios, logs):
        for note, what, ids in (
            (ledger.unmatched, "scored tracks without a prediction", futures.keys() - predicted.keys()),
            (ledger.unmatched, "predicted tracks that are not in their scenario", predicted.keys() - logged),
            (ledger.ignore, "tracks that this benchmark does not score", (predicted.keys() & logged) - futures.keys()),
        ):
            note(what, [f"{track} in {name}" for track in ids])
        tracks = [track for track in futures if track in predicted]
        for track in tracks[1:]:
            if not equal(predicted[track].probs, predicted[tracks[0]].probs):
                raise FileError(
                    f"{ledger.path}: tracks {tracks[0]} and {track} in {name} have different probabilities, "
                    "but a multi-world submission has one for each world"
                )
        agents += [Agent(name, {"scenario_id": name, "track_id": t}, predicted[t], futures[t]) for t in tracks]
    for batch in batches(ledger.path, agents):
        if not np.allclose(batch.inputs["probs"].sum(1), 1):
            warnings.warn(f"{ledger.path} has probabilities that do not sum to 1, which av2 refuses.", stacklevel=1)
        yield batch
