"""Exact sums of per-sample values, in an int64 table with one column for each key.

Each value is cut to a multiple of 2**-31 before it is added. Integer addition does not round, so the table is the
same in any order, over any batches and on any number of ranks. The rows are:

0, 1: the sums of the whole parts and of the fractions (in units of 2**-31);
2, 3: the number of usable values (finite and below 2**31), and of all values;
4 to 9, for error bars: the high halves, then the low halves, of whole * whole, whole * fraction, fraction * fraction.
"""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.pieces import piece_size
from trajmetrics._core.tensors import constants, widen

BITS = 31
SCALE = float(2**BITS)
USABLE, COUNT = 2, 3


def table_rows(squares: bool) -> int:
    return 10 if squares else 4


def tally(values: Tensor, exists: Tensor | None, squares: bool, members: Tensor | None = None) -> Tensor:
    """The table of ``values`` ``[samples, keys]``.

    With ``members`` ``[samples, subsets]``, the columns of each subset follow those of all samples.
    """
    samples, keys = values.shape
    step = max(1, piece_size(values) // (table_rows(squares) * keys * (1 if members is None else members.shape[1])))
    if samples <= step:
        return _tally(values, exists, squares, members)
    table = _tally(values[:0], None, squares, None if members is None else members[:0])
    for start in range(0, samples, step):
        exists_here, members_here = (t if t is None else t[start : start + step] for t in (exists, members))
        table += _tally(values[start : start + step], exists_here, squares, members_here)
    return table


def _tally(values: Tensor, exists: Tensor | None, squares: bool, members: Tensor | None) -> Tensor:
    values = widen(values).t()
    usable = values.abs().lt_(SCALE)
    # An unusable value casts to an arbitrary integer. That is harmless: its key reads NaN, or `exists` zeroes it.
    rows = torch.stack([values, values.frac().mul_(SCALE), usable, constants((1,), values).expand_as(values)]).long()
    if exists is not None:
        rows.mul_(exists.t())
    if squares:
        products = torch.cat([rows[:2] * rows[0], rows[1:2] * rows[1]])
        high = products.div(2**BITS, rounding_mode="floor")
        rows = torch.cat([rows, high, products.sub(high, alpha=2**BITS)])
    table = rows.sum(-1)
    if members is None:
        return table
    by_subset = (rows.unsqueeze(1) * members.t().unsqueeze(1).long().contiguous()).sum(-1)
    return torch.cat([table, by_subset.flatten(1)], 1)


def means(table: Tensor) -> Tensor:
    """The mean of each column; NaN if it is empty or holds an unusable value."""
    whole, fraction, usable, count = table[:4].double().unbind()
    return (whole.add(fraction, alpha=1 / SCALE) / count).where(usable == count, torch.nan)


def standard_errors(table: Tensor) -> Tensor:
    """The standard error of each column's mean; NaN below two samples."""
    rows = table[:10].double()
    whole, mixed, fraction = (rows[4:7] * SCALE + rows[7:]).unbind()
    count = rows[COUNT]
    mean_square = (whole + mixed * (2 / SCALE) + fraction / SCALE**2) / count
    variance = mean_square - means(table).square()
    rounding_only = variance < 8 * torch.finfo(rows.dtype).eps * mean_square
    return (variance.masked_fill(rounding_only, 0) / (count - 1)).sqrt()
