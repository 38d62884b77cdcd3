"""An Argoverse 1 submission against its folder of sequences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from trajmetrics.readers import argoverse1
from trajmetrics.readers.modes import Modes
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.agents import AGENTS_AT_ONCE, Agent, batches
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source, in_chunks


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    sequences, predictions = argoverse1.find_sequences(request.truth), argoverse1.read_submission(*files)
    ledger.unmatched(f"predicted sequences that are not in {request.truth}", predictions.keys() - sequences.keys())
    ledger.unmatched(f"sequences of {request.truth} without a prediction", sequences.keys() - predictions.keys())
    shared = [(name, predictions[name], sequences[name]) for name in sequences if name in predictions]
    has_probs = all(modes.probs is not None for modes in predictions.values())
    return Source(in_chunks(shared, AGENTS_AT_ONCE), _read, omitted=() if has_probs else ("brier_",))


def _read(sequences: Sequence[tuple[str, Modes, Path]], ledger: Ledger) -> Iterator[Batch]:
    agents = (
        Agent(name, {"sequence_id": name}, modes, argoverse1.read_future(file)) for name, modes, file in sequences
    )
    return batches(ledger.path, agents)
