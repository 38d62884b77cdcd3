"""MaxJerk, PDMScore and CornerDistance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from trajmetrics._core.inputs.arrays import check_positions, check_scene_index
from trajmetrics._core.inputs.options import ASSUMED_TIME_STEP, OTHER_RATES, check_positive
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.functional import corners, pdm
from trajmetrics.functional.comfort import jerk_scores
from trajmetrics.metrics.base import TrajectoryMetric

BAD_PART = "a part of the score outside [0, 1]"


class MaxJerk(TrajectoryMetric):
    """`max_jerk`: each path's largest jerk in m/s³, averaged over the paths.

    The jerk is `|p[t+3] - 3 p[t+2] + 3 p[t+1] - p[t]| / dt**3`, unsmoothed. `update(path, valid_mask=None)` takes
    `[*batch, T, D]` in metres and `[*batch, T]`.

    Args:
        dt: Seconds between steps. It must be given for paths of 6, 8, 12, 16 or 25 steps, which are rarely at 10 Hz.
        only_xy: Read channels 0 and 1 alone, so that a heading is not taken for a position.
        **options: Those of `TrajectoryMetric`.

    Examples:
        >>> MaxJerk(dt=1)(torch.tensor([[[0.0, 0.0], [1.0, 0.0], [8.0, 0.0], [27.0, 0.0]]]))
        {'max_jerk': tensor(6.)}
    """

    stages = True

    def __init__(self, *, dt: float = ASSUMED_TIME_STEP, only_xy: bool = True, **options: Any) -> None:
        super().__init__(["max_jerk"], {"dt": check_positive("dt", dt)}, **options)
        self.only_xy, self.rate_is_assumed = only_xy, dt is ASSUMED_TIME_STEP

    def measure(self, path: Array, valid_mask: Array | None = None, *, scene_index: Array | None = None) -> Scores:
        path = check_positions(path, "path")
        if self.rate_is_assumed and path.shape[-2] in OTHER_RATES:
            raise ValueError(f"Paths of {path.shape[-2]} steps are rarely at 10 Hz: give MaxJerk dt=, in seconds.")
        scores = jerk_scores(path, self.settings["dt"], valid_mask, self.only_xy)
        check_scene_index(scene_index, scores.values.shape[:-1], scores.values)
        return scores


class PDMScore(TrajectoryMetric):
    """`pdm_score`: the PDM score's formula over parts that you already have, averaged over the samples.

    `pdm_score = no_collision * drivable * (5 progress + 5 time_to_collision + 2 comfort) / 12`. `update` takes these
    five in that order, all of one shape and in [0, 1]. To score plans in NAVSIM's scenes, use `leaderboards.NavsimPDM`.

    Args:
        weights: Those of progress, time to collision and comfort.
        **options: Those of `TrajectoryMetric`.

    Examples:
        >>> PDMScore()(1.0, 1.0, torch.tensor([0.4, 1.0]), 1.0, 1.0)
        {'pdm_score': tensor(0.8750)}
    """

    stages = True
    higher_is_better = True
    faults = (BAD_PART,)

    def __init__(self, *, weights: Sequence[float] = pdm.DEFAULT_WEIGHTS, **options: Any) -> None:
        super().__init__(["pdm_score"], {"weights": pdm.check_weights(weights)}, **options)

    def measure(self, no_collision: Any, drivable: Any, progress: Any, time_to_collision: Any, comfort: Any) -> Scores:
        parts = pdm.stack_parts((no_collision, drivable, progress, time_to_collision, comfort))
        outside = pdm.out_of_range(parts, 0)
        values = pdm.combine(parts, self.settings["weights"]).masked_fill(outside, torch.nan)
        return Scores(("pdm_score",), values.unsqueeze(-1), faults={BAD_PART: outside})


class CornerDistance(TrajectoryMetric):
    """`corner_distance`: Alpamayo's distance, in metres, between like corners of the predicted and the recorded box.

    The minimum over the K modes is taken for every step and corner apart; then come the means over steps and corners.
    `update(pred_xyz, pred_rot, gt_xyz, gt_rot, valid_mask=None)` takes centres `[*batch, (N), K, T, 3]` and
    `[*batch, T, 3]`, each with a 3 x 3 rotation.

    Args:
        dims: The box's length, width and height in metres. The default is Alpamayo's.
        disable_summary: Leave out `_std`, the spread over N > 1 groups.
        **options: Those of `TrajectoryMetric`.

    Examples:
        >>> upright = torch.eye(3).expand(1, 3, 3)
        >>> CornerDistance()(torch.tensor([[3.0, 4.0, 0.0]]), upright, torch.zeros(1, 3), upright)
        {'corner_distance': tensor(5.)}
    """

    stages = True

    def __init__(
        self, *, dims: Sequence[float] = (4.0, 3.0, 2.0), disable_summary: bool = False, **options: Any
    ) -> None:
        super().__init__(corners.KEYS[: 1 if disable_summary else 2], {"dims": corners.check_dims(dims)}, **options)
        self.disable_summary = disable_summary

    def measure(
        self, pred_xyz: Array, pred_rot: Array, gt_xyz: Array, gt_rot: Array, valid_mask: Array | None = None
    ) -> Scores:
        dims = self.settings["dims"]
        return corners.corner_scores(pred_xyz, pred_rot, gt_xyz, gt_rot, dims, self.disable_summary, valid_mask)
