"""Sharing the parts of a run among worker processes and ranks. Results come back in order, so the bits are the same."""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

from trajmetrics.scoring.request import Request

Result = TypeVar("Result")


def is_first_rank(request: Request) -> bool:
    return not request.distributed or dist.get_rank() == 0


def in_parallel(work: Callable[[Any], Result], parts: Sequence[Any], request: Request) -> Generator[Result, None, None]:
    """`map(work, parts)` on every rank. A part's warnings and its refusal reach every rank too."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if request.distributed else (0, 1)
    outcomes = _with_workers(_Tasks(work, parts[rank::ranks]), request)
    try:
        for _ in range(0, len(parts), ranks):
            gathered = [next(outcomes, None)] * ranks
            if ranks > 1:
                dist.all_gather_object(gathered, gathered[rank])
            for result, error, messages in filter(None, gathered):
                if error is not None:
                    raise error
                for message in messages:
                    warnings.warn(message, stacklevel=1)
                yield result
    finally:
        del outcomes  # which stops the workers at once, even while a traceback holds this frame


class _Tasks(Dataset):
    def __init__(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> None:
        self.work, self.parts = work, parts

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index: int) -> tuple[Any, Exception | None, list[Any]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                return self.work(self.parts[index]), None, [warning.message for warning in caught]
            except (ImportError, OSError, ValueError) as error:
                return None, error, []


def _with_workers(tasks: _Tasks, request: Request) -> Iterator[Any]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(request.workers or cores, cores, len(tasks))
    if workers < 2:
        return map(tasks.__getitem__, range(len(tasks)))
    with torch.device("cpu"):  # the loader draws a seed on the default device
        loader = DataLoader(
            tasks,
            batch_size=None,
            num_workers=workers,
            collate_fn=pickle.dumps,  # as tensors, results would each hold a file descriptor
            generator=torch.Generator(),
            multiprocessing_context=None if torch.device(request.device).type == "cpu" else "spawn",
        )
        return map(pickle.loads, iter(loader))
