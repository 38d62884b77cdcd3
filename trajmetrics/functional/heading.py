"""Heading errors of the mode that ends nearest to the truth."""

from __future__ import annotations

import math

from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.forecast.modes import take_modes
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import Counts
from trajmetrics._core.tensors import Array, nan_or_zero, widen


def compute_heading_errors(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    pred_heading: Array,
    gt_heading: Array,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    only_xy: bool = True,
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """`min_ahe` and `min_fhe`: the mean and the final heading error, in radians, of the mode with the lowest FDE.

    Args:
        pred_heading: `[*batch, K, T]`, like `pred_xyz` without D.
        gt_heading: `[*batch, T]`.

    The other arguments and the result are those of `compute_minade`.

    Examples:
        >>> import torch
        >>> path, headings = torch.zeros(2, 2), torch.tensor([0.25, -0.75])
        >>> compute_heading_errors(path, path, pred_heading=headings, gt_heading=torch.zeros(2))
        {'min_ahe': tensor(0.5000), 'min_fhe': tensor(0.7500)}
    """
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    forecast = with_headings(forecast, pred_heading=pred_heading, gt_heading=gt_heading)
    evaluation = Evaluation(("min_ahe", "min_fhe"), k, disable_summary=disable_summary)
    return evaluation(lambda errors: {"min_ahe": min_ahe(errors), "min_fhe": min_fhe(errors)}, forecast).as_dict()


def with_headings(forecast: Forecast, *, pred_heading: Array, gt_heading: Array) -> Forecast:
    pred, gt = forecast.like_pred(pred_heading, "pred_heading"), forecast.like_truth(gt_heading, "gt_heading")
    return forecast.changed(extras={"pred_heading": pred, "gt_heading": gt})


def min_ahe(errors: Errors) -> Tensor:
    extras = errors.forecast.extras
    turns, unknown = _turns(errors, errors.kept(extras["pred_heading"]), extras["gt_heading"], errors.observed)
    return errors.mean_over_steps(turns).squeeze(-2) + unknown


def min_fhe(errors: Errors) -> Tensor:
    pred, gt = (errors.at_ends(errors.forecast.extras[name]) for name in ("pred_heading", "gt_heading"))
    turns, unknown = _turns(errors, errors.kept(pred), gt, errors.end_observed)
    return turns.squeeze(-2) + unknown


def _turns(errors: Errors, pred: Tensor, gt: Tensor, observed: Tensor | None) -> tuple[Tensor, Tensor]:
    """The best mode's absolute wrapped error ``[S, N, 1, C]``, NaN where any mode's is; and NaN if none is best."""
    least, best = errors.nearest
    turn = widen(take_modes(pred, best)) - widen(gt) + nan_or_zero(pred.amax(2, keepdim=True))
    if observed is not None and turn.requires_grad:
        turn = turn.where(observed, 0)
    return turn.sub((turn.detach() / math.tau).round(), alpha=math.tau).abs(), nan_or_zero(least)
