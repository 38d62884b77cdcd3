"""Finding the samples that ``DistributedSampler`` repeats to even out the ranks, and dropping them from an update.

The sampler deals items out in turn and pads at the end, so the repeats are the last items of a rank.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from trajmetrics._core.tensors import as_tensor

Inputs = tuple[tuple, dict[str, Any]]


@dataclass(frozen=True)
class Repeats:
    """One batch of a loader that repeats samples on some rank. Called on an update's inputs, it drops them."""

    items: int | None  # dataset items in the batch; None if the loader does not let us know
    real: int = 0  # how many of them, from the first, are no repeats
    first: bool = False

    @property
    def whole_batch(self) -> bool:
        return self.items is not None and self.real == 0

    def __call__(self, args: tuple, kwargs: dict[str, Any]) -> Inputs:
        if self.items is None:
            raise _cannot_tell("the loader is combined with others, or has a sampler or batch sampler of its own")
        if self.items == 1 or self.whole_batch:
            return args, kwargs
        rows = len(next(value for value in (*args, *kwargs.values()) if hasattr(value, "__len__")))
        keep: Any = slice(self.real)
        if kwargs.get("scene_index") is None:
            if rows != self.items:
                raise _cannot_tell(f"update got {rows} rows for {self.items} dataset items, and no scene_index")
        elif self.first or self.real < self.items:  # reading it waits for the device: twice an epoch at most
            scene_index = as_tensor(kwargs["scene_index"], "scene_index").cpu()
            if ((scene_index >= 0) & (scene_index < self.items)).all():
                keep = (scene_index < self.real).numpy()
            elif rows != self.items:
                raise _cannot_tell(f"scene_index does not number the batch's {self.items} dataset items from 0")
        if self.real == self.items:
            return args, kwargs

        def trimmed(value: Any) -> Any:
            if isinstance(value, list | tuple):
                value = as_tensor(value, "each argument of update")
            return (
                value[keep] if getattr(value, "ndim", 1) and hasattr(value, "__len__") and len(value) == rows else value
            )

        return tuple(map(trimmed, args)), {name: trimmed(value) for name, value in kwargs.items()}


def find_repeats(loaders: Sequence[Any], batch_index: int) -> Repeats | None:
    """For the batch that ``loaders`` give together. None if no rank repeats a sample."""
    samplers = [_padding_sampler(loader) for loader in loaders]
    if all(sampler is None for sampler in samplers):
        return None
    sampler, batches = samplers[0], getattr(loaders[0], "batch_sampler", None)
    if (
        sampler is None
        or len(loaders) > 1
        or type(sampler).__iter__.__qualname__
        not in ("DistributedSampler.__iter__", "DistributedSamplerWrapper.__iter__")
        or (batches is not None and type(batches).__iter__ is not BatchSampler.__iter__)
    ):
        return Repeats(None)
    size = 1 if batches is None else batches.batch_size
    positions = range(len(sampler))[batch_index * size : (batch_index + 1) * size]
    real = sum(position * sampler.num_replicas + sampler.rank < len(sampler.dataset) for position in positions)
    return Repeats(len(positions), real, batch_index == 0)


def _padding_sampler(loader: Any) -> Any:
    for holder in (getattr(loader, "batch_sampler", None), loader):
        sampler = getattr(holder, "sampler", None)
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
