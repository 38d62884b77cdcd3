"""The Rater Feedback Score of Waymo's end-to-end driving benchmark."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_indices, check_positions, check_shape, check_truth
from trajmetrics._core.inputs.values import far_from_origin
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tensors import Array, as_tensor, constants, step_indices, widen

KEYS = ("rfs", "in_trust_region")
STEPS = 20
SCORED_STEPS, LATERAL_TOLERANCES = (11, 19), (1.0, 1.8)  # at 3 s and 5 s, in metres
LONGITUDINAL_FACTOR = 4
SLOW, FAST = 1.4, 11.0  # m/s; the tolerances double between them
RATED_PATHS, UNRATED, BEST_RATING, FLOOR = 3, -1, 10, 4
BAD_RATING = (
    "a rater_score outside 0 to 10 (-1 marks an unrated path), a rater_len beyond the points given, or NaN in a rated "
    "path or in initial_speed (give rater_len if the paths are padded)"
)


class Feedback(NamedTuple):
    rfs: Tensor  # [*batch, *modes]
    in_trust_region: Tensor  # the same, as 0 or 1
    rated: Tensor  # [*batch]
    faults: dict[str, Tensor]  # the frames whose scores are NaN for bad input


def compute_rater_feedback(
    pred_xyz: Array, rater_xyz: Array, rater_score: Array, initial_speed: Array, *, rater_len: Array | None = None
) -> dict[str, Tensor]:
    """Waymo's Rater Feedback Score of each candidate path, from 0 to 10, for use as a reward too.

    At 3 s and 5 s, the offset from a rated path is split into `lon` along it and `lat` across it. With
    `z = max(|lat| / tol, |lon| / (4 tol))`, the pair scores `rater_score * 0.1 ** max(z - 1, 0)`. `tol` is 1 m at 3 s
    and 1.8 m at 5 s from 11 m/s on, and shrinks linearly to half of that at 1.4 m/s. The score is the best over the
    rated paths at each time, averaged over the two times. A path is in the trust region if one rated path has `z <= 1`
    at both times. If it is not, it scores at least 4.

    Args:
        pred_xyz: `[*batch, *modes, 20, D]`, with any number of mode axes or none: metres from the rear axle at 0.25 to
            5 s, x forward and y left. Further channels are ignored.
        rater_xyz: The rated paths, `[*batch, R, L, D]`. The first three count, and the first 20 points of each. A
            shorter path stays at its last point.
        rater_score: Their ratings from 0 to 10, `[*batch, R]`; -1 marks a path without one.
        initial_speed: The ego's speed in m/s, `[*batch]`.
        rater_len: How many points each rated path has, `[*batch, R]`; 0 marks an absent path. By default, L.

    Returns:
        `rfs`, and `in_trust_region` as 0 or 1, each `[*batch, *modes]`. Both are NaN for a frame without a rated path
        or with a bad rating, and for a candidate that is not finite at 3 s or 5 s.

    Examples:
        >>> rated = torch.arange(1.0, 21.0)[:, None] * torch.tensor([3.0, 0.0])  # straight on at 12 m/s
        >>> candidates = torch.stack([rated, rated + torch.tensor([0.0, 2.0]), -rated])
        >>> compute_rater_feedback(candidates, rated[None], [10.0], 12.0)
        {'rfs': tensor([10.0000,  4.3713,  4.0000]), 'in_trust_region': tensor([1., 0., 0.])}
    """
    return dict(zip(KEYS, rater_feedback(pred_xyz, rater_xyz, rater_score, initial_speed, rater_len)[:2]))


def rater_feedback(
    pred_xyz: Array, rater_xyz: Array, rater_score: Array, initial_speed: Array, rater_len: Array | None
) -> Feedback:
    pred = check_positions(pred_xyz, "pred_xyz")
    paths = check_truth(rater_xyz, "rater_xyz", pred)
    batch, modes = _check_shapes(pred.shape, paths.shape)
    by_path = "[*batch, R], one for each path of rater_xyz"
    ratings = check_shape(rater_score, "rater_score", paths.shape[:-2], by_path, paths)
    speed = check_shape(initial_speed, "initial_speed", batch, "[*batch], one speed for each frame", paths)
    if rater_len is None:
        lengths = torch.full_like(ratings, paths.shape[-2], dtype=torch.int64)
    else:
        lengths = check_indices(rater_len, "rater_len", paths.shape[:-2], by_path, paths)

    points = widen(as_tensor(pred, "pred_xyz", paths)[..., SCORED_STEPS[0] :: SCORED_STEPS[1] - SCORED_STEPS[0], :2])
    dtype, frames, count = torch.promote_types(points.dtype, paths.dtype), batch.numel(), paths.shape[-3]
    rows = [
        points.to(dtype).reshape(frames, modes.numel(), 2, 2),
        paths.reshape(frames, *paths.shape[-3:])[..., :STEPS, :2].to(dtype),
        ratings.to(dtype).reshape(frames, count),
        lengths.reshape(frames, count).clamp_max(STEPS),
        speed.to(dtype).reshape(frames),
    ]
    rfs, trusted, used, bad = in_pieces(_score, rows, 1, frames * count * 4 * max(modes.numel(), STEPS // 2))
    faults = far_from_origin(paths[..., 0, :2].reshape(frames, count, 2), used)
    for far in faults.values():
        rfs, trusted = (values.masked_fill(far.unsqueeze(-1), torch.nan) for values in (rfs, trusted))
    faults[BAD_RATING] = bad
    return Feedback(rfs.reshape(batch + modes), trusted.reshape(batch + modes), used.any(1).view(batch), faults)


def _check_shapes(pred: torch.Size, paths: torch.Size) -> tuple[torch.Size, torch.Size]:
    """The batch axes and the mode axes."""
    batch = paths[:-3]
    shapes = f"got pred_xyz {tuple(pred)} and rater_xyz {tuple(paths)}"
    if len(paths) < 3 or len(pred) < len(batch) + 2 or pred[: len(batch)] != batch:
        raise ValueError(
            "pred_xyz [*batch, 20, D] or [*batch, K, 20, D] must have the batch axes of rater_xyz [*batch, R, L, D]; "
            f"nothing broadcasts; {shapes}."
        )
    if pred[-2] != STEPS or min(pred[-1], paths[-1]) < 2:
        raise ValueError(
            "pred_xyz needs 20 steps, at 0.25, 0.5 ... 5 s and without the present, and both need x and y in their "
            f"last axis; {shapes}."
        )
    if 0 in pred[len(batch) :] or 0 in paths[-3:]:
        raise ValueError(f"There is no mode, rated path or point to score; {shapes}. Mark absent paths with rater_len.")
    return batch, pred[len(batch) : -2]


def _score(points: Tensor, paths: Tensor, ratings: Tensor, lengths: Tensor, speed: Tensor) -> tuple[Tensor, ...]:
    """`points` `[S, K, 2, 2]` are the candidates at the two times. The work is laid out `[S, R, 2, K]`."""
    used = (lengths != 0) & (ratings != UNRATED)
    if used.shape[1] > RATED_PATHS:
        used &= used.cumsum(1) <= RATED_PATHS
    anchors = _anchors(paths.detach(), lengths).where(used[..., None, None], 0)
    ratings = ratings.where(used, 0)
    fits = (ratings >= 0) & (ratings <= BEST_RATING) & (lengths >= 0) & (lengths <= paths.shape[2])
    rated = used.any(1)
    bad = (used & ~fits).any(1) | (rated & ~(anchors.flatten(1).sum(1) + speed).isfinite())

    scale = (0.5 + 0.5 * (speed - SLOW) / (FAST - SLOW)).clamp(0.5, 1).nan_to_num(1)
    tolerance = scale.view(-1, 1, 1, 1) * constants(LATERAL_TOLERANCES, scale, scale.dtype).unsqueeze(-1)
    x, y = points.permute(3, 0, 2, 1).contiguous().unsqueeze(2)
    anchor_x, anchor_y, cos, sin = anchors.unsqueeze(-1).unbind(-2)
    dx, dy = x - anchor_x, y - anchor_y
    z = torch.maximum((dy * cos - dx * sin).abs(), (dx * cos + dy * sin).abs() / LONGITUDINAL_FACTOR) / tolerance
    # Beyond 30, exp would take the CPU's slow path for tiny numbers.
    decay = ((z - 1).clamp(0, 30) * -math.log(10)).exp()
    early, late = (ratings[..., None, None] * decay).amax(1).unbind(1)
    trusted = (z.detach().amax(2).le_(1) * used.unsqueeze(-1)).amax(1)
    rfs = torch.maximum((early + late) / 2, FLOOR * (1 - trusted))
    poison = (x + y).detach().sum((1, 2)).mul_(0).masked_fill_((bad | ~rated).unsqueeze(-1), torch.nan)
    return rfs + poison, trusted + poison, used, bad


def _anchors(paths: Tensor, lengths: Tensor) -> Tensor:
    """`[S, R, 2, 4]`: x, y and the direction's cosine and sine, of each rated path at the two times.

    The direction is that of the last move that has a length. Two points in front of the path supply the first move,
    from the origin, and the direction of a path that never moves.
    """
    start = constants((-1, 0, 0, 0), paths, paths.dtype).view(2, 1, 1, 2).expand(2, *paths.shape[:2], 2)
    points = torch.cat([start, paths.movedim(-1, 0)], -1)  # [2, S, R, 2 + L]
    moves = points[..., 1:] - points[..., :-1]
    sizes = torch.maximum(*moves.abs())
    ends = lengths.clamp(0, paths.shape[2]).unsqueeze(-1).minimum(constants(SCORED_STEPS, lengths) + 1)
    moved = (sizes.nan_to_num(1).sign_() * step_indices(sizes)).unsqueeze(-2)  # each move's number, or 0
    last_move = (moved * (step_indices(sizes) <= ends.unsqueeze(-1))).amax(-1).long()
    along = moves.gather(-1, last_move.expand(2, -1, -1, -1)) / sizes.gather(-1, last_move)  # no square underflows
    direction = along / torch.add(*along.square()).sqrt()
    return torch.stack([*points.gather(-1, (ends + 1).expand(2, -1, -1, -1)), *direction], -1)
