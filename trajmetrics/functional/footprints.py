"""Whether the ego's footprint meets an obstacle, as each nuScenes planning protocol tests it.

Every test takes paths `[S, 6, P, 2]`, P of them for each sample, and gives `[S, 6, P]` in their dtype: 1 for a
collision, 0 for none, and NaN where something that the test reads is not finite.
"""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.geometry.boxes import TOUCH, Boxes, separation
from trajmetrics._core.tensors import constants, nan_or_zero

EGO_LENGTH, EGO_WIDTH, EGO_OFFSET = 4.084, 1.85, 0.5
COARSE_GRID, FINE_GRID = 200, 1000  # cells along each side, of 0.5 m and 0.1 m
UPRIGHT_ROWS, UPRIGHT_COLUMNS = 8, 4
TURNED_AHEAD, TURNED_LEFT = range(494, 535), range(491, 509)  # the footprint's cells at the origin
FINE_CENTRE = (FINE_GRID - 1) / 2


def upright_hits(paths: Tensor, occupancy: Tensor, signs: tuple[int, int], first_row: int) -> Tensor:
    """UniAD, ST-P3 and VAD: a block of cells that never turns. `signs` say which way x and y run in the grid."""
    cells = _upright_cells(paths, signs, first_row)
    return _any_occupied(occupancy, cells, paths.dtype) + _nan_unless_finite(paths)


def turned_hits(paths: Tensor, occupancy: Tensor) -> Tensor:
    """BEV-Planner: a block of finer cells, turned along the move that led to the waypoint."""
    moves = paths - _previous(paths)
    return _any_occupied(occupancy, _turned_cells(paths, moves), paths.dtype) + _nan_unless_finite(moves)


@needs_float64
def box_hits(paths: Tensor, boxes: Tensor, boxes_valid: Tensor | None) -> Tensor:
    """SparseDrive: the exact rectangle against `boxes` `[S, 6, A, 5]`. Touching counts."""
    points = paths.double()
    span = points[:, -1:] - points[:, :1]
    chords = torch.cat([points[:, 1:], points[:, -1:]], 1) - _previous(points)
    cos, sin = _directions(chords, shortest=0)
    standing = _lengths(span) < 0.5
    cos, sin = cos.masked_fill(standing, 0), sin.masked_fill(standing, 1)
    half_sizes = constants((EGO_LENGTH / 2, EGO_WIDTH / 2), points, torch.float64)
    centre = points[..., 0] + EGO_OFFSET * cos, points[..., 1] + EGO_OFFSET * sin
    ego = Boxes(*(part.unsqueeze(-1) for part in (*centre, cos, sin)), *half_sizes)

    others = Boxes.of(boxes.double().unsqueeze(2))
    present = ~(others.x + others.y).isnan() if boxes_valid is None else boxes_valid.bool().unsqueeze(2)
    present = present & (others.half_length + others.half_width != 0)
    gaps = separation(ego, others).where(present, 1)
    hits = (gaps <= TOUCH).any(-1) + (gaps * 0).sum(-1) + _nan_unless_finite(points + chords + span)
    return hits.to(paths.dtype)


@needs_float64
def _upright_cells(paths: Tensor, signs: tuple[int, int], first_row: int) -> Tensor:
    # In float64 like the evaluators, where x = -1e-17 still lies in the cell of 0.
    scale, first = (constants(pair, paths, torch.float64) for pair in ((2 * signs[0], 2 * signs[1]), (98, first_row)))
    corner = (paths * scale + first).nan_to_num_(0).clamp_(-COARSE_GRID, COARSE_GRID).floor_().long()
    columns = (corner[..., :1] + constants(range(UPRIGHT_COLUMNS), corner)).clamp_(0, COARSE_GRID - 1)
    rows = (corner[..., 1:] + constants(range(UPRIGHT_ROWS), corner)).clamp_(0, COARSE_GRID - 1)
    return columns.unsqueeze(-1).add(rows.unsqueeze(-2), alpha=COARSE_GRID).flatten(-2)


@needs_float64
def _turned_cells(paths: Tensor, moves: Tensor) -> Tensor:
    cos, sin = (part.nan_to_num(0).to(paths.dtype)[..., None, None] for part in _directions(moves.double(), shortest=1))
    ahead = constants(TURNED_AHEAD, paths, paths.dtype) - FINE_CENTRE
    left = constants(TURNED_LEFT, paths, paths.dtype).unsqueeze(-1) - FINE_CENTRE
    waypoints = ((10 * paths).double() + FINE_GRID // 2).nan_to_num_(0).floor_().to(paths.dtype)
    columns, rows = ahead * cos - left * sin, ahead * sin + left * cos
    for offsets, waypoint in zip((columns, rows), waypoints.unbind(-1)):
        # round(offset + 499.5) is floor(offset) + 500, and the waypoint's cell holds the 500.
        offsets.floor_().add_(waypoint[..., None, None]).clamp_(0, FINE_GRID - 1)
    return columns.add_(rows, alpha=FINE_GRID).flatten(-2).long()


def _any_occupied(occupancy: Tensor, cells: Tensor, dtype: torch.dtype) -> Tensor:
    """Look up the flat indices `cells` `[S, 6, P, C]`. The rest of the grid is never read."""
    found = occupancy.flatten(-2).gather(-1, cells.flatten(-2)).view(cells.shape)
    # The CPU reduces bytes many times faster than booleans.
    largest = (found.view(torch.uint8) if found.dtype == torch.bool else found.abs_()).amax(-1)
    return (largest != 0) + nan_or_zero(largest.to(dtype))


def _previous(paths: Tensor) -> Tensor:
    """The waypoint before each one; the origin before the first."""
    return torch.cat([torch.zeros_like(paths[:, :1]), paths[:, :-1]], 1)


def _lengths(moves: Tensor) -> Tensor:
    return (moves[..., 0].square() + moves[..., 1].square()).sqrt()


def _directions(moves: Tensor, shortest: float) -> tuple[Tensor, Tensor]:
    """Cosine and sine. A move of no length, or under `shortest`, has the heading 0."""
    lengths = _lengths(moves)
    short = (lengths < shortest) | (lengths == 0)
    return (moves[..., 0] / lengths).masked_fill(short, 1), (moves[..., 1] / lengths).masked_fill(short, 0)


def _nan_unless_finite(points: Tensor) -> Tensor:
    return (points[..., 0] + points[..., 1]) * 0
