"""Waymo's vision-based end-to-end driving benchmark."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_scores
from trajmetrics._core.tally.keys import in_subset
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, nan_or_zero
from trajmetrics.functional.rater_feedback import BAD_RATING, KEYS, rater_feedback
from trajmetrics.metrics.base import TrajectoryMetric

CLUSTER_MEAN = "rfs_cluster_mean"
BAD_WEIGHTS = "probs outside [0, 1], or NaN (apply softmax to raw scores)"


class WaymoE2E(TrajectoryMetric):
    """The Rater Feedback Score: the mean of `functional.compute_rater_feedback` over the rated frames.

    `update(pred_xyz, rater_xyz, rater_score, initial_speed, *, rater_len=None, probs=None)` takes that function's
    arguments. `pred_xyz` is `[*batch, 20, D]`, or `[*batch, K, 20, D]` with `probs` `[*batch, K]`. A frame then scores
    the sum of `probs` times its modes' scores; as in Waymo's code, `probs` are not normalised. The keys are `rfs`, from
    0 to 10, and `in_trust_region`, the share of paths that stay near a rated one, weighted alike.

    Args:
        cluster_mean: Add `rfs_cluster_mean`, the leaderboard's figure: the unweighted mean of `rfs` over those of the
            `subsets` that have a frame.
        **kwargs: The options that all metrics share, such as `subsets` for the scenario clusters.

    Examples:
        >>> rated = torch.arange(1.0, 21.0).view(1, 1, 20, 1) * torch.tensor([3.0, 0.0])
        >>> pred = torch.cat([rated, -rated], 1)  # one mode follows the rated path, and one reverses
        >>> WaymoE2E()(pred, rated, [[8.0]], [12.0], probs=[[0.75, 0.25]])
        {'rfs': tensor(7.), 'in_trust_region': tensor(0.7500)}
    """

    convention = "the best of three rated paths at 3 s and at 5 s; at least 4 outside their trust regions"
    higher_is_better = True
    faults = (BAD_RATING, BAD_WEIGHTS)
    stages = True

    def __init__(self, *, cluster_mean: bool = False, **kwargs: Any) -> None:
        self.cluster_mean = bool(cluster_mean)
        super().__init__(KEYS, {"cluster_mean": True} if cluster_mean else {}, **kwargs)
        if cluster_mean and not self.columns.subsets:
            raise ValueError("cluster_mean=True needs subsets=, the names of the scenario clusters.")

    def measure(
        self,
        pred_xyz: Array,
        rater_xyz: Array,
        rater_score: Array,
        initial_speed: Array,
        *,
        rater_len: Array | None = None,
        probs: Array | None = None,
    ) -> Scores:
        rfs, trusted, rated, faults = rater_feedback(pred_xyz, rater_xyz, rater_score, initial_speed, rater_len)
        modes = rfs.shape[rated.ndim :]
        if len(modes) > 1 or (modes.numel() > 1 and probs is None):
            raise ValueError(
                f"WaymoE2E takes one path for each frame, or K modes with probs= [*batch, K]; got the mode axes "
                f"{tuple(modes)} after the batch axes {tuple(rated.shape)} of rater_xyz [*batch, R, L, D]. "
                "functional.compute_rater_feedback scores each mode alone."
            )
        values = torch.stack([rfs, trusted], rated.ndim).reshape(*rated.shape, 2, modes.numel())
        weights = check_scores(probs, None, rfs.shape, rfs)
        if weights is not None:
            weights = weights.reshape(*rated.shape, 1, modes.numel())
            outside = ~((weights * (1 - weights)).amin(-1, keepdim=True) >= 0)
            values = (values * weights).masked_fill(outside, torch.nan)
            faults[BAD_WEIGHTS] = outside[..., 0, 0] & rated
        return Scores(KEYS, values.sum(-1), rated.unsqueeze(-1), faults)

    def derived_keys(self) -> list[str]:
        return [CLUSTER_MEAN] * self.cluster_mean

    def compute(self) -> dict[str, Tensor]:
        return self._with_cluster_mean(super().compute())

    def batch_values(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return self._with_cluster_mean(super().batch_values(*args, **kwargs))

    def _with_cluster_mean(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        labels = [self.columns.label(in_subset("rfs", name)) for name in self.columns.subsets if self.cluster_mean]
        clusters = [values[label] for label in labels if label in values]
        if not clusters:
            return values
        # In `forward` a cluster without frames is NaN too. A NaN prediction shows in `rfs`.
        return {**values, CLUSTER_MEAN: torch.stack(clusters).nanmean() + nan_or_zero(values["rfs"])}
