"""The negative log-likelihood of the truth under the model's own scales."""

from __future__ import annotations

import math
from typing import Literal

import torch
from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import check_choice
from trajmetrics._core.inputs.probabilities import with_scores
from trajmetrics._core.tensors import Array, needs_grad
from trajmetrics.functional.likelihood import log_probabilities, log_sum_exp

Distribution = Literal["normal", "laplace"]

NAMES = ("anll", "fnll")
DISTRIBUTIONS = ("normal", "laplace")
BAD_SCALE = "a scale that is not above 0 (pass scales, not their logarithms), or a rho outside (-1, 1)"


def compute_predictive_nll(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    scale: Array,
    rho: Array | None = None,
    probs: Array | None = None,
    logits: Array | None = None,
    distribution: Distribution = "normal",
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """`anll` and `fnll`: `-log sum over k of p[k] * f[k](gt[t])`, averaged over the observed steps and at the last.

    Args:
        scale: `[*batch, K, T, 2]` in metres: for x and y, the normal's standard deviation or the Laplace's b.
        rho: `[*batch, K, T]`, the normal's correlation of x and y; by default 0.
        distribution: The family of each mode's density `f`.

    The other arguments and the result are those of `compute_minade`. Probabilities must sum to 1.

    Examples:
        >>> path = torch.tensor([[0.0, 0.0], [1.0, 0.0]])
        >>> compute_predictive_nll(path, torch.zeros(2, 2), scale=torch.ones(2, 2))
        {'anll': tensor(2.0879), 'fnll': tensor(2.3379)}
    """
    check_choice("distribution", distribution, DISTRIBUTIONS)
    forecast = with_scales(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits), distribution, scale, rho)
    evaluation = Evaluation(NAMES, disable_summary=disable_summary)
    return evaluation(lambda errors: predictive_nll(errors, distribution), forecast).as_dict()


def with_scales(forecast: Forecast, distribution: Distribution, scale: Array, rho: Array | None) -> Forecast:
    extras = {"scale": forecast.like_pred(scale, "scale", 2)}
    if rho is not None:
        if distribution != "normal":
            raise ValueError(f"rho= belongs to the normal distribution, not to {distribution!r}.")
        extras["rho"] = forecast.like_pred(rho, "rho")
    return with_scores(forecast, "PredictiveNLL").changed(extras=extras)


def predictive_nll(errors: Errors, distribution: Distribution) -> dict[str, Tensor]:
    extras, observed = errors.forecast.extras, errors.observed
    x, y = ((errors.pred[..., c] - errors.gt[..., c]).contiguous() for c in (0, 1))
    scale_x, scale_y = extras["scale"].to(x.dtype).movedim(-1, 0).contiguous()
    rho = extras["rho"].to(x.dtype).contiguous() if "rho" in extras else None
    if observed is not None and needs_grad(x, scale_x, rho, errors.forecast.scores):  # padding may hold NaN
        x, y, scale_x, scale_y = (v.where(observed, 1) for v in (x, y, scale_x, scale_y))
        rho = None if rho is None else rho.where(observed, 0)
    x, y, least = x / scale_x, y / scale_y, scale_x.minimum(scale_y)

    if distribution == "laplace":
        cost = x.abs() + y.abs() + (4 * scale_x * scale_y).log()
    elif rho is None:
        cost = (x.square() + y.square()) / 2 + (math.tau * scale_x * scale_y).log()
    else:  # the density of y times that of x given y: nothing cancels as |rho| nears 1
        rest = (1 - rho) * (1 + rho)
        cost = (y.square() + (x - rho * y).square() / rest) / 2 + (math.tau * scale_x * scale_y * rest.sqrt()).log()
        least = least.minimum(rest)
    bad = least.amin(2, keepdim=True) <= 0
    errors.report(BAD_SCALE, bad if observed is None else bad & observed)
    nll = -log_sum_exp(log_probabilities(errors).to(cost.dtype).unsqueeze(-1) - cost, 2).masked_fill(bad, torch.nan)
    return {"anll": errors.mean_over_steps(nll).squeeze(2), "fnll": errors.at_ends(nll).squeeze(2)}
