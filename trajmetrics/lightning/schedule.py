"""Deciding from the dataset's indices, before any batch is loaded, which items are the sampler's repeats.

The ranks list their batches of indices and compare them. An index that is drawn more often than one process would
draw it is a repeat. Batches are then cut so that each holds only real items or only repeats. All ranks cut at the same
places, so that batch counts and shapes that were equal stay equal, and collectives within a step go on working.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import torch.distributed as dist
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from trajmetrics.distributed import EvalSampler

WAYS_OUT = (
    "Load with sampler=trajmetrics.distributed.EvalSampler(dataset), which repeats nothing. Or accept the bias: give "
    "the Trainer the callback trajmetrics.lightning.KeepRepeats(), or LogMetrics(keep_repeats=True)."
)


class Schedule(NamedTuple):
    """One run of a loader on this rank."""

    batches: list[Any]  # of indices
    repeats: set[int]  # the batches that hold only repeats
    any_repeats: bool  # on any rank


class _Share(NamedTuple):
    """What a rank tells the others."""

    place: int  # the sampler's rank: processes that share one model have the same
    dataset_size: int
    batches: list[list[Hashable]]
    same_items: bool  # as rank 0, before Lightning shards them


def cannot_find_repeats(reason: str) -> ValueError:
    return ValueError(f"trajmetrics cannot score each sample exactly once on several ranks: {reason}. {WAYS_OUT}")


def make_schedule(loader: Any, limit: float, epoch: int) -> Schedule | None:
    """The first `limit` batches of `loader`, with the repeats set apart; or None if it can run as it is.

    All ranks must call it.
    """
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        if pads(loader):
            raise cannot_find_repeats(f"a DistributedSampler repeats samples inside a {type(loader).__name__}")
        return None
    source = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    samplers = list(_samplers(source))
    sharder: Any = next((sampler for sampler in samplers if isinstance(sampler, DistributedSampler)), None)
    unsharded = all(type(sampler) in (BatchSampler, RandomSampler, SequentialSampler) for sampler in samplers)
    if unsharded or isinstance(sharder, EvalSampler) or not dist.is_initialized():
        return None

    for sampler in samplers:
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
    batches, wanted, same_items = _draw(source, sharder, limit)
    if loader.batch_sampler is not None:
        batches = [list(batch) for batch in batches]
    size = len(loader.dataset) if isinstance(loader.dataset, Sized) else 0
    mine = _Share(getattr(sharder, "rank", dist.get_rank()), size, list(map(_keys, batches)), same_items)
    everyone: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, mine)
    _let_gloo_finish()
    if not all(share.same_items for share in everyone):
        raise cannot_find_repeats(
            "Lightning shards a sampler that gives other samples on each rank. If it is random, seed it alike on all "
            "ranks; if it is sharded already, pass use_distributed_sampler=False to the Trainer"
        )

    # A dataset of another size is another dataset, as when each node has its own.
    shares = {share.place: share.batches for share in (*everyone, mine) if share.dataset_size == size}
    if sharder is None and not _divide_one_dataset(list(shares.values()), size):
        return Schedule(batches, set(), False)
    repeats = _find_repeats(shares, wanted)
    drawn, expected = sum(len(batch) for share in shares.values() for batch in share), sum(wanted.values()) or size
    if drawn == getattr(sharder, "total_size", None) and drawn >= expected > 0 and drawn - len(repeats) != expected:
        raise cannot_find_repeats(
            f"the ranks draw {drawn - len(repeats)} different indices for {expected} samples. "
            "A DistributedSampler needs the same seed on all ranks"
        )
    return _set_apart(batches, repeats, shares, mine.place)


def _draw(source: Any, sharder: Any, limit: float) -> tuple[list[Any], Counter, bool]:
    """This rank's batches; how often one process draws each index, if not once; and whether rank 0 agrees on that."""
    stop = None if limit == math.inf else int(limit)
    wrapped: Any = getattr(sharder, "dataset", None)
    if not hasattr(wrapped, "_sampler"):
        return list(itertools.islice(source, stop)), Counter(), True
    # Lightning's wrapper deals out the user's sampler by position, which is sound only if all ranks have one order.
    sampler = wrapped._sampler
    own = list(sampler)
    first = [own]
    dist.broadcast_object_list(first)
    _let_gloo_finish()
    wrapped._sampler = first[0]
    try:
        batches = list(itertools.islice(source, stop))
    finally:
        wrapped._sampler = sampler
    wanted, own_wanted = (Counter(key for item in order for key in _keys(item)) for order in (first[0], own))
    return batches, wanted, wanted == own_wanted


