"""Sharing the parts of a run among ranks and their workers. Results come back in order, so the bits are the same."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trajmetrics.scoring.request import Request
from trajmetrics.scoring.workers import further_processes, outcomes_of

Result = TypeVar("Result")


def is_under_torchrun() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()


def is_first_rank(request: Request) -> bool:
    return not request.distributed or dist.get_rank() == 0


def in_parallel(work: Callable[[Any], Result], parts: Sequence[Any], request: Request) -> Generator[Result, None, None]:
    """`map(work, parts)` on every rank. A part's warnings and its refusal reach every rank too."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if request.distributed else (0, 1)
    own, on_gpu = parts[rank::ranks], torch.device(request.device).type != "cpu"
    outcomes = outcomes_of(work, own, further_processes(request.workers, len(own)), spawn=on_gpu)
    try:
        for _ in range(0, len(parts), ranks):
            gathered = [next(outcomes, None)] * ranks
            if ranks > 1:
                dist.all_gather_object(gathered, gathered[rank])
            for outcome in filter(None, gathered):
                yield outcome.unwrap()
    finally:
        del outcomes  # which stops the workers at once, even while a traceback holds this frame
