"""A nuScenes submission against the dataset's tables."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trajmetrics.readers import nuscenes
from trajmetrics.readers.errors import FileError
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.agents import AGENTS_AT_ONCE, Agent, batches
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source, in_chunks


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    split = request.split or "val"
    tables, predictions = nuscenes.find_tables(request.truth, split), nuscenes.read_submission(*files)
    scenes = _required(request, split, predictions)
    ledger.unmatched(f"entries of the split {split} without a prediction", scenes.keys() - predictions.keys())
    ledger.unmatched(f"predicted entries that are not in the split {split}", predictions.keys() - scenes.keys())
    ledger.check()

    shared = scenes.keys() & predictions.keys()
    futures = nuscenes.read_futures(tables, shared)
    whole = {token for token, future in futures.items() if len(future) == nuscenes.STEPS}
    ledger.unmatched(f"entries that have no annotation in {tables}", shared - futures.keys())
    ledger.unmatched(f"entries whose future has fewer than {nuscenes.STEPS} steps", futures.keys() - whole)
    agents = [
        Agent(scenes[token], dict(zip(("instance", "sample"), token.split("_", 1))), predictions[token], futures[token])
        for token in sorted(whole)
    ]
    return Source(in_chunks(agents, 4 * AGENTS_AT_ONCE), _read)


def _required(request: Request, split: str, predicted: Iterable[str]) -> dict[str, str]:
    """The scene of each entry to score."""
    path = request.truth / nuscenes.SPLIT_FILE
    if path.exists():
        return nuscenes.read_split(request.truth, split)
    problem = f"{path}: this list of the required entries is missing; it comes with the map expansion."
    if not request.allow_missing:
        raise FileError(f"{problem} --allow-missing scores the entries as they are.")
    warnings.warn(f"{problem} The entries are scored as they are.", stacklevel=1)
    return {token: token.partition("_")[0] for token in predicted}


def _read(agents: Sequence[Agent], ledger: Ledger) -> Iterator[Batch]:
    return batches(ledger.path, agents)
