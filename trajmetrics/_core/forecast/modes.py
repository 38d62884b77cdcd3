"""Ranking modes by score, and picking modes out of a tensor."""

from __future__ import annotations

import torch
from torch import Tensor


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
    """``[..., K, H]`` at ``mode`` ``[..., 1]``, to ``[..., H]``."""
    return table.gather(-2, mode.unsqueeze(-1).expand(*mode.shape, table.shape[-1])).squeeze(-2)
