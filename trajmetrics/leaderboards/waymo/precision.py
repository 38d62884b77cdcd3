"""Trajectory-shape buckets, and mean average precision from the kept scores."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import last_observed, points_at_steps
from trajmetrics._core.geometry.shapes import RIGHT_TURN, RIGHT_U_TURN, classify
from trajmetrics._core.tensors import nan_or_zero
from trajmetrics.leaderboards.waymo.inputs import Config, Groups

BUCKETS = 7

# The columns of a record: one for each mode of each group. A label for each measurement step follows.
TYPE, BUCKET, IS_FIRST_MODE, SCORE, LABELS = range(5)
UNDEFINED, MISS, BEST_MATCH, FURTHER_MATCH = -1, 0, 1, 2


def shapes(track: Tensor, valid: Tensor, now: int) -> Tensor:
    """The shape of each track ``[..., steps, 7]`` from step ``now`` to its last valid one; -1 if it has none."""
    last = last_observed(valid)
    x, y, _, _, heading, vx, vy = track[..., now, :].double().unbind(-1)
    end = points_at_steps(track, last, 7).squeeze(-2).double()
    speed = torch.maximum(vx.square() + vy.square(), end[..., 5:].square().sum(-1))
    shape = classify(end[..., 0] - x, end[..., 1] - y, heading, end[..., 4], speed)
    return shape.where(valid[..., now] & (last[..., 0] > now), -1)


def records(groups: Groups, config: Config, matches: Tensor, defined: Tensor) -> Tensor:
    """``[G, K, LABELS + H]`` in float32, from ``matches`` ``[G, K, H]`` that are ``defined`` ``[G, H]``."""
    shape = shapes(groups.track, groups.valid, config.track_history_samples).amax(1)
    bucket = shape.masked_fill(shape == RIGHT_U_TURN, RIGHT_TURN)
    scores, order = groups.scores[:, : matches.shape[1]].sort(descending=True)
    matches = matches.float().gather(1, order.unsqueeze(-1).expand_as(matches))
    labels = matches * (matches == 1).cumsum(1).clamp_max(FURTHER_MATCH) + nan_or_zero(scores).unsqueeze(-1)
    labels = labels.where((defined & (bucket >= 0).unsqueeze(1)).unsqueeze(1), UNDEFINED)
    first = torch.arange(scores.shape[1], device=scores.device) == 0
    head = torch.broadcast_tensors(groups.type[:, None], bucket[:, None], first, scores)
    return torch.cat([torch.stack([column.float() for column in head], -1), labels], -1)


def mean_average_precisions(rows: Tensor) -> tuple[Tensor, Tensor]:
    """mAP and soft mAP ``[2, H]`` of the records of one type, sorted by falling score; and which H have samples."""
    horizons = rows.shape[1] - LABELS
    totals = rows.new_zeros(2, horizons, dtype=torch.float64)
    buckets = torch.zeros_like(totals[0])
    for bucket in range(BUCKETS):
        columns = rows[rows[:, BUCKET] == bucket].t().contiguous()
        labels = columns[LABELS:]
        groups = ((labels != UNDEFINED) * columns[IS_FIRST_MODE].bool()).sum(1)
        # Among equal scores false positives come first, so precision peaks at the end of each run of them.
        ends = columns[SCORE].unique_consecutive(return_counts=True)[1].cumsum(0) - 1
        best, misses, further = (
            (labels == label).cumsum(1)[:, ends].double() for label in (BEST_MATCH, MISS, FURTHER_MATCH)
        )
        totals += average_precisions(best, misses, further, groups) + nan_or_zero(labels).sum(1)
        buckets += groups > 0
    return totals / buckets, buckets > 0


def average_precisions(best: Tensor, misses: Tensor, further: Tensor, groups: Tensor) -> Tensor:
    """AP and soft AP `[2, ...]` of `groups` `[...]`, from each label's count down to each score, `[..., scores]`."""
    precision = best / torch.stack([best + misses + further, best + misses]).clamp_min(1)
    envelope = precision.flip(-1).cummax(-1).values.flip(-1)
    gained = best.diff(prepend=best.new_zeros(*best.shape[:-1], 1))
    return (gained * envelope).sum(-1) / groups.clamp_min(1)
