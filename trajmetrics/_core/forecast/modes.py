"""Ranking modes by score, and picking modes out of a tensor."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.tensors import nan_or_zero


def rank_modes(scores: Tensor, keep: int | None, last_wins_ties: bool = False) -> Tensor:
    """Indices ``[..., keep]`` of the best-scored modes, best first. A NaN score ranks first."""
    if last_wins_ties:
        return scores.shape[-1] - 1 - rank_modes(scores.flip(-1), keep)
    return scores.sort(dim=-1, descending=True, stable=True).indices[..., :keep]


def take_modes(values: Tensor, modes: Tensor) -> Tensor:
    """``[*lead, K, ...]`` at ``modes`` ``[*lead, M]``. Copying whole rows is far faster than ``gather``."""
    axis = modes.ndim - 1
    rows = values.flatten(0, axis)
    first_rows = torch.arange(0, rows.shape[0], values.shape[axis], device=values.device).view(*modes.shape[:-1], 1)
    return rows.index_select(0, (first_rows + modes).flatten()).view(*modes.shape, *values.shape[axis + 1 :])


def lowest(table: Tensor) -> Tensor:
    """``[..., K, H]`` to ``[..., H]``. The gradient of ``amin`` would carry one mode's NaN to all."""
    return table.min(-2).values if table.requires_grad else table.amin(-2)


def of_mode(table: Tensor, mode: Tensor) -> Tensor:
    """``[..., K, H]`` at ``mode`` ``[..., 1]``, to ``[..., H]``: NaN in a column where any mode is."""
    chosen = table.gather(-2, mode.unsqueeze(-1).expand(*mode.shape, table.shape[-1])).squeeze(-2)
    return chosen + nan_or_zero(table.sum(-2))


def of_best_mode(table: Tensor, by: Tensor) -> Tensor:
    """The row of ``table`` for the first mode with the lowest whole-path value in ``by``. Both are ``[..., K, H]``."""
    if table.shape[-2] == 1:  # nothing to choose, so a later NaN spoils no horizon
        return table.squeeze(-2)
    least, best = by[..., 0].min(-1, keepdim=True)
    return of_mode(table, best) + nan_or_zero(least)
