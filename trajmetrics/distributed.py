"""Evaluation on several ranks without repeated samples."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

import torch.distributed as dist
from torch.utils.data import DistributedSampler


class EvalSampler(DistributedSampler):
    """Gives each sample to exactly one rank, in order. Without a process group it gives every sample.

    `DistributedSampler` repeats samples so that all ranks get as many; here the last ranks may get one fewer, or
    none. So the loop must run no collective per step: evaluate `ddp_model.module`, not the DDP wrapper.
    Lightning and Fabric do not shard it again, but `accelerator.prepare` does: keep its loader out of that call.

    Args:
        dataset: Anything with a length.
        num_replicas: The number of ranks. By default it is read from the process group when the sampler is used, so
            the sampler may be made before the ranks start.
        rank: This process's rank, with the same default.

    Examples:
        >>> [list(EvalSampler(range(5), num_replicas=2, rank=rank)) for rank in range(2)]
        [[0, 2, 4], [1, 3]]
    """

    def __init__(self, dataset: Any, num_replicas: int | None = None, rank: int | None = None) -> None:
        if not isinstance(dataset, Sized):
            raise TypeError(f"EvalSampler needs a dataset with a length, got {type(dataset).__name__}.")
        self.dataset, self.total_size = dataset, len(dataset)  # type: ignore[assignment]
        self.shuffle, self.drop_last, self.seed, self.epoch = False, False, 0, 0
        self._num_replicas, self._rank = num_replicas, rank
        if num_replicas is not None and rank is not None:
            self._indices()  # refuses a rank that does not exist

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        if self._num_replicas is not None:
            return self._num_replicas
        return dist.get_world_size() if _in_group() else 1

    @property
    def rank(self) -> int:  # type: ignore[override]
        if self._rank is not None:
            return self._rank
        return dist.get_rank() if _in_group() else 0

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self._indices())

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices())

    def _indices(self) -> range:
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"EvalSampler got rank {self.rank}, but there are {self.num_replicas} ranks.")
        return range(self.rank, self.total_size, self.num_replicas)


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()
