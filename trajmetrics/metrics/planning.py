"""MaxJerk, PDMScore and CornerDistance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.functional import corners, pdm
from trajmetrics.functional.comfort import jerk_scores
from trajmetrics.metrics.base import TrajectoryMetric

BAD_PART = "a part of the score outside [0, 1]"


class MaxJerk(TrajectoryMetric):
    """``max_jerk``: the mean of ``functional.max_jerk`` over all paths. ``update(path, valid_mask=None)``."""

    def __init__(self, *, dt: float = 0.1, **kwargs: Any) -> None:
        super().__init__(["max_jerk"], {"dt": check_positive("dt", dt)}, **kwargs)

    def measure(self, path: Array, valid_mask: Array | None = None, *, scene_index: Array | None = None) -> Scores:
        scores = jerk_scores(path, self.settings["dt"], valid_mask)
        check_scene_index(scene_index, scores.values.shape[:-1], scores.values)
        return scores


class PDMScore(TrajectoryMetric):
    """``pdm_score``: the mean of ``functional.pdm_score``, whose five parts ``update`` takes."""

    higher_is_better = True
    faults = (BAD_PART,)

    def __init__(self, *, weights: Sequence[float] = pdm.DEFAULT_WEIGHTS, **kwargs: Any) -> None:
        super().__init__(["pdm_score"], {"weights": pdm.check_weights(weights)}, **kwargs)

    def measure(self, no_collision: Any, drivable: Any, progress: Any, time_to_collision: Any, comfort: Any) -> Scores:
        parts = pdm.stack_parts((no_collision, drivable, progress, time_to_collision, comfort))
        outside = pdm.out_of_range(parts, 0)
        values = pdm.combine(parts, self.settings["weights"]).masked_fill(outside, torch.nan)
        return Scores(("pdm_score",), values.unsqueeze(-1), faults={BAD_PART: outside})


class CornerDistance(TrajectoryMetric):
    """``corner_distance`` by ``functional.compute_grouped_corner_distance``. The default ``dims`` are Alpamayo's.

    ``update(pred_xyz, pred_rot, gt_xyz, gt_rot, valid_mask=None)``.
    """

    def __init__(
        self, *, dims: Sequence[float] = (4.0, 3.0, 2.0), disable_summary: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(corners.KEYS[: 1 if disable_summary else 2], {"dims": corners.check_dims(dims)}, **kwargs)
        self.disable_summary = disable_summary

    def measure(
        self, pred_xyz: Array, pred_rot: Array, gt_xyz: Array, gt_rot: Array, valid_mask: Array | None = None
    ) -> Scores:
        dims = self.settings["dims"]
        return corners.corner_scores(pred_xyz, pred_rot, gt_xyz, gt_rot, dims, self.disable_summary, valid_mask)
