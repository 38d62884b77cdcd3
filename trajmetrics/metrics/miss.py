"""Miss rate."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.options import Counts
from trajmetrics.functional.miss import MissAt, check_miss_rule, miss_rate
from trajmetrics.metrics.forecast import ForecastMetric


class MissRate(ForecastMetric):
    """`miss_rate`: the share of samples for which every kept mode is too far from the truth.

    A sample is missed if `min over k of |pred[k, last] - gt[last]| > threshold`. The inputs are those of `MinFDE`.

    Args:
        threshold: In metres.
        at: Judge a mode at the last observed step, as Argoverse does, or at its `"worst"` step, as nuScenes does.
        inclusive: Count exactly `threshold` as a miss too, as nuScenes does.
        timestep_horizons: Steps, counted from 1, that each get a `by_t` key.
        **options: `k` and the other options of `ForecastMetric`.

    Examples:
        >>> import torch
        >>> path, truth = torch.tensor([[3.0, 0.0], [1.0, 0.0]]), torch.zeros(2, 2)  # off by 3 m, then by 1 m
        >>> MissRate()(path, truth), MissRate(at="worst")(path, truth)
        ({'miss_rate': tensor(0.)}, {'miss_rate': tensor(1.)})
    """

    names = ("miss_rate",)

    def __init__(
        self,
        *,
        threshold: float = 2.0,
        at: MissAt = "endpoint",
        inclusive: bool = False,
        timestep_horizons: Counts = (),
        **options: Any,
    ) -> None:
        rule = check_miss_rule(threshold, at, inclusive)
        super().__init__(settings=rule, timestep_horizons=timestep_horizons, endpoints_only=at == "endpoint", **options)
        self.rule = rule

    def per_sample(self, errors: Errors) -> Tensor:
        return miss_rate(errors, **self.rule)
