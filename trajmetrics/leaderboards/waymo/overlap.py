"""Whether the top mode runs into the true box of another track."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.modes import take_modes
from trajmetrics._core.geometry.boxes import boxes_meet
from trajmetrics._core.pieces import in_pieces, piece_size
from trajmetrics._core.tensors import constants, nan_or_zero
from trajmetrics.leaderboards.waymo.displacement import without_nan_padding
from trajmetrics.leaderboards.waymo.inputs import Config, Groups


def overlaps(groups: Groups, config: Config) -> Tensor:
    """``[G, H]``: 1 if a member overlaps an obstacle at or before the measurement step, else 0; NaN stays NaN."""
    count, members, modes, points, _ = groups.pred.shape
    # As in the official code, a negative sum turns the order of the scores around.
    total = groups.scores.sum(-1, keepdim=True)
    top = (groups.scores[:, :modes] / total).masked_fill(total == 0, 0).argmax(-1)
    path = take_modes(groups.pred, top.view(-1, 1, 1).expand(-1, members, 1)).squeeze(2).double()
    size = without_nan_padding(groups, config.sampled_steps)[..., 2:4]
    boxes = torch.cat([path, _headings(path).unsqueeze(-1), size.double()], -1).flatten(0, 1)
    solid = (size != 0).all(-1).flatten(0, 1)

    hits = _hits(boxes, solid, groups, config) + nan_or_zero(boxes.sum(-1)).where(solid, 0)
    so_far = hits.view(count, members, points).amax(1).cummax(-1).values.clamp_max(1)
    return so_far.index_select(1, constants(config.measurement_steps, hits)) + nan_or_zero(total)


def _headings(path: Tensor) -> Tensor:
    """At each point, the mean direction of the moves into and out of it. No move points along x."""
    dx, dy = path.diff(dim=-2).unbind(-1)
    length = (dx * dx + dy * dy).sqrt()
    cos, sin = (dx / length).masked_fill(length == 0, 1), (dy / length).masked_fill(length == 0, 0)
    cos, sin = (torch.cat([v[..., :1], v[..., :-1] + v[..., 1:], v[..., -1:]], -1) for v in (cos, sin))
    return torch.atan2(sin, cos)


def _hits(boxes: Tensor, solid: Tensor, groups: Groups, config: Config) -> Tensor:
    """``[members, P]`` for the members' ``boxes`` ``[members, P, 5]``."""
    if not len(boxes):
        return boxes[..., 0]
    scene, own = groups.scene.repeat_interleave(groups.track_index.shape[1]), groups.track_index.flatten()
    # Only tracks that are valid now are obstacles; most of a scene's slots are padding.
    obstacle_scene, obstacle_track = groups.all_valid[:, :, config.track_history_samples].nonzero(as_tuple=True)
    states = groups.all_tracks[:, :, config.sampled_steps, :5][obstacle_scene, obstacle_track]
    x, y, length, width, heading = states.movedim(-1, 0).contiguous()
    there = groups.all_valid[:, :, config.sampled_steps][obstacle_scene, obstacle_track] & (length != 0) & (width != 0)
    unknown = boxes.new_zeros(len(groups.all_tracks), boxes.shape[1]).index_add_(
        0, obstacle_scene, nan_or_zero(x + y + length + width + heading).where(there, 0).double()
    )

    bounds = _bounds(boxes[..., 0], boxes[..., 1], boxes[..., 3], boxes[..., 4], solid)
    obstacle_bounds = x.new_full((4, *groups.all_tracks.shape[:2]), torch.inf)
    obstacle_bounds[:, obstacle_scene, obstacle_track] = _bounds(x, y, length, width, there)
    row_of = obstacle_scene.new_zeros(groups.all_tracks.shape[:2])
    row_of[obstacle_scene, obstacle_track] = torch.arange(len(x), device=x.device)

    def swept_boxes_meet(scene: Tensor, own: Tensor, bounds: Tensor) -> tuple[Tensor]:
        gaps = (obstacle_bounds.index_select(1, scene) + bounds.t().roll(2, 0).unsqueeze(-1).to(x.dtype)).amax(0)
        return ((gaps < 0.01).scatter_(1, own.unsqueeze(1), False),)

    (near,) = in_pieces(swept_boxes_meet, (scene, own, bounds.t()), 1, 4 * len(scene) * row_of.shape[1])
    hits = torch.zeros_like(boxes[..., 0])
    for pairs in near.nonzero().split(max(1, piece_size(x) // (4 * boxes.shape[1]))):
        member = pairs[:, 0]
        row = row_of[scene[member], pairs[:, 1]]
        obstacles = torch.stack([part.index_select(0, row) for part in (x, y, heading, length, width)]).movedim(0, -1)
        both = solid.index_select(0, member) & there.index_select(0, row)
        hits.index_add_(0, member, boxes_meet(boxes.index_select(0, member), obstacles, both, touching=False).double())
    return hits + unknown.index_select(0, scene)


def _bounds(x: Tensor, y: Tensor, length: Tensor, width: Tensor, there: Tensor) -> Tensor:
    """``[4, tracks]``: the lowest x, y, -x and -y that a track's boxes can reach."""
    reach = (length.abs() + width.abs()) / 2
    return torch.stack(
        [(side - reach).where(there, torch.inf).nan_to_num(torch.inf).amin(-1) for side in (x, y, -x, -y)]
    )
