"""Going through all scenes of a folder of caches: in worker processes, with progress, and keeping what failed."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from trajmetrics._core.inputs.options import check_count
from trajmetrics.leaderboards.navsim.caches import MetricCaches, as_scene
from trajmetrics.leaderboards.navsim.checks import check_values
from trajmetrics.readers.errors import listed
from trajmetrics.readers.navsim_cache import CachedScene
from trajmetrics.readers.navsim_pack import write_pack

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


def further_processes(workers: int) -> int:
    """As for `trajmetrics score`: 1 is this process alone, and 0 is one on each core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(check_count("--workers", workers, 0) or cores, cores)
    return count if count > 1 else 0


def in_batches(
    work: Callable[[Sequence[str]], Result], tokens: Sequence[str], size: int, workers: int, done: int = 0
) -> Iterator[Result]:
    """`work` of each `size` tokens, in order. It runs in `workers` further processes, or in this one."""
    batches = _Batches(work, [tokens[start : start + size] for start in range(0, len(tokens), size)])
    with torch.device("cpu"):  # the loader draws a seed on the default device
        loader = DataLoader(
            batches,
            None,
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=end_with_parent,
            generator=torch.Generator(),
        )
        results = iter(loader)
    interval = 0.1 if sys.stderr.isatty() else 10  # a job's log gets progress too, but less often
    with tqdm(total=done + len(tokens), initial=done, unit="scene", delay=1, mininterval=interval) as bar:
        for batch, result in zip(batches.batches, results):
            yield result
            bar.update(len(batch))


class _Batches(Dataset[Any]):
    def __init__(self, work: Callable[[Sequence[str]], Any], batches: list[Sequence[str]]) -> None:
        self.work, self.batches = work, batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Any:
        return self.work(self.batches[index])


def end_with_parent(_worker: int) -> None:
    """After a kill, a `DataLoader`'s worker would wait for ever to hand over its last result."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()


def _as_it_is(result: Result) -> Result:
    return result


def pack_caches(
    source: Path, out: Path, *, workers: int = 1, allow_missing: bool = False
) -> tuple[int, dict[str, str]]:
    """Convert caches into a pack. Returns the number of scenes in it, and why each of the others failed."""
    caches, all_failed = MetricCaches(source), {}

    def scenes() -> Iterator[tuple[str, CachedScene]]:
        work = partial(read_scenes, caches, version_of(caches))
        for read, failed in in_batches(work, caches.tokens, 16, further_processes(workers)):
            if failed and not allow_missing:
                raise ValueError(f"{describe_failures(failed)} --allow-missing packs the other scenes.")
            all_failed.update(failed)
            yield from read.items()

    return write_pack(scenes(), out), all_failed
