"""Negative log-likelihoods of the truth."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import squared_distances
from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.probabilities import with_scores
from trajmetrics._core.tensors import Array, nan_or_zero, needs_grad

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
    """Lyft Level 5's score: the negative log-likelihood of the whole path under modes of unit variance.

    `nll = -log sum over k of p[k] * exp(-sum over t of |pred[k, t] - gt[t]|**2 / 2)`, over the observed steps. It has
    no `2 pi` term.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.

    Returns:
        `[*batch]`. NaN if no step was observed, or if the probabilities do not sum to 1.

    Examples:
        >>> compute_mixture_nll(torch.tensor([[3.0, 4.0]]), torch.zeros(1, 2))
        tensor(12.5000)
    """
    forecast = with_scores(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits), "mixture_nll")
    return Evaluation(["nll"], disable_summary=True)(mixture_nll, forecast).as_dict()["nll"]


def compute_kde_nll(pred_xyz: Array, gt_xyz: Array, valid_mask: Array | None = None) -> Tensor:
    """Trajectron++'s score: the negative log-density of the truth under a kernel density of the K samples.

    `nll = mean over t of min(-log f[t](gt[t]), 20)`, over the observed steps. `f[t]` is a Gaussian kernel density
    that is fitted to the samples at step t, with Scott's rule.

    Args:
        pred_xyz: Sampled positions in metres, `[*batch, N, K, T, D]`, with K of at least 3. N may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.

    Returns:
        `[*batch]`. NaN if no step was observed, or if at one the samples coincide or lie on a line.

    Examples:
        >>> samples = torch.tensor([[[1.0, 0.0]], [[0.0, 1.0]], [[-1.0, 0.0]], [[0.0, -1.0]]])
        >>> compute_kde_nll(samples, torch.zeros(1, 2))
        tensor(2.1609)
    """
    forecast = with_three_samples(check_forecast(pred_xyz, gt_xyz, valid_mask))
    return Evaluation(["nll"], disable_summary=True)(kde_nll, forecast).as_dict()["nll"]


def mixture_nll(errors: Errors) -> Tensor:
    squares = squared_distances(errors.pred, errors.gt, 2, errors.observed).sum(-1)
    return -log_sum_exp(log_probabilities(errors).to(squares.dtype).sub(squares, alpha=0.5), -1)


def log_probabilities(errors: Errors) -> Tensor:
    """`[S, N, K]`, NaN unless they are a distribution."""
    unusable, scores = nan_or_zero(errors.probabilities("sum to one")), errors.forecast.scores
    assert scores is not None
    scores = scores.to(errors.gt.dtype) if scores.dtype == torch.float32 else scores
    if errors.end_observed is not None and needs_grad(errors.pred, scores):  # padding may have NaN scores
        scored = errors.end_observed[..., 0]
        scores, unusable = scores.where(scored, 1 / scores.shape[-1]), unusable.where(scored, 0)
    # The threshold keeps 0 * inf out of the gradient.
    return unusable + (scores.log_softmax(-1) if errors.forecast.are_logits else torch.threshold(scores, 0, 0).log())


def log_sum_exp(exponents: Tensor, dim: int) -> Tensor:
    """Unlike `torch.logsumexp`, it keeps `exp` from underflowing, where the CPU is slow."""
    peak = exponents.amax(dim, keepdim=True).detach()
    return peak + (exponents - peak).clamp_min(-60).exp().sum(dim, keepdim=True).log()


def with_three_samples(forecast: Forecast) -> Forecast:
    if forecast.pred.shape[2] < 3:
        raise ValueError(f"A kernel density in the plane needs at least 3 samples, got K={forecast.pred.shape[2]}.")
    return forecast


def kde_nll(errors: Errors) -> Tensor:
    samples = errors.pred.shape[2]
    observed = None if errors.observed is None else errors.observed.contiguous()  # or sums follow its strides
    x, y = ((errors.pred[..., c] - errors.gt[..., c]).contiguous() for c in (0, 1))  # [S, N, K, T]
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
    log_density = log_sum_exp(exponents, -2) - log_scale
    errors.report(SINGULAR, singular if observed is None else singular & observed)
    return errors.mean_over_steps(-log_density.clamp_min(LOWEST_LOG_DENSITY).masked_fill(singular, torch.nan)).squeeze(
        2
    )
