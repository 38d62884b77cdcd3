"""Which points lie in which polygons."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.geometry.grid import Points, all_ranges, candidate_pairs, meets


class Outlines(NamedTuple):
    """The vertices of polygons `[S, P]` without their padding, ring after ring; `polygon` is a flat index."""

    x: Tensor
    y: Tensor
    polygon: Tensor
    scene: Tensor

    @classmethod
    def of(cls, rings: Tensor, lengths: Tensor) -> Outlines:
        """From `rings` `[S, P, V, 2]` of `lengths` `[S, P]` vertices. NaN is padding too."""
        starts = torch.arange(lengths.numel(), device=rings.device) * rings.shape[2]
        polygon, index = all_ranges(starts, lengths.flatten().long())
        flat, index = rings.flatten(), index.mul_(2)
        x, y = flat.index_select(0, index).double(), flat[1:].index_select(0, index).double()
        if (x + y).sum().isnan():
            real = (x + y).isnan().logical_not_().nonzero()[:, 0]
            x, y, polygon = (values.index_select(0, real) for values in (x, y, polygon))
        return cls(x, y, polygon, polygon.div(max(1, rings.shape[1]), rounding_mode="trunc"))

    def following(self) -> Tensor:
        """The index of each vertex's successor on its ring."""
        counts = self.polygon.unique_consecutive(return_counts=True)[1]
        ends = counts.cumsum(0)
        return torch.arange(1, len(self.x) + 1, device=ends.device).index_put_((ends - 1,), ends - counts)


def containing(points: Points, outlines: Outlines, with_boundary: bool) -> tuple[Tensor, Tensor]:
    """Flat indices of points, and of the polygons that hold them. This reads sizes from the device.

    A point is inside if an odd number of edges lie straight above it, so a ring may be concave, and may have holes
    that it reaches by going there and back. Each edge meets only the points between itself and its polygon's bottom.
    """
    x, y, polygon, scene = outlines
    if not len(x):
        return polygon, polygon
    polygons, following = int(polygon[-1]) + 1, outlines.following()
    next_x, next_y = x.index_select(0, following), y.index_select(0, following)
    bottom = y.new_full((polygons,), torch.inf).scatter_reduce_(0, polygon, y, "amin").index_select(0, polygon)
    shadows = torch.stack([x.minimum(next_x), bottom, x.maximum(next_x).neg_(), y.maximum(next_y).neg_()])
    near = (meets(shadows, scene, points.bounds) & ((x != next_x) | (y != next_y))).nonzero()[:, 0]
    # The left end first, so that an edge gives the same bits whichever way it is travelled.
    rightwards, other = (x <= next_x).index_select(0, near), following.index_select(0, near)
    start, end = near.where(rightwards, other), other.where(rightwards, near)
    edges = [values.index_select(0, index) for index in (start, end) for values in (x, y)]
    polygon, all_x, all_y = polygon.index_select(0, near), points.x.flatten(), points.y.flatten()

    shift, zero, found = polygons.bit_length(), x.new_zeros(()), [near[:0]]
    for point, edge in candidate_pairs(points, shadows.gather(1, near.expand(4, -1)), scene.index_select(0, near)):
        px, py = all_x.index_select(0, point), all_y.index_select(0, point)
        ax, ay, bx, by = (end.index_select(0, edge).sub_(at) for end, at in zip(edges, (px, py, px, py)))
        above = (ay * bx).sub_(ax * by)
        pair = polygon.index_select(0, edge).add_(point, alpha=1 << shift)
        crosses = torch.le(ax, zero, out=px).mul_(above.minimum(bx).gt_(zero)).bool()  # as floats, which is faster
        crossed, counts = pair.index_select(0, crosses.nonzero()[:, 0]).unique_consecutive(return_counts=True)
        inside = crossed.index_select(0, counts.bitwise_and_(counts.new_ones(())).nonzero()[:, 0])
        if not above.abs_().amin():
            on_edge = (above == 0) & (ax * bx + ay * by <= 0)
            touches = torch.stack([pair.double(), ax, ay, bx, by], 1)[on_edge]
            inside = _settle_boundary(inside, touches, with_boundary)
        found.append(inside)
    pairs = torch.cat(found)
    return pairs >> shift, pairs & ((1 << shift) - 1)


def _settle_boundary(inside: Tensor, touches: Tensor, with_boundary: bool) -> Tensor:
    """Add or remove the pairs of `touches` `[n, 5]`: a pair, and the ends of the edge that its point lies on."""
    if not len(touches):
        return inside
    if with_boundary:
        return torch.cat([inside, touches[:, 0].long()]).unique()
    touches, counts = touches.unique(dim=0, return_counts=True)
    return inside[~torch.isin(inside, touches[counts % 2 == 1, 0].long())]  # the way to a hole is no boundary


def points_in_polygons(x: Tensor, y: Tensor, rings: Tensor, lengths: Tensor, with_boundary: bool) -> Tensor:
    """Booleans `[S, Q, P]` for finite float64 points `[S, Q]` and `rings` `[S, P, V, 2]` of `lengths` `[S, P]`."""
    inside = torch.zeros(x.numel(), rings.shape[1], dtype=torch.bool, device=x.device)
    if inside.numel() and rings.shape[2]:
        bounds = torch.stack([x.amin(1), y.amin(1), -x.amax(1), -y.amax(1)])
        points = Points(x, y, torch.arange(len(x), device=x.device).unsqueeze(1), bounds)
        point, polygon = containing(points, Outlines.of(rings, _needed(rings, lengths, bounds)), with_boundary)
        column = torch.arange(rings.shape[1], device=x.device).repeat(len(x)).index_select(0, polygon)
        inside.view(-1).index_fill_(0, column.add_(point, alpha=rings.shape[1]), True)
    return inside.view(*x.shape, rings.shape[1])


def _needed(rings: Tensor, lengths: Tensor, bounds: Tensor) -> Tensor:
    """The `lengths` without padding by NaN or the last vertex, and 0 for the rings that lie outside `bounds`."""
    xy = rings.movedim(-1, 0).to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    lowest = torch.cat([xy.neg().nan_to_num_(torch.inf).amin(-1), xy.nan_to_num_(torch.inf).amin(-1)])
    # The last vertex that differs from the final one. Here NaN has become infinite, and the difference of two is none.
    differs = (xy - xy[..., -1:]).abs_().nan_to_num_(0).amax(0).sign_()
    used = differs.mul_(torch.arange(2, xy.shape[-1] + 2, device=xy.device).double()).amax(-1).long().clamp_min_(1)
    return lengths.minimum(used) * ((lowest + bounds.unsqueeze(-1)).amax(0) <= 0)
