"""Displacement errors plus a penalty for the low probability of the best mode."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors, Kind
from trajmetrics._core.forecast.modes import of_mode
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import Counts
from trajmetrics._core.inputs.probabilities import brier_penalty, with_scores
from trajmetrics._core.tensors import Array, nan_or_zero


def compute_brier_minfde(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    renormalise: bool = False,
    only_xy: bool = True,
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """``brier_min_fde``: the lowest FDE plus ``(1 - p)**2``, where p is that mode's probability.

    Args:
        renormalise: Divide the kept modes' probabilities by their sum, as Argoverse does. Otherwise they are used
            as given, and one outside [0, 1] gives NaN.

    The other arguments and the result are those of :func:`compute_minade`. Of equal modes, the likelier is the best.
    """
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    return _brier_scores("fde", forecast, k, renormalise, disable_summary)


def compute_brier_minade(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    renormalise: bool = False,
    only_xy: bool = True,
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """``brier_min_ade``: as :func:`compute_brier_minfde`, with the ADE of that same lowest-FDE mode."""
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    return _brier_scores("ade", forecast, k, renormalise, disable_summary)


def brier(errors: Errors, kinds: Sequence[Kind], renormalise: bool) -> dict[str, Tensor]:
    """``[S, N, 1]`` for each kind of error."""
    probs = errors.probabilities("any scale" if renormalise else "unit range")
    tables = [getattr(errors, kind) for kind in kinds]
    fde = errors.fde.detach().squeeze(-1)
    least = fde.amin(-1, keepdim=True)
    best = probs.detach().where(fde == least, -torch.inf).argmax(-1, keepdim=True)  # the likelier of equal modes
    penalty = brier_penalty(probs.to(fde.dtype), best, renormalise) + nan_or_zero(least)
    return {f"brier_min_{kind}": of_mode(table, best) + penalty for kind, table in zip(kinds, tables)}


def _brier_scores(
    kind: Kind, forecast: Forecast, k: Counts, renormalise: bool, disable_summary: bool
) -> dict[str, Tensor]:
    name = f"brier_min_{kind}"
    evaluation = Evaluation([name], k, disable_summary=disable_summary, endpoints_only=kind == "fde")
    return evaluation(lambda errors: brier(errors, [kind], renormalise), with_scores(forecast, name)).as_dict()
