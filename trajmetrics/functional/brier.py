"""Displacement errors plus a penalty for the low probability of the best mode."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors, Kind
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import Counts
from trajmetrics._core.inputs.probabilities import brier_penalty, with_scores
from trajmetrics._core.tensors import Array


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
    """The lowest final error, plus a penalty if that mode was thought unlikely.

    `brier_min_fde = fde[best] + (1 - p[best])**2`, where `best` has the lowest FDE. Of equally near modes, the
    likelier is the best. Scores are needed unless there is one mode.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each, with `/k=`.
        renormalise: Divide the kept modes' probabilities by their sum, as Argoverse does. Otherwise they are used
            as given, and one outside [0, 1] gives NaN.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        disable_summary: Leave out the `_std` keys, the spread over N > 1 groups.

    Returns:
        `[*batch]` under `brier_min_fde`. NaN where no step was observed.

    Examples:
        >>> modes = torch.tensor([[[1.0, 0.0]], [[3.0, 0.0]]])
        >>> compute_brier_minfde(modes, torch.zeros(1, 2), probs=torch.tensor([0.25, 0.75]))
        {'brier_min_fde': tensor(1.5625)}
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
    """The average error of the mode that ends nearest, plus a penalty if that mode was thought unlikely.

    `brier_min_ade = ade[best] + (1 - p[best])**2`, where `best` has the lowest FDE, as in `compute_brier_minfde`.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each, with `/k=`.
        renormalise: Divide the kept modes' probabilities by their sum, as Argoverse does. Otherwise they are used
            as given, and one outside [0, 1] gives NaN.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        disable_summary: Leave out the `_std` keys, the spread over N > 1 groups.

    Returns:
        `[*batch]` under `brier_min_ade`. NaN where no step was observed.

    Examples:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> compute_brier_minade(modes, torch.zeros(2, 2), probs=torch.tensor([0.5, 0.5]))
        {'brier_min_ade': tensor(2.2500)}
    """
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    return _brier_scores("ade", forecast, k, renormalise, disable_summary)


def brier(errors: Errors, kinds: Sequence[Kind], renormalise: bool) -> dict[str, Tensor]:
    """`[S, N, 1]` for each kind of error."""
    probs, (least, best) = errors.probabilities("any scale" if renormalise else "unit range"), errors.nearest
    if errors.order is None:  # of equally near modes the likelier wins, as it does among ranked ones
        best = probs.detach().where(errors.fde[..., 0] == least, -torch.inf).max(-1, keepdim=True).indices
        errors.nearest = least, best
    penalty = brier_penalty(probs.to(least.dtype), best, renormalise)
    return {f"brier_min_{kind}": (least if kind == "fde" else errors.ade_of_nearest) + penalty for kind in kinds}


def _brier_scores(
    kind: Kind, forecast: Forecast, k: Counts, renormalise: bool, disable_summary: bool
) -> dict[str, Tensor]:
    name = f"brier_min_{kind}"
    evaluation = Evaluation([name], k, disable_summary=disable_summary, endpoints_only=kind == "fde")
    return evaluation(lambda errors: brier(errors, [kind], renormalise), with_scores(forecast, name)).as_dict()
