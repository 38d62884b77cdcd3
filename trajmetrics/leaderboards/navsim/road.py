"""The car against the map: drivable area, lanes, driving direction and progress."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.geometry.polygons import points_in_polygons
from trajmetrics._core.pieces import in_blocks, piece_size
from trajmetrics._core.tensors import prefix_sums
from trajmetrics.leaderboards.navsim.ego import Ego
from trajmetrics.leaderboards.navsim.scene import CAR_PARK, INTERSECTION, LANE, Scene


class Areas(NamedTuple):
    """Booleans ``[S, K, 41]``."""

    off_road: Tensor
    multiple_lanes: Tensor
    off_route: Tensor
    in_intersection: Tensor


def areas(ego: Ego, scene: Scene) -> Areas:
    box = ego.box()
    corners_x, corners_y = box.corners()
    x, y = torch.stack([*corners_x, box.x, ego.x], 1), torch.stack([*corners_y, box.y, ego.y], 1)
    inside = points_in_polygons(x.flatten(1), y.flatten(1), scene.polygon_xy, scene.polygon_len, with_boundary=False)
    inside = inside.view(torch.uint8).unflatten(1, x.shape[1:])  # [S, 6 points, K, 41, P]; bytes reduce fastest
    if not inside.shape[-1]:
        nowhere = torch.zeros_like(ego.x, dtype=torch.bool)
        return Areas(~nowhere, nowhere, ~nowhere, nowhere)
    layer, on_route = scene.polygon_layer[:, None, None], scene.polygon_on_route[:, None, None].bool()

    def among(points: Tensor, polygons: Tensor) -> Tensor:
        return points * polygons.view(torch.uint8)

    drivable = among(inside[:, :4], ((layer >= 0) & (layer <= CAR_PARK)).unsqueeze(1)).amax(-1).amin(1)
    corners_in_lane = among(inside[:, 0] + inside[:, 1] + inside[:, 2] + inside[:, 3], layer >= LANE)
    return Areas(
        off_road=drivable == 0,
        multiple_lanes=(corners_in_lane.clamp_max(1).sum(-1, dtype=torch.int16) > 1) & (corners_in_lane.amax(-1) < 4),
        off_route=among(inside[:, 4], (layer >= LANE) & on_route).amax(-1) == 0,
        in_intersection=among(inside[:, 5], layer == INTERSECTION).amax(-1) > 0,
    )


def driving_direction(ego: Ego, off_route: Tensor) -> Tensor:
    """1, 0.5 or 0 by the longest distance driven off the route's lanes within a second, ``[S, K]``."""
    box = ego.box()
    moves = torch.hypot(box.x.diff(), box.y.diff()) * off_route[..., 1:]
    longest = moves.unfold(-1, 11, 1).sum(-1).amax(-1)
    return ((longest < 2).double() + (longest < 6)) / 2


def progress(ego: Ego, centerline: Tensor) -> Tensor:
    """Metres gained along the centreline by the box's centre, ``[S, K]``; never negative."""
    box = Ego(*(values[..., :: values.shape[-1] - 1] for values in ego)).box()
    line_x, line_y = centerline.double().movedim(-1, 0).contiguous().unsqueeze(2)
    run_x, run_y = line_x.diff(), line_y.diff()
    squares = run_x.square() + run_y.square()
    lengths = squares.sqrt().nan_to_num_(0)
    ends = prefix_sums(lengths)

    def arc_length(scenes: slice, points: Tensor) -> Tensor:
        dx, dy = points[..., :1] - line_x[scenes, :, :-1], points[..., 1:] - line_y[scenes, :, :-1]
        share = ((dx * run_x[scenes] + dy * run_y[scenes]) / squares[scenes].clamp_min(1e-300)).clamp_(0, 1)
        gaps = (dx - share * run_x[scenes]).square_() + (dy - share * run_y[scenes]).square_()
        nearest = gaps.nan_to_num_(torch.inf).min(-1, keepdim=True).indices
        return (ends[scenes] - (1 - share) * lengths[scenes]).gather(-1, nearest)

    points = torch.stack([box.x.flatten(1), box.y.flatten(1)], -1)
    return (
        in_blocks(arc_length, points, piece_size(points) // (8 * ends.shape[-1]))
        .view(box.x.shape)
        .diff()[..., 0]
        .clamp_min(0)
    )
