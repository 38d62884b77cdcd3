"""The nuScenes prediction challenge."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts
from trajmetrics._core.inputs.probabilities import with_scores
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.displacement import best_mode
from trajmetrics.functional.miss import missed
from trajmetrics.metrics.forecast import RuleMetric


class NuScenes(RuleMetric):
    """``min_ade``, ``min_fde`` and ``miss_rate``, from ``update(pred_xyz, gt_xyz, probs=...)``."""

    convention = (
        "ADE and FDE are minimised apart over the k likeliest modes, the higher index first on a tie; "
        "a miss reaches the threshold at any step"
    )

    def __init__(self, *, k: Counts = (1, 5, 10), miss_threshold: float = 2.0, **kwargs: Any) -> None:
        rules = [best_mode("ade"), best_mode("fde"), missed(miss_threshold, "worst", inclusive=True)]
        rule_set = RuleSet(rules, k, disable_summary=True, last_wins_ties=True)
        super().__init__(rule_set, {"miss_threshold": float(miss_threshold)}, **kwargs)

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return self.rules(with_scores(forecast, "NuScenes"))
