"""MixtureNLL, PredictiveNLL and KDENLL."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_choice
from trajmetrics._core.inputs.probabilities import BAD_PROBS, with_scores
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional import predictive
from trajmetrics.functional.likelihood import SINGULAR, kde_nll, mixture_nll, with_three_samples
from trajmetrics.metrics.forecast import ForecastMetric

_ALL_MODES_IN_THE_PLANE: dict[str, Any] = {"k": None, "only_xy": True, "disable_summary": True}


class MixtureNLL(ForecastMetric):
    """`mixture_nll`: Lyft Level 5's score, the negative log-likelihood of the path under modes of unit variance.

    `mixture_nll = -log sum over k of p[k] * exp(-sum over t of |pred[k, t] - gt[t]|**2 / 2)`. The inputs are those of
    `MinFDE`, with `probs=` that sum to 1, or `logits=`.

    Args:
        count_unobserved: Count an agent with no observed step as 0, as Lyft's evaluator does. Padding then counts too.
        **options: Those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> MixtureNLL()(torch.tensor([[3.0, 4.0]]), torch.zeros(1, 2))
        {'mixture_nll': tensor(12.5000)}
    """

    names = ("mixture_nll",)
    faults = (BAD_PROBS["sum to one"],)

    def __init__(self, *, count_unobserved: bool = False, **options: Any) -> None:
        settings = {"count_unobserved": count_unobserved}
        super().__init__(settings=settings, **self._fixing(options, timestep_horizons=(), **_ALL_MODES_IN_THE_PLANE))

    def prepare(self, forecast: Forecast) -> Forecast:
        return with_scores(forecast, "MixtureNLL")

    def per_sample(self, errors: Errors) -> Tensor:
        return mixture_nll(errors)

    def measure(self, *args: Any, **kwargs: Any) -> Scores:
        scores = super().measure(*args, **kwargs)
        assert isinstance(scores, Scores)
        if self.settings["count_unobserved"] and scores.exists is not None:
            return scores._replace(values=scores.values.where(scores.exists, 0), exists=None)
        return scores


class PredictiveNLL(ForecastMetric):
    """`anll` and `fnll`: the negative log-likelihood of the truth under the model's own scales.

    At each step it is `-log sum over k of p[k] * f[k](gt[t])`, constants included, where `f[k]` is mode k's density in
    the plane. `anll` is its mean over the observed steps, and `fnll` its value at the last one.

    `update` takes the inputs of `MinFDE`, with `probs=` that sum to 1 or `logits=`, and also `scale=`
    `[*batch, K, T, 2]` in metres. For the normal, `rho=` `[*batch, K, T]` is the correlation of x and y, by default 0.

    Args:
        distribution: `"normal"`, where `scale` holds standard deviations; or `"laplace"`, with x and y independent.
        timestep_horizons: Steps, counted from 1, that each get a `by_t` key.
        **options: `time_step`, `disable_summary`, and those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> path = torch.tensor([[0.0, 0.0], [1.0, 0.0]])
        >>> PredictiveNLL("laplace")(path, torch.zeros(2, 2), scale=torch.full((2, 2), 0.5))
        {'anll': tensor(1.), 'fnll': tensor(2.)}
    """

    names, final_names = predictive.NAMES, ("fnll",)
    faults = (BAD_PROBS["sum to one"], predictive.BAD_SCALE)

    def __init__(
        self, distribution: predictive.Distribution = "normal", *, timestep_horizons: Counts = (), **options: Any
    ) -> None:
        settings = {"distribution": check_choice("distribution", distribution, predictive.DISTRIBUTIONS)}
        options = self._fixing(options, k=None, only_xy=True)
        super().__init__(settings=settings, timestep_horizons=timestep_horizons, **options)

    def prepare(self, forecast: Forecast, *, scale: Any, rho: Any = None) -> Forecast:  # type: ignore[override]
        return predictive.with_scales(forecast, self.settings["distribution"], scale, rho)

    def per_sample(self, errors: Errors) -> dict[str, Tensor]:
        return predictive.predictive_nll(errors, self.settings["distribution"])


class KDENLL(ForecastMetric):
    """`kde_nll`: Trajectron++'s score for a model that draws K samples, of which it needs at least 3.

    At each step a Gaussian kernel density is fitted to the samples, with Scott's rule. The value is the negative
    log-density of the truth, at most 20, averaged over the observed steps. The inputs are those of `MinFDE`, and the
    options those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> samples = torch.tensor([[[1.0, 0.0]], [[0.0, 1.0]], [[-1.0, 0.0]], [[0.0, -1.0]]])
        >>> KDENLL()(samples, torch.zeros(1, 2))
        {'kde_nll': tensor(2.1609)}
    """

    names = ("kde_nll",)
    faults = (SINGULAR,)

    def __init__(self, **options: Any) -> None:
        super().__init__(**self._fixing(options, timestep_horizons=(), **_ALL_MODES_IN_THE_PLANE))

    def prepare(self, forecast: Forecast) -> Forecast:
        return with_three_samples(forecast)

    def per_sample(self, errors: Errors) -> Tensor:
        return kde_nll(errors)