def _divide_one_dataset(shares: Sequence[list[list[Hashable]]], size: int) -> bool:
    """Whether samplers of an unknown kind share out one dataset. Otherwise an index may mean another item on each."""
    drawn = [set(itertools.chain.from_iterable(share)) for share in shares]
    return len(set().union(*drawn)) == size and any(len(indices) < size for indices in drawn)


def _find_repeats(shares: dict[int, list[list[Hashable]]], wanted: Counter) -> set[tuple[int, int, int]]:
    """The batch, the position within it and the rank of each draw that is one too many."""
    counts = Counter(itertools.chain.from_iterable(itertools.chain.from_iterable(shares.values())))
    draws: dict[Hashable, list] = {key: [] for key, count in counts.items() if count > 1}
    for place, share in shares.items():
        for number, batch in enumerate(share):
            for position, key in enumerate(batch):
                if key in draws:
                    draws[key].append((number, position, place))
    return {draw for key, places in draws.items() for draw in sorted(places)[wanted.get(key, 1) :]}


def _set_apart(
    batches: list[Any], repeats: set[tuple[int, int, int]], shares: dict[int, list[list[Hashable]]], place: int
) -> Schedule:
    cuts: dict[int, set[int]] = {}
    for number, rank in {(number, rank) for number, _, rank in repeats}:
        flags = [(number, position, rank) in repeats for position in range(len(shares[rank][number]))]
        cuts.setdefault(number, set()).update(i for i in range(1, len(flags)) if flags[i] != flags[i - 1])

    pieces: list[Any] = []
    discarded = set()
    for number, batch in enumerate(batches):
        edges, size = sorted(cuts.get(number, ())), len(shares[place][number])
        for start, stop in zip([0, *edges], [*edges, size]):
            # A rank whose batch ends before a cut keeps in step with one more repeat.
            filler = 0 < start >= size
            if filler or (number, start, place) in repeats:
                discarded.add(len(pieces))
            pieces.append(batch if not edges or size == 1 else batch[-1:] if filler else batch[start:stop])
    return Schedule(pieces, discarded, bool(repeats))


def _keys(batch: Any) -> list[Hashable]:
    """A batch's indices, in a form that can be compared over ranks. Without batching, it may be a single index."""
    batch = batch.tolist() if hasattr(batch, "tolist") else batch
    indices = batch if isinstance(batch, (list, range)) else [batch]
    plain = (index.tolist() if hasattr(index, "tolist") else index for index in indices)
    return [index if isinstance(index, int) else repr(index) for index in plain]


def _samplers(source: Any, depth: int = 4) -> Iterator[Any]:
    """`source` and the iterables that it is built on, outermost first."""
    yield source
    if depth and not isinstance(source, (DistributedSampler, RandomSampler, SequentialSampler)):
        for name, part in getattr(source, "__dict__", {}).items():
            if name == "sampler" or (hasattr(type(part), "__iter__") and hasattr(part, "__dict__")):
                yield from _samplers(part, depth - 1)


def pads(loader: Any) -> bool:
    """Whether a `DistributedSampler` within `loader` repeats samples. This takes no collective."""
    sharders = [sampler for sampler in _samplers(loader) if isinstance(sampler, DistributedSampler)]
    return any(getattr(sharder, "total_size", 0) > len(getattr(sharder, "dataset", ())) for sharder in sharders)


def _let_gloo_finish() -> None:
    """The loader's workers are forked next, and one can hang if gloo's thread is just then freeing what was sent."""
    time.sleep(0.02)
