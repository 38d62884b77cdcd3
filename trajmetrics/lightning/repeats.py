"""Finding the samples that ``DistributedSampler`` repeats to even out the ranks, and dropping them from an update.

The sampler deals items out in turn and pads at the end, so the repeats are the last items of a rank.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from trajmetrics._core.tensors import as_tensor

_KNOWN_LAYOUTS = ("DistributedSampler.__iter__", "DistributedSamplerWrapper.__iter__")


class RepeatFilter:
    """Follows one epoch of the ``loaders`` that fill a batch. Called on an update's inputs, it drops the repeats."""

    def __init__(self, loaders: Sequence[Any], step_fetches_batches: bool) -> None:
        samplers = [sampler for loader in loaders if (sampler := _padding_sampler(loader)) is not None]
        batches = getattr(loaders[0], "batch_sampler", None)
        self.sampler = samplers[0] if samplers else None  # None: no rank repeats a sample
        self.obstacle = ""
        if step_fetches_batches:
            self.obstacle = "the step takes dataloader_iter"
        elif len(loaders) > 1:
            self.obstacle = "the loader is combined with others"
        elif batches is not None and type(batches).__iter__ is not BatchSampler.__iter__:
            self.obstacle = "the loader has a batch sampler of its own"
        elif samplers and samplers[0].__iter__.__qualname__ not in _KNOWN_LAYOUTS:
            self.obstacle = "the loader has a distributed sampler of its own"
        self.batch_size = getattr(batches, "batch_size", 1)
        self.batches_seen = 0
        self.items = self.real = 0  # the dataset items in this batch, and how many of them, from the first, are real
        self.ragged = False

    def start_batch(self, index: int) -> bool:
        """Whether this batch's updates must pass through the filter."""
        self.batches_seen += 1
        if self.sampler is None:
            return False
        if self.obstacle:
            return True
        if index != self.batches_seen - 1:  # resumed within the epoch, at an unknown position
            return False
        positions = range(len(self.sampler))[index * self.batch_size : (index + 1) * self.batch_size]
        real_positions = len(range(self.sampler.rank, len(self.sampler.dataset), self.sampler.num_replicas))
        self.items, self.real = len(positions), sum(position < real_positions for position in positions)
        return True

    @property
    def all_repeats(self) -> bool:
        return self.real == 0 < self.items

    def __call__(self, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        if self.obstacle:
            raise _cannot_tell(self.obstacle)
        if self.items == 1:
            return args, kwargs
        lengths = {len(value) for value in (*args, *kwargs.values()) if _has_rows(value)}
        scene_index = kwargs.get("scene_index")
        self.ragged |= lengths != {self.items}
        if len(lengths) > 1 or (scene_index is None and lengths != {self.items}):
            rows = " and ".join(map(str, sorted(lengths)))
            raise _cannot_tell(f"update got {rows} rows for {self.items} dataset items, and no scene_index to fit them")

        keep: Any = slice(self.real)
        # Reading the index waits for the device, so only in the first batch and in the one with the repeat.
        if scene_index is not None and (self.batches_seen == 1 or self.real < self.items):
            scenes = as_tensor(scene_index, "scene_index").cpu().long()
            if self.ragged and ((scenes < 0) | (scenes >= self.items)).any():
                raise _cannot_tell(f"scene_index does not number the batch's {self.items} dataset items from 0")
            # Otherwise every row so far has been an item, and the index only groups them.
            if self.ragged or torch.equal(scenes.sort().values, torch.arange(self.items)):
                keep = (scenes < self.real).nonzero()[:, 0].tolist()
        if self.real == self.items:
            return args, kwargs

        def trimmed(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                value = as_tensor(value, "each argument of update")
            return value[keep] if _has_rows(value) else value

        return tuple(map(trimmed, args)), {name: trimmed(value) for name, value in kwargs.items()}


def _has_rows(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0 and not isinstance(value, str)


def _padding_sampler(loader: Any) -> Any:
    for holder in (getattr(loader, "batch_sampler", None), loader):
        sampler: Any = getattr(holder, "sampler", None)
        if isinstance(sampler, DistributedSampler) and getattr(sampler, "total_size", 0) > len(sampler.dataset):  # type: ignore[arg-type]
            return sampler
    return None


def _cannot_tell(reason: str) -> ValueError:
    return ValueError(
        f"The sampler repeats samples to even out the ranks, and LogMetrics cannot tell which rows they are: {reason}. "
        "Give update one row for each dataset item (hide agents with valid_mask), or pass scene_index=, the item of "
        "each row within its batch; or load with trajmetrics.distributed.EvalSampler. "
        "LogMetrics(keep_repeats=True) accepts the bias instead."
    )
