"""Summing a table over the ranks, and finding out in the same collective whether they agree."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.tensors import as_tensor

#: Messages are padded to a multiple of this many numbers, so that two different metrics can meet and find out.
MESSAGE_SIZE = 2**14
_PRIME = 2**31 - 1
# If gloo's thread is the last to hold a tensor, torch 2.0 can deadlock in destroy_process_group.
_last_sent: list[Tensor] = []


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
    torch.distributed.all_reduce(message, group=group)
    _last_sent[:] = [message]
    ranks, *sums = message[: len(head)].tolist()
    equal = [total * total == ranks * squares for total, squares in zip(sums, sums[len(parts) :])]
    return body, [all(equal[i : i + 3]) for i in range(0, len(equal), 3)], ranks


def gather(state: Tensor, group: Any) -> list[Tensor]:
    """Each rank's tensor. Gloo in torch 2.0 divides by zero if all are empty, so a row is added for the journey."""
    if not state.ndim:
        parts = gather_all_tensors(state, group)
    else:
        padded = torch.cat([state.new_zeros(1, *state.shape[1:]), state])
        parts = [part[1:] for part in gather_all_tensors(padded, group)]
    _last_sent.extend(parts[:1])
    return parts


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
