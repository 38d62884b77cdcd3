"""Work on a large batch piece by piece: in cache on the CPU, and in bounded memory everywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.tensors import is_compiling, needs_grad

CPU_PIECE = 2**19
GPU_PIECE = 2**28  # launches cost more than cache misses there


def piece_size(like: Tensor) -> int:
    """How many elements the largest temporary of one piece should hold."""
    return CPU_PIECE if like.is_cpu else GPU_PIECE


def in_pieces(
    function: Callable[..., Sequence[Any]], tensors: Sequence[Any], batch_ndim: int, elements: int, axis: int = 0
) -> Sequence[Any]:
    """``function(*tensors)``, where inputs and outputs are tensors or None and share their leading batch axes.

    ``elements`` is the size that the function's largest temporary would have for the whole batch.
    """
    first = tensors[0]
    if (
        is_compiling()
        or (pieces := round(elements / piece_size(first))) < 2
        or axis == batch_ndim
        or needs_grad(*tensors)
    ):
        return function(*tensors)
    total = first.shape[axis]
    step = -(-total // pieces)  # equal pieces: each has a fixed cost
    results: list[Any] = []
    for start in range(0, total, step):
        rows = min(step, total - start)
        inputs = [t if t is None else t.narrow(axis, start, rows) for t in tensors]
        if axis + 1 == batch_ndim:
            parts = function(*inputs)
        else:
            parts = in_pieces(function, inputs, batch_ndim, elements * rows // total, axis + 1)
        if not results:  # one allocation: small parts kept between large temporaries fragment the heap
            results = [p if p is None else p.new_empty(*p.shape[:axis], total, *p.shape[axis + 1 :]) for p in parts]
        for result, part in zip(results, parts):
            if part is not None:
                result.narrow(axis, start, rows).copy_(part)
    return results


def ragged_ranges(starts: Tensor, counts: Tensor, cost: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
    """Every pair ``(i, starts[i] + j)`` with ``j < counts[i]``, in pieces. A pair takes ``cost`` elements of memory.

    This reads sizes from the device.
    """
    ends = counts.cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    size = max(1, piece_size(counts) // cost)
    cuts = torch.searchsorted(ends, torch.arange(0, total, size, device=ends.device)[1:], right=True).tolist()
    shifts, done = starts - ends + counts, 0
    for first, last in zip([0, *cuts], [*cuts, len(counts)]):
        owners = torch.repeat_interleave(counts[first:last]) + first
        if len(owners):
            yield owners, torch.arange(done, done + len(owners), device=ends.device) + shifts.index_select(0, owners)
            done += len(owners)


def in_blocks(function: Callable[[slice, Tensor], Tensor], items: Tensor, limit: int) -> Tensor:
    """``function(scenes, block)`` over ``items`` ``[S, K, ...]``, in blocks of at most ``limit`` items.

    A block is several whole scenes or part of one, and its result is shaped ``[scenes, items, ...]`` too.
    """
    scenes, count = items.shape[:2]
    if scenes * count <= limit:
        return function(slice(None), items)
    rows, columns = max(1, limit // count), max(1, limit)
    result = None
    for first in range(0, scenes, rows):
        for start in range(0, count, columns):
            block = slice(first, first + rows), slice(start, start + columns)
            part = function(block[0], items[block])
            result = part.new_empty(scenes, count, *part.shape[2:]) if result is None else result
            result[block] = part
    assert result is not None
    return result
