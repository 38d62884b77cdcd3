"""Finding the points that may lie in each of many rectangles, without trying every pair."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.pieces import ragged_ranges
from trajmetrics._core.tensors import constants


class Points(NamedTuple):
    """Finite float64 points of S scenes.

    Attributes:
        x: Of any shape. A point is known by its flat index.
        y: Like `x`.
        scene: The scene of each point; it broadcasts to `x`.
        bounds: `[4, S]`: no point of a scene has a lower x, y, -x or -y.
    """

    x: Tensor
    y: Tensor
    scene: Tensor
    bounds: Tensor


def meets(rectangles: Tensor, scene: Tensor, bounds: Tensor) -> Tensor:
    """Whether `rectangles` `[4, R]` meet the `bounds` `[4, S]` of their scene. Both hold the lowest x, y, -x and -y."""
    return bounds.roll(2, 0).gather(1, scene.expand(4, -1)).add_(rectangles).amax(0) <= 0


def candidate_pairs(points: Points, rectangles: Tensor, scene: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Indices of points and of `rectangles` `[4, R]`: every pair where one holds the other, and some near ones.

    Rectangles are entered in the cells of a grid, and each point looks up its cell. The pairs come in pieces, sorted
    by point and then by rectangle, and no piece splits a point's pairs. This reads sizes from the device.
    """
    if not len(scene) or not points.x.numel():
        return
    scenes, index = points.bounds.shape[1], scene.expand(4, -1)
    rectangles = rectangles.maximum(points.bounds.gather(1, index))
    # The grid spans only what points and rectangles share, so that one wild point does not coarsen it.
    span = torch.zeros_like(points.bounds).scatter_reduce_(1, index, rectangles, "amin", include_self=False)
    side = math.isqrt(points.x.numel() // scenes)
    columns, rows = min(2 * side + 1, 1024), min(side // 12 + 1, 64)
    shape = constants((columns - 0.01, rows - 0.01), span, span.dtype).unsqueeze(1)
    scale = shape / (span[:2] + span[2:]).neg_().clamp_min_(1e-6)
    starts, scales = (span[:2] - 1.001 / scale).unbind(), scale.unbind()
    columns, rows = columns + 2, rows + 2  # an empty border, for the points outside

    def cell(values: Tensor, axis: int, of_scene: Tensor) -> Tensor:
        position = (values - starts[axis].take(of_scene)).mul_(scales[axis].take(of_scene))
        return position.clamp_(0, (columns, rows)[axis] - 1).int()

    left, right = cell(torch.stack([rectangles[0], -rectangles[2]]), 0, scene)
    bottom, top = cell(torch.stack([rectangles[1], -rectangles[3]]), 1, scene)
    strip, row = all_ranges(scene * rows + bottom, (top - bottom + 1).clamp_min_(0).long())
    width = (right - left + 1).clamp_min_(0).long().index_select(0, strip)
    owner, cells = all_ranges(row.mul_(columns).add_(left.index_select(0, strip)), width)
    owner = strip.index_select(0, owner.index_select(0, cells.int().sort(stable=True).indices))
    # Not bincount, which deterministic mode refuses on CUDA.
    counts = cells.new_zeros(scenes * rows * columns).scatter_add_(0, cells, torch.ones_like(cells))
    offsets = counts.cumsum(0) - counts

    homes = cell(points.x, 0, points.scene).add_(cell(points.y, 1, points.scene), alpha=columns)
    homes = homes.add_((points.scene * (rows * columns)).int()).flatten()
    for point, entry in ragged_ranges(offsets.index_select(0, homes), counts.index_select(0, homes), 16):
        yield point, owner.index_select(0, entry)


def all_ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Every pair `(i, starts[i] + j)` with `j < counts[i]`, at once."""
    owner = torch.repeat_interleave(counts)
    shifts = (starts + counts).sub_(counts.cumsum(0))
    return owner, shifts.index_select(0, owner).add_(torch.arange(len(owner), device=owner.device))
