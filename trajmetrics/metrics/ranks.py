"""Summing a table over the ranks, and finding out in the same collective whether they agree."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.tensors import as_tensor

#: Messages are padded to a multiple of this many numbers, so that two different metrics can meet and find out.
MESSAGE_SIZE = 2**14
_PRIME = 2**31 - 1
# The last collectives and their tensors. If gloo's thread were the last to hold one, it would take the GIL to free it,
# which can deadlock or abort a process that is just then forking or shutting down.
_last_sent: list[Any] = []


def sum_over_ranks(table: Tensor, claims: list[str], group: Any) -> tuple[Tensor, list[bool], int]:
    """The sum, whether all ranks made each of the ``claims``, and the number of ranks.

    Numbers are equal exactly if the mean of their squares is the square of their mean.
    """
    digests = [hashlib.sha256(claim.encode()).digest() for claim in claims]
    parts = [int.from_bytes(digest[i : i + 2], "big") for digest in digests for i in (0, 2, 4)]
    head = [1, *parts, *(part * part for part in parts)]
    message = table.new_zeros(-(-(len(head) + table.numel()) // MESSAGE_SIZE) * MESSAGE_SIZE)
    body = message[len(head) : len(head) + table.numel()].view_as(table)
    message[: len(head)], body[:] = torch.tensor(head, device="cpu"), table
    _last_sent.clear()
    _finish(torch.distributed.all_reduce(message, group=group, async_op=True), message)
    ranks, *sums = message[: len(head)].tolist()
    equal = [total * total == ranks * squares for total, squares in zip(sums, sums[len(parts) :])]
    return body, [all(equal[i : i + 3]) for i in range(0, len(equal), 3)], ranks


def gather(state: Tensor, group: Any) -> list[Tensor]:
    """Each rank's tensor, whatever its sizes. Unlike torchmetrics' own way, this keeps hold of all that it sends."""

    def from_all(part: Tensor) -> list[Tensor]:
        part = torch.cat([part, part.new_zeros(1)])  # gloo in torch 2.0 divides by zero if there is nothing to send
        parts = [torch.empty_like(part) for _ in range(torch.distributed.get_world_size(group))]
        _finish(torch.distributed.all_gather(parts, part, group, async_op=True), part, *parts)
        return parts

    shapes = [torch.Size(shape.tolist()[:-1]) for shape in from_all(state.new_tensor(state.shape, dtype=torch.int64))]
    spare = state.new_zeros(max(shape.numel() for shape in shapes) - state.numel())
    return [
        part[: shape.numel()].view(shape) for part, shape in zip(from_all(torch.cat([state.flatten(), spare])), shapes)
    ]


def _finish(work: Any, *tensors: Tensor) -> None:
    work.wait()
    _last_sent.extend([work, *tensors])


def checksum(inputs: Iterable[Any], like: Tensor) -> Any:
    """A number that tells one rank's samples from another's, and adds up over batches. It reads the last steps."""
    total: Any = 0
    for place, value in enumerate(inputs, 1):  # so that equal values in different arguments differ
        if isinstance(value, (list, tuple)):
            total = total + sum(zlib.crc32(repr(item).encode()) for item in value)
        elif isinstance(value, Tensor) or getattr(getattr(value, "dtype", None), "kind", "") == "f":
            values = as_tensor(value, "input")
            if values.is_floating_point():
                values = where_float64_exists(values[..., -1:, :] if values.ndim > 2 else values)
                mixed = values.float().contiguous().view(torch.int32).long()
                total = total + place * (mixed * mixed % _PRIME).sum().to(like.device)
    return total
