"""Miss rate."""

from __future__ import annotations

from typing import Any

from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.inputs.options import Counts
from trajmetrics.functional.miss import MissAt, missed
from trajmetrics.metrics.forecast import RuleMetric


class MissRate(RuleMetric):
    """``miss_rate``: the share of samples that every kept mode misses. See ``functional.compute_miss_rate``."""

    def __init__(
        self,
        *,
        threshold: float = 2.0,
        at: MissAt = "endpoint",
        inclusive: bool = False,
        k: Counts = None,
        timestep_horizons: Counts = (),
        time_step: float = 0.1,
        disable_summary: bool = False,
        **kwargs: Any,
    ) -> None:
        rules = RuleSet([missed(threshold, at, inclusive)], k, timestep_horizons, time_step, disable_summary)
        super().__init__(rules, {"threshold": float(threshold), "at": at, "inclusive": inclusive}, **kwargs)
