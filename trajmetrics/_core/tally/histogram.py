"""Quantiles from counts in fixed bins, which merge exactly and do not grow with the data.

The middle bin holds what is within 9e-5 of 0. From there to 2**31 on either side, each bin ends 1.99% further out than
it begins, so its centre is within 1% of all that it holds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.tensors import constants, widen

SMALLEST, RATIO = 9e-5, 1.0199
_SIDE = math.ceil(math.log(2**31 / SMALLEST, RATIO))
_EDGES = tuple(SMALLEST * RATIO**i for i in range(_SIDE))
_CENTRES = tuple(edge * 2 * RATIO / (1 + RATIO) for edge in _EDGES)
EDGES = (*(-edge for edge in reversed(_EDGES)), *_EDGES)
CENTRES = (*(-centre for centre in reversed(_CENTRES)), 0.0, *_CENTRES)
BINS = len(CENTRES)


def check_quantiles(levels: Any) -> tuple[float, ...]:
    given = levels.tolist() if hasattr(levels, "tolist") else levels
    given = () if given is None else given if isinstance(given, (list, tuple)) else (given,)
    if not all(isinstance(q, (int, float)) and not isinstance(q, bool) and 0 <= q <= 1 for q in given):
        raise ValueError(f"quantiles must be numbers from 0 to 1, such as (0.5, 0.95); got {levels!r}.")
    coarse = "32" in str(getattr(levels, "dtype", ""))  # a float32 0.95 means 0.95
    return tuple(sorted({float(f"{q:.7g}" if coarse else q) for q in given}))


def count(values: Tensor, exists: Tensor | None, members: Tensor | None) -> Tensor:
    """``[BINS, keys]`` for ``values`` ``[samples, keys]``. With ``members``, each subset's columns follow."""
    values = widen(values).float().contiguous()
    bins = torch.bucketize(values, constants(EDGES, values, torch.float32))
    weights = torch.ones_like(bins, dtype=torch.int32) if exists is None else exists.int()
    selections = [weights, *(() if members is None else (weights * member[:, None] for member in members.t()))]
    empty = weights.new_zeros(BINS, values.shape[1])
    return torch.cat([empty.scatter_add(0, bins, selected) for selected in selections], 1).long()


def quantiles(counts: Tensor, levels: Sequence[float]) -> Tensor:
    """``[levels, keys]``: the bin of the lowest value that at least that share of the values does not exceed."""
    so_far = counts.t().contiguous().cumsum(1)
    wanted = (so_far[:, -1:] * constants(tuple(levels), counts, torch.float64)).ceil().long().clamp_min(1)
    bins = (so_far.unsqueeze(1) < wanted.unsqueeze(2)).sum(2).clamp_max(BINS - 1)
    return constants(CENTRES, counts, torch.float64).index_select(0, bins.t().flatten()).view(len(levels), -1)
