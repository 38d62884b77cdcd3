"""Ranking modes by score, and picking modes out of a tensor."""

from __future__ import annotations

import torch
from torch import Tensor


def rank_modes(scores: Tensor, keep: int | None, last_wins_ties: bool = False) -> Tensor:
    """Indices ``[..., keep]`` of the best-scored modes, best first. A NaN score ranks first."""
    if last_wins_ties:
        return scores.shape[-1] - 1 - rank_modes(scores.flip(-1), keep)
    if keep == 1:
        return scores.max(-1, keepdim=True).indices
    return scores.sort(dim=-1, descending=True, stable=True).indices[..., :keep]


def first_modes(table: Tensor, k: int | None) -> Tensor:
    """The first ``k`` of ``[..., K, C]``."""
    return table if k is None or k >= table.shape[-2] else table.narrow(-2, 0, k)


def take_modes(values: Tensor, modes: Tensor) -> Tensor:
    """``[..., K, C]`` at ``modes`` ``[..., M]``, to ``[..., M, C]``."""
    return values.gather(-2, modes.unsqueeze(-1).expand(*modes.shape, values.shape[-1]))


def take_paths(paths: Tensor, modes: Tensor) -> Tensor:
    """``[..., K, T, D]`` at ``modes`` ``[..., M]``. Copying whole rows is far faster than ``gather``."""
    rows = paths.flatten(0, -3)
    first_rows = torch.arange(0, rows.shape[0], paths.shape[-3], device=paths.device).view(*modes.shape[:-1], 1)
    return rows.index_select(0, (first_rows + modes).flatten()).view(*modes.shape, *paths.shape[-2:])
