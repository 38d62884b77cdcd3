"""Evaluation on several ranks without repeated samples."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

import torch.distributed as dist
from torch.utils.data import DistributedSampler


class EvalSampler(DistributedSampler):
    """Gives each sample to exactly one rank, in order. Without a process group it gives every sample.

    ``DistributedSampler`` repeats samples so that all ranks get as many; here the last ranks may get one fewer, or
    none. So the loop must run no collective per step: evaluate ``ddp_model.module``, not the DDP wrapper.
    It subclasses ``DistributedSampler`` so that Lightning does not shard it again.
    """

    def __init__(self, dataset: Any, num_replicas: int | None = None, rank: int | None = None) -> None:
        if not isinstance(dataset, Sized):
            raise TypeError(f"EvalSampler needs a dataset with a length, got {type(dataset).__name__}.")
        in_group = dist.is_available() and dist.is_initialized()
        if num_replicas is None:
            num_replicas = dist.get_world_size() if in_group else 1
        if rank is None:
            rank = dist.get_rank() if in_group else 0
        super().__init__(dataset, num_replicas, rank, shuffle=False)  # type: ignore[arg-type]
        self.total_size = len(dataset)
        self.num_samples = len(range(rank, self.total_size, num_replicas))

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.rank, self.total_size, self.num_replicas))
