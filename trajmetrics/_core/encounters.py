"""Which predicted agents come too near to another of their scene."""

import torch
from torch import Tensor

from trajmetrics._core.pieces import piece_size, ragged_ranges
from trajmetrics._core.tensors import nan_or_zero
from trajmetrics._core.worlds import Worlds


@torch.no_grad()
def collided(worlds: Worlds, chosen: Tensor, threshold: float, between_steps: bool = False) -> Tensor:
    """``[R, N, W]``: 1 if the agent comes nearer than ``threshold`` to another in the ``chosen`` worlds ``[B, N, W]``.

    Only steps at which both were observed count. A NaN prediction makes its whole world NaN.
    """
    paths = worlds.paths(chosen)
    rows, groups, count, steps, _ = paths.shape
    xy = paths.movedim(-1, 0).to(worlds.dtype, memory_format=torch.contiguous_format, copy=True).contiguous()
    low = high = xy
    if worlds.forecast.mask is not None:
        hidden = ~worlds.forecast.mask.bool().reshape(rows, 1, 1, steps)
        low, high = xy.masked_fill(hidden, torch.inf), xy.masked_fill(hidden, -torch.inf)
        xy.masked_fill_(hidden, torch.nan)  # compares as false
    low, high = low.amin(-1), high.amax(-1)
    poison = worlds.spread(worlds.mean(nan_or_zero(low[0]) + nan_or_zero(low[1]))).to(worlds.dtype)

    per_row = groups * count
    low, high, xy = low.flatten(2), high.flatten(2), xy.flatten(1, 3)
    hit = xy.new_zeros(rows * per_row)
    scene, agents = worlds.slot[worlds.scored].sort()
    agents = worlds.scored.nonzero()[:, 0][agents]
    following = torch.arange(1, len(scene) + 1, device=scene.device)
    for pair in ragged_ranges(following, torch.searchsorted(scene, scene, right=True) - following, 4 * per_row):
        one, other = (agents.index_select(0, side) for side in pair)
        gaps = torch.maximum(
            low.index_select(1, one) - high.index_select(1, other),
            low.index_select(1, other) - high.index_select(1, one),
        )
        near, world = (gaps.amax(0) < threshold).nonzero(as_tuple=True)  # the paths' bounding boxes
        ends = torch.stack([one[near], other[near]]) * per_row + world
        for piece in ends.split(max(1, piece_size(xy) // steps), 1):
            offsets = xy.index_select(1, piece[0]) - xy.index_select(1, piece[1])
            hit[piece[:, _come_within(offsets, threshold, between_steps)]] = 1
    return hit.view(rows, groups, count) + poison


def _come_within(offsets: Tensor, threshold: float, between_steps: bool) -> Tensor:
    """``offsets`` is ``[2, pairs, T]``."""
    if between_steps:
        start, move = offsets[..., :-1], offsets.diff()
        share = (-(start * move).sum(0) / move.square().sum(0)).clamp(0, 1)  # NaN if they keep their offset
        offsets = torch.cat([offsets, start + share * move], -1)
    return (offsets.square().sum(0) < threshold**2).any(-1)
