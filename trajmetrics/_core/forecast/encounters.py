"""Which predicted agents come too near to another of their scene."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.modes import take_modes
from trajmetrics._core.forecast.worlds import Worlds
from trajmetrics._core.pieces import piece_size, ragged_ranges
from trajmetrics._core.tensors import nan_or_zero


@torch.no_grad()
def collided(worlds: Worlds, chosen: Tensor, threshold: float, between_steps: bool = False) -> Tensor:
    """``[R, N, W]``: 1 if the agent comes nearer than ``threshold`` to another in the ``chosen`` worlds ``[B, N, W]``.

    Only steps at which both were observed count. A NaN prediction makes its whole world NaN.
    """
    pred, mask = worlds.forecast.pred, worlds.forecast.mask
    agents = worlds.scored.nonzero()[:, 0]
    scene, order = worlds.slot[agents].sort()
    agents = agents[order]
    hidden = None if mask is None else ~mask.bool()
    modes = chosen if worlds.order is None else worlds.order.gather(-1, chosen)

    hits = pred.new_zeros(worlds.rows, *chosen.shape[1:], dtype=worlds.dtype)
    rows_at_once = max(1, 2 * piece_size(pred) // pred.shape[1:].numel())
    cuts = torch.searchsorted(scene, scene[::rows_at_once].contiguous()).unique().tolist()  # between whole scenes
    for start, stop in zip(cuts, [*cuts[1:], len(scene)]):
        here, their_scene = agents[start:stop], scene[start:stop]
        paths = take_modes(pred.index_select(0, here), modes[their_scene])[..., :2]
        xy = paths.movedim(-1, 0).to(worlds.dtype).contiguous()
        hits[here] = _hits(xy, None if hidden is None else hidden[here], their_scene, threshold, between_steps)
    return hits + worlds.spread(worlds.mean(nan_or_zero(hits))).to(worlds.dtype)


def _hits(xy: Tensor, hidden: Tensor | None, scene: Tensor, threshold: float, between_steps: bool) -> Tensor:
    """1, 0 or NaN ``[R, N, W]`` for a temporary ``[2, R, N, W, T]`` of agents in the order of their ``scene``."""
    low = high = xy
    if hidden is not None:
        low, high = xy.masked_fill(hidden, torch.inf), xy.masked_fill(hidden, -torch.inf)
        xy.masked_fill_(hidden, torch.nan)  # compares as false
    shape, per_row = xy.shape[1:4], xy.shape[2:4].numel()
    low, high, xy = low.amin(-1).flatten(2), high.amax(-1).flatten(2), xy.flatten(1, 3)
    hit = xy.new_zeros(shape.numel())
    following = torch.arange(1, len(scene) + 1, device=scene.device)
    for one, other in ragged_ranges(following, torch.searchsorted(scene, scene, right=True) - following, 4 * per_row):
        gaps = torch.maximum(
            low.index_select(1, one) - high.index_select(1, other),
            low.index_select(1, other) - high.index_select(1, one),
        )
        near, world = (gaps.amax(0) < threshold).nonzero(as_tuple=True)  # the paths' bounding boxes
        ends = torch.stack([one[near], other[near]]) * per_row + world
        for piece in ends.split(max(1, piece_size(xy) // xy.shape[-1]), 1):
            offsets = xy.index_select(1, piece[0]) - xy.index_select(1, piece[1])
            hit[piece[:, _come_within(offsets, threshold, between_steps)]] = 1
    return hit.where((high - low).sum(0).isfinite().flatten(), torch.nan).view(shape)


def _come_within(offsets: Tensor, threshold: float, between_steps: bool) -> Tensor:
    """``offsets`` is ``[2, pairs, T]``."""
    if between_steps:
        start, move = offsets[..., :-1], offsets.diff()
        share = (-(start * move).sum(0) / move.square().sum(0)).clamp(0, 1)  # NaN if they keep their offset
        offsets = torch.cat([offsets, start + share * move], -1)
    return (offsets.square().sum(0) < threshold**2).any(-1)
