"""MixtureNLL and KDENLL."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.probabilities import BAD_PROBS
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.likelihood import SINGULAR, kde_nll, mixture_nll
from trajmetrics.metrics.forecast import ForecastMetric


class MixtureNLL(ForecastMetric):
    """``mixture_nll``: Lyft Level 5's score. See ``functional.compute_mixture_nll``.

    Args:
        count_unobserved: Count an agent with no observed step as 0, as Lyft's evaluator does. Padding then counts too.
    """

    faults = (BAD_PROBS["sum to one"],)

    def __init__(self, *, count_unobserved: bool = False, **kwargs: Any) -> None:
        super().__init__(["mixture_nll"], {"count_unobserved": count_unobserved}, only_xy=True, **kwargs)

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        scores = mixture_nll(forecast)
        if self.settings["count_unobserved"] and scores.exists is not None:
            return scores._replace(values=scores.values.where(scores.exists, 0), exists=None)
        return scores


class KDENLL(ForecastMetric):
    """``kde_nll``: Trajectron++'s score for K samples. See ``functional.compute_kde_nll``."""

    faults = (SINGULAR,)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(["kde_nll"], {}, only_xy=True, **kwargs)

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return kde_nll(forecast)
