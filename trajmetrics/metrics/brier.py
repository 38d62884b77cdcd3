"""BrierMinADE and BrierMinFDE."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts
from trajmetrics._core.inputs.probabilities import BAD_PROBS
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.brier import brier, brier_scores
from trajmetrics.metrics.forecast import RuleMetric


class BrierMetric(RuleMetric):
    kind: ClassVar[Kind]
    faults = (BAD_PROBS["unit range"], BAD_PROBS["any scale"])

    def __init__(
        self, *, k: Counts = None, renormalise: bool = False, disable_summary: bool = False, **kwargs: Any
    ) -> None:
        rules = RuleSet([brier(self.kind, renormalise)], k, disable_summary=disable_summary)
        super().__init__(rules, {"renormalise": renormalise}, **kwargs)

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return brier_scores(self.rules, forecast, self.settings["renormalise"])


class BrierMinADE(BrierMetric):
    """``brier_min_ade``: the ADE of the lowest-FDE mode, plus ``(1 - p)**2`` of that mode."""

    kind = "ade"


class BrierMinFDE(BrierMetric):
    """``brier_min_fde``: the lowest FDE plus ``(1 - p)**2`` of that mode. See ``functional.compute_brier_minfde``."""

    kind = "fde"
