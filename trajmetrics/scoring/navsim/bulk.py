"""Going through all scenes of a folder of caches: in worker processes, with progress, and keeping what failed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from trajmetrics.leaderboards.navsim.caches import MetricCaches, as_scene
from trajmetrics.leaderboards.navsim.checks import check_values
from trajmetrics.readers.errors import listed
from trajmetrics.readers.navsim_cache import CachedScene
from trajmetrics.readers.navsim_pack import write_pack
from trajmetrics.scoring.sources import in_chunks
from trajmetrics.scoring.workers import further_processes, outcomes_of

Result = TypeVar("Result")


def version_of(caches: MetricCaches) -> int:
    """NAVSIM's version, by the first scene that can be read."""
    failed = {}
    for token in caches.tokens:
        try:
            return caches[token].version
        except (OSError, ValueError) as error:
            failed[token] = str(error)
    raise ValueError(describe_failures(failed))


def read_scenes(
    caches: MetricCaches, version: int, tokens: Sequence[str]
) -> tuple[dict[str, CachedScene], dict[str, str]]:
    """The scenes that can be scored, and the reason for each that cannot."""
    scenes, failed = {}, {}
    for token in tokens:
        try:
            cached = caches.read(token)
            scene = as_scene(cached)
            if scene.version != version:
                raise ValueError(f"its cache is of NAVSIM v{scene.version}, and the folder's first of v{version}")
            check_values(scene)
            scenes[token] = cached
        except (OSError, ValueError) as error:
            failed[token] = str(error)
    return scenes, failed


def describe_failures(failed: dict[str, str]) -> str:
    token, reason = next(iter(failed.items()))
    return f"{len(failed):,} of the scenes failed: {listed(failed)}. For {token}: {reason.rstrip('.')}."


def in_batches(
    work: Callable[[Sequence[str]], Result], tokens: Sequence[str], size: int, processes: int, done: int = 0
) -> Iterator[Result]:
    """`work` of each `size` tokens, in order. It runs in further `processes`, or in this one."""
    batches = in_chunks(tokens, size)
    outcomes = outcomes_of(work, batches, processes)
    interval = 0.1 if sys.stderr.isatty() else 10  # a job's log gets progress too, but less often
    with tqdm(total=done + len(tokens), initial=done, unit="scene", delay=1, mininterval=interval) as bar:
        for batch, outcome in zip(batches, outcomes):
            yield outcome.unwrap()
            bar.update(len(batch))


def pack_caches(
    source: Path, out: Path, *, workers: int = 1, allow_missing: bool = False
) -> tuple[int, dict[str, str]]:
    """Convert caches into a pack. Returns the number of scenes in it, and why each of the others failed."""
    caches, all_failed = MetricCaches(source), {}

    def scenes() -> Iterator[tuple[str, CachedScene]]:
        work = partial(read_scenes, caches, version_of(caches))
        for read, failed in in_batches(work, caches.tokens, 16, further_processes(workers, len(caches))):
            if failed and not allow_missing:
                raise ValueError(f"{describe_failures(failed)} --allow-missing packs the other scenes.")
            all_failed.update(failed)
            yield from read.items()

    return write_pack(scenes(), out), all_failed
