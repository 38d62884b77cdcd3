"""Which points lie in which polygons."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.pieces import ragged_ranges


def points_in_polygons(x: Tensor, y: Tensor, rings: Tensor, lengths: Tensor, with_boundary: bool) -> Tensor:
    """Booleans ``[S, Q, P]`` for finite float64 points ``[S, Q]`` and ``rings`` ``[S, P, V, 2]``.

    A ring has ``lengths`` ``[S, P]`` vertices, may be concave, and may be padded with NaN too. A point is inside if
    an odd number of edges lie straight above it. Points are sorted into a grid, so that each edge meets only the
    points between itself and the bottom of its polygon. This reads sizes from the device.
    """
    (scenes, points), polygons = x.shape, rings.shape[1]
    crossings = torch.zeros(scenes * points * polygons, dtype=torch.uint8, device=x.device)
    if not crossings.numel() or not rings.shape[2]:
        return crossings.view(scenes, points, polygons).bool()
    xy = torch.stack([x, y])
    low, high = xy.amin(-1), xy.amax(-1)
    scene, polygon, bottom, edges = _nearby_edges(rings, lengths, low, high)
    x0, y0, x1, y1 = edges

    # The grid spans only what points and edges share, so that one wild point does not coarsen it.
    index = scene.expand(2, -1)
    low = low.maximum(high.scatter_reduce(1, index, torch.stack([x0, bottom]), "amin"))
    high = high.minimum(low.scatter_reduce(1, index, torch.stack([x1, y0.maximum(y1)]), "amax"))
    columns, bands = 4 * math.isqrt(points), max(1, math.isqrt(points) // 10)

    def cell(values: Tensor, axis: int, of_scene: Tensor) -> Tensor:
        count = (columns, bands)[axis]
        scale = count / (high[axis] - low[axis]).clamp_min(1e-6)
        return ((values - low[axis][of_scene]) * scale[of_scene]).clamp_(0, count - 1).long()

    rows = torch.arange(scenes, device=x.device).unsqueeze(1)
    cells, order = ((rows * bands + cell(y, 1, rows)) * columns + cell(x, 0, rows)).flatten().int().sort(stable=True)
    counts = order.new_zeros(scenes * bands * columns + 1).scatter_add_(0, cells.long() + 1, torch.ones_like(order))
    starts = counts.cumsum(0)  # not bincount, which deterministic mode refuses on CUDA in torch 2.0
    x, y, order = x.flatten().index_select(0, order), y.flatten().index_select(0, order), order * polygons

    left, right = cell(x0, 0, scene), cell(x1, 0, scene) + 1
    lowest = cell(bottom, 1, scene)
    on_edge = []
    for edge, band in ragged_ranges(scene * bands + lowest, cell(y0.maximum(y1), 1, scene) - lowest + 1, 8):
        first, stop = (starts.index_select(0, band * columns + side.index_select(0, edge)) for side in (left, right))
        for strip, point in ragged_ranges(first, stop - first, 16):
            pair_edge = edge.index_select(0, strip)
            ax, ay, bx, by = (coordinate.index_select(0, pair_edge) for coordinate in edges)
            px, py = x.index_select(0, point), y.index_select(0, point)
            ax, ay, bx, by = ax.sub_(px), ay.sub_(py), bx.sub_(px), by.sub_(py)
            above = ay * bx - ax * by
            target = order.index_select(0, point).add_(polygon.index_select(0, pair_edge))
            crossings.scatter_add_(0, target, ((above > 0) & (ax <= 0) & (bx > 0)).view(torch.uint8))
            on_line = (above == 0).nonzero()[:, 0]
            on_edge.append(target[on_line[ax[on_line] * bx[on_line] + ay[on_line] * by[on_line] <= 0]])
    inside = crossings.bitwise_and_(crossings.new_ones(())).view(torch.bool)
    if on_edge:
        inside[torch.cat(on_edge)] = with_boundary
    return inside.view(scenes, points, polygons)


def _nearby_edges(rings: Tensor, lengths: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The edges of polygons whose bounding box meets the scene's ``low`` to ``high`` ``[2, S]``, left end first.

    Returns each one's scene, polygon and the polygon's lowest y, and ``[4, edges]``: x0, y0, x1, y1.
    """
    xy = rings.movedim(-1, 0).to(torch.float64).contiguous()
    is_vertex = (torch.arange(xy.shape[-1], device=xy.device) < lengths.unsqueeze(-1)) & ~(xy[0] + xy[1]).isnan()
    previous = torch.arange(xy.shape[-1], device=xy.device).where(is_vertex, -1).cummax(-1).values
    previous = previous.where(previous >= 0, previous[..., -1:])
    xy = xy.gather(-1, previous.clamp_min(0).expand_as(xy))  # padding repeats a vertex: edges of no length
    bottom = xy.amin(-1)
    scene, polygon = ((bottom <= high.unsqueeze(-1)) & (xy.amax(-1) >= low.unsqueeze(-1))).all(0).nonzero(as_tuple=True)
    start = xy.flatten(1, 2).index_select(1, scene * xy.shape[2] + polygon)
    end = start.roll(-1, -1)
    ring, vertex = ((start[0] != end[0]) | (start[1] != end[1])).nonzero(as_tuple=True)
    x0, y0, x1, y1 = (part.take(ring * xy.shape[3] + vertex) for part in (*start, *end))
    edges = torch.stack([x0.minimum(x1), y0.where(x0 <= x1, y1), x0.maximum(x1), y1.where(x0 <= x1, y0)])
    return scene[ring], polygon[ring], bottom[1][scene, polygon][ring], edges
