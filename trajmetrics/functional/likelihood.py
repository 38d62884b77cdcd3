"""Negative log-likelihoods of the truth."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import squared_distances
from trajmetrics._core.forecast.groups import mean_over_groups
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.probabilities import mark_bad_probabilities, with_scores
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, needs_grad

LOWEST_LOG_DENSITY = -20.0
SINGULAR = "a step whose samples coincide or lie on one line, where no kernel density exists"


def compute_mixture_nll(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
) -> Tensor:
    """Lyft Level 5's score, ``-log sum_k p_k exp(-sum_t d_kt**2 / 2)``: unit variance, and no ``2 pi`` term.

    Returns:
        ``[*batch]``. NaN if no step was observed, or if the probabilities do not sum to 1.
    """
    return mixture_nll(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits)).as_dict()["mixture_nll"]


def compute_kde_nll(pred_xyz: Array, gt_xyz: Array, valid_mask: Array | None = None) -> Tensor:
    """Trajectron++'s score: the negative log-density under a Gaussian kernel density of the K samples.

    The density is fitted at each step with Scott's rule, its log is held above -20, and observed steps are averaged.

    Returns:
        ``[*batch]``. NaN if no step was observed, or if at one the samples coincide or lie on a line.
    """
    return kde_nll(check_forecast(pred_xyz, gt_xyz, valid_mask)).as_dict()["kde_nll"]


def mixture_nll(forecast: Forecast) -> Scores:
    forecast = with_scores(forecast, "mixture_nll")
    return mark_bad_probabilities(_scores("mixture_nll", _mixture_nll, forecast)[0], forecast, "sum to one")


def kde_nll(forecast: Forecast) -> Scores:
    if forecast.pred.shape[-3] < 3:
        raise ValueError(f"A kernel density in the plane needs at least 3 samples, got K={forecast.pred.shape[-3]}.")
    scores, singular = _scores("kde_nll", _kde_nll, forecast)
    return scores._replace(faults={SINGULAR: singular})


def _scores(key: str, function: Callable[[Forecast], tuple[Tensor, ...]], forecast: Forecast) -> tuple:
    values, *others = in_pieces(
        lambda *tensors: function(forecast.with_tensors(*tensors)),
        forecast.tensors,
        forecast.batch_ndim,
        forecast.pred.numel(),
    )
    scored = forecast.scored
    values = mean_over_groups(values, forecast.has_group_axis)
    return Scores((key,), values, None if scored is None else scored.unsqueeze(-1)), *others


def _mixture_nll(forecast: Forecast) -> tuple[Tensor]:
    assert forecast.scores is not None
    observed = None if forecast.mask is None else forecast.mask.bool()
    squares = squared_distances(forecast.pred, forecast.gt, 2, observed).sum(-1)
    scores = forecast.scores.to(squares.dtype)
    if observed is not None and needs_grad(squares, scores):  # padding may have NaN scores
        scores = scores.where(observed.any(-1), 1 / scores.shape[-1])
    # The threshold keeps 0 * inf out of the gradient.
    log_probs = scores.log_softmax(-1) if forecast.are_logits else torch.threshold(scores, 0, 0).log()
    return (-_log_sum_exp(log_probs.sub(squares, alpha=0.5), -1),)


def _log_sum_exp(exponents: Tensor, dim: int) -> Tensor:
    """Unlike ``torch.logsumexp``, it keeps ``exp`` from underflowing, where the CPU is slow."""
    peak = exponents.amax(dim, keepdim=True).detach()
    return peak + (exponents - peak).clamp_min(-60).exp().sum(dim, keepdim=True).log()


def _kde_nll(forecast: Forecast) -> tuple[Tensor, Tensor]:
    samples = forecast.pred.shape[-3]
    observed = None if forecast.mask is None else forecast.mask.bool().contiguous()  # or sums follow its strides
    x, y = ((forecast.pred[..., c] - forecast.gt[..., c]).contiguous() for c in (0, 1))  # [..., K, T]
    if observed is not None:
        x, y = x.where(observed, 0), y.where(observed, 0)

    def total(values: Tensor) -> Tensor:
        return values.sum(-2, keepdim=True)

    def centred(values: Tensor) -> Tensor:
        shifted = values - values[..., :1, :]  # equal samples then give exactly 0
        return shifted - total(shifted) / samples

    # The covariance's Cholesky factor, by regressing y on x: in float32 a determinant would cancel.
    dx, dy = centred(x), centred(y)
    spread_x = total(dx * dx)
    no_spread = spread_x == 0
    spread_x = spread_x.masked_fill(no_spread, 1)
    slope = total(dx * dy) / spread_x
    spread_rest = total((dy - slope * dx).square())
    singular = no_spread | (spread_rest <= (8 * torch.finfo(x.dtype).eps) ** 2 * slope.square() * spread_x)
    bandwidth = samples ** (-1 / 3) / (samples - 1)
    variance_x, variance_rest = spread_x * bandwidth, spread_rest.masked_fill(singular, 1) * bandwidth

    exponents = x.square() * (-0.5 / variance_x) + (y - slope * x).square() * (-0.5 / variance_rest)
    log_scale = (variance_x.log() + variance_rest.log()) / 2 + math.log(2 * math.pi * samples)
    log_density = _log_sum_exp(exponents, -2) - log_scale
    nll = -log_density.clamp_min(LOWEST_LOG_DENSITY).masked_fill(singular, torch.nan)
    if observed is None:
        return nll.mean(-1), singular.flatten(forecast.batch_ndim).any(-1)
    mean = nll.where(observed, 0).sum(-1) / observed.sum(-1).clamp_min(1)
    return mean, (singular & observed).flatten(forecast.batch_ndim).any(-1)
