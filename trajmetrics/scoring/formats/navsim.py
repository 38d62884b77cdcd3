"""A NAVSIM submission against a folder of caches or a pack, by the rules of their version."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from trajmetrics.leaderboards.navsim import MetricCaches
from trajmetrics.readers.errors import FileError
from trajmetrics.readers.navsim_submission import read_submission
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.navsim.bulk import describe_failures, read_scenes, version_of
from trajmetrics.scoring.navsim.result_table import FAILED, NO_PLAN
from trajmetrics.scoring.navsim.submission import TIME_STEP, in_parts, matched
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    if request.time_step is not None:
        raise FileError(f"{files[0]}: a NAVSIM submission states the time step of each plan, and takes no --time-step")
    plans, caches = read_submission(*files), MetricCaches(request.truth)
    ledger.unmatched(NO_PLAN, [token for token in caches.tokens if token not in plans])
    ledger.unmatched(
        f"plans whose scenes are not in {request.truth}", [token for token in plans if token not in caches]
    )
    ledger.check()
    version = version_of(caches)
    parts = in_parts(caches, version, [token for token in caches.tokens if token in plans])
    rules = "navsim" if version == 1 else "navsim-v2"
    return Source(parts, partial(_read, caches, version, plans), defaults={"time_step": TIME_STEP}, benchmark=rules)


def _read(
    caches: MetricCaches, version: int, plans: Mapping[str, np.ndarray], part: Sequence[str], ledger: Ledger
) -> Iterator[Batch]:
    scenes, failed = read_scenes(caches, version, part)
    if failed and not ledger.allow_missing:
        raise FileError(f"{caches.path}: {describe_failures(failed)} --allow-missing scores the rest.")
    ledger.unmatched(FAILED, failed)
    for tokens, inputs in matched(scenes, plans):
        truths = np.array([zlib.crc32(scenes[token].arrays["initial_state"].tobytes()) for token in tokens])
        yield Batch(ledger.path, inputs, {"token": np.array(tokens)}, scenes=np.array(tokens), truths=truths)
