"""Leaving the drivable area."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.geometry.boxes import Boxes
from trajmetrics._core.geometry.polygons import points_in_polygons
from trajmetrics._core.inputs.arrays import check_indices, check_positions, check_truth
from trajmetrics._core.inputs.plans import Plans, check_plans, check_size, footprints
from trajmetrics._core.pieces import in_blocks, piece_size
from trajmetrics._core.tensors import Array


@needs_float64
def is_off_road(
    path: Array,
    polygons: Array,
    size: tuple[float, float] | None = None,
    *,
    polygon_len: Array | None = None,
    valid_mask: Array | None = None,
) -> Tensor:
    """Whether, at some step, the path lies in none of the drivable polygons. Their boundaries are drivable.

    Args:
        path: Positions in metres, `[*batch, T, 2]` or `[*batch, *modes, T, 2]`.
        polygons: Vertices in metres, `[*batch, P, V, 2]`: rings without holes, padded with NaN or their last vertex.
        size: Test the four corners of a box of this length and width, in metres. Channel 2 of `path` is then its
            heading in radians.
        polygon_len: `[*batch, P]`, how many vertices each ring has, if it is padded with anything else.
        valid_mask: `[*batch, T]`, true at the steps to check.

    Returns:
        Booleans shaped like `path` without its last two axes. A path with NaN counts as off the road.

    Examples:
        >>> road = torch.tensor([[[0.0, -2.0], [9.0, -2.0], [9.0, 2.0], [0.0, 2.0]]])
        >>> is_off_road(torch.tensor([[[4.0, 0.0]], [[4.0, 3.0]]]), road)  # two modes of one step
        tensor([False,  True])
    """
    size = check_size(size)
    plans, rings, lengths = check_map(path, polygons, polygon_len, valid_mask, size is not None)
    return plans.unsafe(off_road(plans, rings, lengths, size))


def check_map(
    path: Array, polygons: Array, polygon_len: Array | None, valid_mask: Array | None, with_heading: bool
) -> tuple[Plans, Tensor, Tensor]:
    """The plans, the rings `[S, P, V, 2]` and their lengths."""
    path = check_positions(path, "path")
    rings = check_truth(polygons, "polygons", path).detach()
    plans = check_plans(path, rings, "polygons", valid_mask, with_heading)
    if rings.shape[-1] < 2:
        raise ValueError(f"polygons must be [*batch, P, V, 2], got {tuple(rings.shape)}.")
    shape = (len(plans.paths), *rings.shape[-3:-1])
    if polygon_len is None:
        lengths = torch.full(shape[:2], shape[2], device=rings.device)
    else:
        lengths = check_indices(polygon_len, "polygon_len", rings.shape[:-2], "[*batch, P]", rings).reshape(shape[:2])
        check_lengths(lengths, shape[2])
    return plans, rings[..., :2].reshape(*shape, 2), lengths


def check_lengths(polygon_len: Tensor, vertices: int) -> None:
    if ((polygon_len < 0) | (polygon_len > vertices)).any():
        raise ValueError(f"polygon_len is out of range: a ring has from 0 to {vertices} vertices.")


def off_road(plans: Plans, rings: Tensor, lengths: Tensor, size: tuple[float, float] | None) -> Tensor:
    """1, 0 or NaN for each path."""

    def outside(scenes: slice, paths: Tensor) -> Tensor:
        poses = paths.double().nan_to_num(0, 0, 0)
        x, y = poses.movedim(-1, 0).unsqueeze(1) if size is None else Boxes.of(footprints(poses, size)).corners()
        x, y = x.transpose(0, 1), y.transpose(0, 1)  # [S, corners, modes, T]
        inside = points_in_polygons(x.flatten(1), y.flatten(1), rings[scenes], lengths[scenes], with_boundary=True)
        return ~inside.any(-1).view(x.shape).all(1)

    modes, steps = plans.paths.shape[1:3]
    cost = steps * (1 if size is None else 4) * (4 + rings.shape[1] // 8) + rings.shape[1:3].numel() // modes
    return plans.flags(in_blocks(outside, plans.paths, piece_size(rings) // cost))
