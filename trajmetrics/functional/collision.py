"""Collisions of a planned path with logged obstacles."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.forecast.distances import squared_distances
from trajmetrics._core.geometry.boxes import boxes_meet
from trajmetrics._core.inputs.arrays import check_positions, check_shape, check_truth
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.inputs.plans import Plans, check_plans, check_size, footprints
from trajmetrics._core.inputs.values import not_a_mask
from trajmetrics._core.pieces import in_blocks, piece_size
from trajmetrics._core.tensors import Array, as_tensor

RADIUS = 1.5


def has_collision(
    path: Array,
    obstacles: Array,
    radius: float = RADIUS,
    *,
    obstacle_mask: Array | None = None,
    valid_mask: Array | None = None,
) -> Tensor:
    """Whether the path comes too near an obstacle's centre at the same step.

    It does if `|path[t] - obstacles[t, m]| < radius` for some step t and obstacle m.

    Args:
        path: Positions in metres, `[*batch, T, 2]` or `[*batch, *modes, T, 2]`.
        obstacles: Their centres in metres, `[*batch, T, M, 2]`. One that is NaN is absent.
        radius: In metres.
        obstacle_mask: `[*batch, T, M]` or `[*batch, M]`, true where an obstacle is present.
        valid_mask: `[*batch, T]`, true at the steps to check.

    Returns:
        Booleans shaped like `path` without its last two axes. A path with NaN counts as colliding.

    Examples:
        >>> has_collision(torch.tensor([[0.0, 0.0], [4.0, 0.0]]), torch.tensor([[[5.0, 0.0]], [[5.0, 0.0]]]))
        tensor(True)
    """
    inputs = check_obstacles(path, obstacles, obstacle_mask, valid_mask, as_boxes=False)
    return inputs[0].unsafe(collisions(*inputs, None, check_positive("radius", radius, or_zero=True)))


@needs_float64
def has_box_collision(
    path: Array,
    obstacles: Array,
    size: tuple[float, float],
    margin: float = 0.0,
    *,
    obstacle_mask: Array | None = None,
    valid_mask: Array | None = None,
) -> Tensor:
    """Whether the planned box overlaps or touches an obstacle's box at the same step. Both are oriented.

    Args:
        path: x and y of the box's centre in metres, and its heading in radians: `[*batch, T, 3]` or
            `[*batch, *modes, T, 3]`.
        obstacles: `[*batch, T, M, 5]`: x, y, heading, length and width. One that is NaN or of size 0 is absent.
        size: The length and width of the planned box, in metres.
        margin: Also count a clearance below this many metres, which is a close encounter.
        obstacle_mask: `[*batch, T, M]` or `[*batch, M]`, true where an obstacle is present.
        valid_mask: `[*batch, T]`, true at the steps to check.

    Returns:
        Booleans shaped like `path` without its last two axes. A path with NaN counts as colliding.

    Examples:
        >>> path, parked = torch.zeros(1, 3), torch.tensor([[[0.0, 2.5, 0.0, 4.0, 2.0]]])  # 0.5 m between the sides
        >>> has_box_collision(path, parked, (4.0, 2.0)), has_box_collision(path, parked, (4.0, 2.0), margin=1.0)
        (tensor(False), tensor(True))
    """
    inputs = check_obstacles(path, obstacles, obstacle_mask, valid_mask, as_boxes=True)
    box, margin = check_size(() if size is None else size), check_positive("margin", margin, or_zero=True)
    return inputs[0].unsafe(collisions(*inputs, box, margin))


def check_obstacles(
    path: Array, obstacles: Array, obstacle_mask: Array | None, valid_mask: Array | None, as_boxes: bool
) -> tuple[Plans, Tensor, Tensor | None]:
    """The plans, the obstacles `[S, T, M, D]` and where they are present."""
    path = check_positions(path, "path")
    obstacles = check_truth(obstacles, "obstacles", path).detach()
    path = path.to(obstacles.device)
    plans = check_plans(path, obstacles, "obstacles", valid_mask, with_heading=as_boxes)
    channels, layout = (5, "x, y, heading, length, width") if as_boxes else (2, "x, y")
    if obstacles.shape[-3] != path.shape[-2] or (obstacles.shape[-1] != 5 if as_boxes else obstacles.shape[-1] < 2):
        raise ValueError(
            f"obstacles must be [*batch, T, M, ({layout})] with the T steps of path {tuple(path.shape)}, got "
            f"{tuple(obstacles.shape)}. If it is [*batch, M, T, D], use obstacles.transpose(-3, -2)."
        )
    shape, present = (len(plans.paths), *obstacles.shape[-3:-1]), None
    if obstacle_mask is not None:
        present = as_tensor(obstacle_mask, "obstacle_mask", path)
        if present.shape == obstacles.shape[:-3] + shape[2:]:
            present = present.unsqueeze(-2).expand(obstacles.shape[:-1])
        present = check_shape(present, "obstacle_mask", obstacles.shape[:-1], "[*batch, T, M]", path).reshape(shape)
        plans, present = plans.with_faults(not_a_mask(present)), present.bool()
    obstacles = obstacles[..., :channels].reshape(*shape, channels)
    if as_boxes:  # zero padding would stand just where a plan in the car's frame starts
        has_size = (obstacles[..., 3] != 0) | (obstacles[..., 4] != 0)
        present = has_size if present is None else present & has_size
    return plans, obstacles, present


def collisions(
    plans: Plans, obstacles: Tensor, present: Tensor | None, size: tuple[float, float] | None, distance: float
) -> Tensor:
    """1, 0 or NaN for each path. `distance` is the radius, or with a `size`, the margin between boxes."""

    def hits(scenes: slice, paths: Tensor) -> Tensor:
        if not obstacles.shape[2]:
            return torch.zeros_like(paths[..., 0], dtype=torch.bool)
        # Channels apart, so that M runs in vectors.
        others = obstacles[scenes, None].movedim(-1, 0).clone(memory_format=torch.contiguous_format)
        others[:2].nan_to_num_(torch.inf, torch.inf, torch.inf)
        if present is not None:
            others[0].masked_fill_(~present[scenes, None], torch.inf)
        if size is not None:
            meet = boxes_meet(footprints(paths, size).unsqueeze(3), others.movedim(0, -1), None, margin=distance)
            return meet.view(torch.uint8).amax(-1).bool()
        squares = squared_distances(paths.unsqueeze(3), others.movedim(0, -1))
        return squares.amin(-1) < distance**2

    return plans.flags(in_blocks(hits, plans.paths, piece_size(obstacles) // max(1, 4 * obstacles.shape[1:3].numel())))
