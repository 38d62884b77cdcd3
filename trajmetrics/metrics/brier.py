"""BrierMinADE and BrierMinFDE."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors, Kind
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.probabilities import BAD_PROBS, with_scores
from trajmetrics.functional.brier import brier
from trajmetrics.metrics.forecast import ForecastMetric


class BrierMetric(ForecastMetric):
    kind: ClassVar[Kind]
    faults = (BAD_PROBS["unit range"], BAD_PROBS["any scale"])

    def __init__(self, *, renormalise: bool = False, **options: Any) -> None:
        settings = {"renormalise": renormalise}
        options = self._fixing(options, timestep_horizons=())
        super().__init__(settings=settings, endpoints_only=self.kind == "fde", **options)

    def prepare(self, forecast: Forecast) -> Forecast:
        return with_scores(forecast, type(self).__name__)

    def per_sample(self, errors: Errors) -> dict[str, Tensor]:
        return brier(errors, [self.kind], self.settings["renormalise"])


class BrierMinADE(BrierMetric):
    """`brier_min_ade`: the ADE of the mode with the lowest FDE, plus `(1 - p)**2`, where p is that mode's probability.

    The options and the inputs are those of `BrierMinFDE`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[3.0, 0.0], [1.0, 0.0]], [[0.0, 0.0], [2.0, 0.0]]])
        >>> BrierMinADE()(modes, torch.zeros(2, 2), probs=torch.tensor([0.5, 0.5]))
        {'brier_min_ade': tensor(2.2500)}
    """

    names, kind = ("brier_min_ade",), "ade"


class BrierMinFDE(BrierMetric):
    """`brier_min_fde`: the lowest FDE in metres, plus `(1 - p)**2`, where p is that mode's probability.

    The inputs are those of `MinFDE`, with `probs=` or `logits=`. Of equally near modes, the likelier is the best.

    Args:
        renormalise: Divide the kept modes' probabilities by their sum, as Argoverse does.
        **options: `k` and the other options of `ForecastMetric`, but no horizons.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[1.0, 0.0]], [[3.0, 0.0]]])
        >>> BrierMinFDE()(modes, torch.zeros(1, 2), probs=torch.tensor([0.25, 0.75]))
        {'brier_min_fde': tensor(1.5625)}
    """

    names, kind = ("brier_min_fde",), "fde"
