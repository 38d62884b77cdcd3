"""The nuScenes prediction challenge."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_positive
from trajmetrics._core.inputs.probabilities import with_scores
from trajmetrics.functional.displacement import min_ade, min_fde
from trajmetrics.functional.miss import miss_rate
from trajmetrics.metrics.forecast import ForecastMetric


class NuScenes(ForecastMetric):
    """The nuScenes prediction challenge: `min_ade`, `min_fde` and `miss_rate`, each with `/k=`.

    `update(pred_xyz, gt_xyz, probs=...)` takes `[B, K, 12, 2]`, `[B, 12, 2]` and `[B, K]`. Only the order of the
    scores is read. A mode misses if it is `miss_threshold` or more from the truth at any step.

    Args:
        k: How many of the likeliest modes to keep.
        miss_threshold: In metres.
        **options: `only_xy`, and those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> NuScenes(k=1)(torch.tensor([[[3.0, 0.0], [1.0, 0.0]]]), torch.zeros(1, 2, 2))
        {'min_ade/k=1': tensor(2.), 'min_fde/k=1': tensor(1.), 'miss_rate/k=1': tensor(1.)}
    """

    convention = (
        "ADE and FDE are minimised apart over the k likeliest modes, the higher index first on a tie; "
        "a miss reaches the threshold at any step"
    )
    names = ("min_ade", "min_fde", "miss_rate")
    last_wins_ties = True

    def __init__(self, *, k: Counts = (1, 5, 10), miss_threshold: float = 2.0, **options: Any) -> None:
        settings = {"miss_threshold": check_positive("miss_threshold", miss_threshold)}
        super().__init__(settings=settings, k=k, **self._fixing(options, timestep_horizons=(), disable_summary=True))

    def prepare(self, forecast: Forecast) -> Forecast:
        return with_scores(forecast, "NuScenes")

    def per_sample(self, errors: Errors) -> dict[str, Tensor]:
        missed = miss_rate(errors, self.settings["miss_threshold"], at="worst", inclusive=True)
        return {"min_ade": min_ade(errors), "min_fde": min_fde(errors), "miss_rate": missed}
