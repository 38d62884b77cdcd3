"""Work in further processes, which end with this one. Results come back in order."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from trajmetrics._core.inputs.options import check_count


class Outcome(NamedTuple):
    """The result of some work or its refusal, with its warnings, in a form that can go to another process."""

    result: Any
    error: Exception | None = None
    messages: Sequence[Any] = ()

    def unwrap(self) -> Any:
        """Return, warn or raise as the work did."""
        if self.error is not None:
            raise self.error
        for message in self.messages:
            warnings.warn(message, stacklevel=1)
        return self.result


def further_processes(workers: int, parts: int) -> int:
    """How many to start for `--workers`, where 1 is this process alone and 0 is one on each core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(check_count("--workers", workers, 0) or cores, cores, parts)
    return count if count > 1 else 0


def outcomes_of(
    work: Callable[[Any], Any], parts: Sequence[Any], processes: int, spawn: bool = False
) -> Iterator[Outcome]:
    """Of `work` on each part. With no further `processes`, this one does it. Those that use a GPU need `spawn`."""
    tasks = _Tasks(work, parts)
    if not processes:
        return map(tasks.__getitem__, range(len(tasks)))
    with torch.device("cpu"):  # the loader draws a seed on the default device
        loader = DataLoader(
            tasks,
            batch_size=None,
            num_workers=processes,
            collate_fn=pickle.dumps,  # as tensors, results would each hold a file descriptor
            worker_init_fn=_end_with_parent,
            generator=torch.Generator(),
            multiprocessing_context="spawn" if spawn else None,
        )
        return map(pickle.loads, iter(loader))


class _Tasks(Dataset[Outcome]):
    def __init__(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> None:
        self.work, self.parts = work, parts

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index: int) -> Outcome:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                return Outcome(self.work(self.parts[index]), None, [warning.message for warning in caught])
            except (ImportError, OSError, ValueError) as error:
                return Outcome(None, error)


def _end_with_parent(_worker: int) -> None:
    """After a kill, a `DataLoader`'s worker would wait for ever to hand over its last result."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()
