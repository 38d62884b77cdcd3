"""Points against lines `[S, M]` of float64 vertices, which are padded with their last one or with NaN."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from trajmetrics._core.geometry.grid import Points, candidate_pairs, meets
from trajmetrics._core.pieces import in_blocks, piece_size

STRETCH = 16  # segments that are kept or passed over together
_TICKS = 2.0**36  # to a metre. Lengths are summed as integers, since deterministic mode refuses floats on CUDA


def arc_length(x: Tensor, y: Tensor, line_x: Tensor, line_y: Tensor) -> Tensor:
    """How far along its scene's line the place nearest to each point `[S, Q]` lies; the first such place on a tie."""
    line = torch.stack([line_x, line_y])
    line = pad(line, (0, -(line.shape[-1] - 1) % STRETCH), value=torch.nan)
    runs = line.diff()
    lengths = runs.square().sum(0).sqrt_().nan_to_num_(0)
    ends = (lengths * _TICKS).round_().long().cumsum(-1).double().div_(_TICKS)
    segments = torch.cat([line[..., :-1], runs, torch.stack([lengths, ends])])
    segments = segments.unflatten(-1, (-1, STRETCH))
    reach = segments[4].sum(-1)
    reach[:, 0] += 1e-6  # a line of no length still has its first stretch
    anchors = segments[:2, ..., 0].masked_fill(reach == 0, torch.inf)

    def project(scenes: slice, points: Tensor) -> Tensor:
        px, py = points.unsqueeze(-1).unbind(2)
        to_anchor = (px - anchors[0, scenes, None]).square_().add_((py - anchors[1, scenes, None]).square_()).sqrt_()
        may_be_nearest = to_anchor <= to_anchor.amin(-1, keepdim=True) + (reach[scenes, None] + 1e-6)
        scene, point, stretch = may_be_nearest.nonzero(as_tuple=True)
        point, stretch = scene * px.shape[1] + point, scene * reach.shape[1] + stretch
        x0, y0, run_x, run_y, length, end = segments[:, scenes].flatten(1, 2).index_select(1, stretch)
        share, gaps = _project(px.take(point)[:, None] - x0, py.take(point)[:, None] - y0, run_x, run_y)
        gap, nearest = gaps.nan_to_num_(torch.inf).min(1, keepdim=True)
        gap, arc = gap[:, 0], (end - (1 - share) * length).gather(1, nearest)[:, 0]
        unset = px.new_full((px.numel(),), torch.inf)
        arc = arc.masked_fill_(gap > unset.scatter_reduce(0, point, gap, "amin").index_select(0, point), torch.inf)
        return unset.scatter_reduce_(0, point, arc, "amin").view(px.shape[:2])

    return in_blocks(project, torch.stack([x, y], -1), piece_size(x) // (4 * reach.shape[1] + 16 * STRETCH))


def near_line(points: Points, line_x: Tensor, line_y: Tensor, distance: float) -> Tensor:
    """Whether each point is at most `distance` from its scene's line."""
    x0, y0, x1, y1 = (part.flatten() for part in (line_x[:, :-1], line_y[:, :-1], line_x[:, 1:], line_y[:, 1:]))
    scene = torch.arange(len(line_x), device=x0.device).repeat_interleave(line_x.shape[1] - 1)
    around = torch.stack([x0.minimum(x1), y0.minimum(y1), -x0.maximum(x1), -y0.maximum(y1)]) - (distance + 1e-6)
    moves = (x0 != x1) | (y0 != y1)
    moves[:: line_x.shape[1] - 1] = True
    kept = (meets(around, scene, points.bounds) & moves).nonzero()[:, 0]
    segments = [values.index_select(0, kept) for values in (x0, y0, x1 - x0, y1 - y0)]
    x, y = points.x.flatten(), points.y.flatten()
    least = torch.full_like(x, torch.inf)
    for point, segment in candidate_pairs(points, around[:, kept], scene[kept]):
        x0, y0, run_x, run_y = (values.index_select(0, segment) for values in segments)
        _, gaps = _project(x.index_select(0, point).sub_(x0), y.index_select(0, point).sub_(y0), run_x, run_y)
        least.scatter_reduce_(0, point, gaps, "amin")
    return least.view(points.x.shape) <= distance**2


def _project(dx: Tensor, dy: Tensor, run_x: Tensor, run_y: Tensor) -> tuple[Tensor, Tensor]:
    """For points at `dx`, `dy` from a segment's start: the share of it up to the nearest place, and the squared gap."""
    squares = (run_x * run_x).add_(run_y * run_y).clamp_min_(1e-300)
    share = (dx * run_x).add_(dy * run_y).div_(squares).clamp_(0, 1)
    return share, (dx - share * run_x).square_().add_((dy - share * run_y).square_())
