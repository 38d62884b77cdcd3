"""Winner-takes-all losses. The winner is the mode nearest the truth at the last observed step.

Shapes and masks are those of the metrics, but 16-bit ground truth is accepted. A sample with no observed step is left
out of `"mean"`, is 0 in `"none"` and gets no gradient. With N groups, a sample's loss is their mean.
"""

from __future__ import annotations

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_shape
from trajmetrics._core.inputs.options import check_choice, check_positive
from trajmetrics._core.tensors import Array, widen
from trajmetrics.losses.winner import REDUCTIONS, Winner

__all__ = ["WinnerTakesAllLoss", "endpoint_loss", "gmm_nll_loss", "mode_classification_loss"]

Reduction = Literal["mean", "sum", "none"]

MIN_LOG_SIGMA = math.log(1e-6)
MAX_RHO = 1 - 1e-6


def endpoint_loss(
    pred_xyz: Tensor,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    delta: float = 1.0,
    all_steps: bool = False,
    reduction: Reduction = "mean",
) -> Tensor:
    """The Huber loss of the winner's x and y errors at the last observed step, summed.

    For an error e, the Huber loss is `e**2 / 2` up to `delta`, and `delta * (|e| - delta / 2)` beyond.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, K, T, D]`.
        gt_xyz: Recorded positions, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true where the truth was observed.
        delta: The error in metres at which the loss turns from quadratic to linear.
        all_steps: Take the mean over all observed steps instead.
        reduction: `"mean"` over the samples with an observed step, `"sum"`, or `"none"` for `[*batch]`.

    Examples:
        >>> endpoint_loss(torch.tensor([[[0.5, 3.0]], [[9.0, 9.0]]]), torch.zeros(1, 2))
        tensor(2.6250)
    """
    winner = Winner(pred_xyz, gt_xyz, valid_mask, all_steps)
    return winner.reduce(_huber(winner, winner.positions(), check_positive("delta", delta)), reduction)


def gmm_nll_loss(
    pred_xyz: Tensor,
    log_sigma: Tensor,
    rho: Tensor,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    all_steps: bool = False,
    reduction: Reduction = "mean",
) -> Tensor:
    """The negative log-density of the truth under the winner's bivariate normal, at the last observed step.

    The constant `log(2 pi)` is included. The arguments that are not listed are those of `endpoint_loss`.

    Args:
        log_sigma: The log standard deviations of x and y, `[..., K, T, 2]`. Sigma is held above 1e-6 m.
        rho: Their correlation, `[..., K, T]`, such as a `tanh` output. It is held within 1e-6 of -1 and 1.

    Examples:
        >>> pred, log_sigma, rho = torch.tensor([[[1.0, 0.0]]]), torch.zeros(1, 1, 2), torch.zeros(1, 1)
        >>> gmm_nll_loss(pred, log_sigma, rho, torch.zeros(1, 2))  # 1 / 2 + log(2 pi)
        tensor(2.3379)
    """
    winner = Winner(pred_xyz, gt_xyz, valid_mask, all_steps)
    return winner.reduce(_normal_nll(winner, winner.positions(), log_sigma, rho), reduction)


def mode_classification_loss(
    logits: Tensor,
    pred_xyz: Tensor,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    margin: float | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The cross-entropy of `logits` `[..., K]` against the winner's index: `-log softmax(logits)[winner]`.

    The arguments that are not listed are those of `endpoint_loss`.

    Args:
        logits: The modes' scores, shaped like `pred_xyz` without T and D.
        margin: Use the max-margin loss instead, as `torch.nn.MultiMarginLoss` defines it.

    Examples:
        >>> modes = torch.tensor([[[1.0, 0.0]], [[9.0, 9.0]]])
        >>> mode_classification_loss(torch.zeros(2), modes, torch.zeros(1, 2))  # log(2)
        tensor(0.6931)
    """
    winner = Winner(pred_xyz, gt_xyz, valid_mask)
    return winner.reduce(_classification(winner, logits, _check_margin(margin)), reduction)


class WinnerTakesAllLoss(torch.nn.Module):
    """The weighted sum of the three losses, with the winner chosen once. A term of weight 0 needs no input.

    Call it as `loss(pred_xyz, gt_xyz, valid_mask=None, *, logits, log_sigma, rho)`.

    Args:
        endpoint_weight: The weight of `endpoint_loss`.
        nll_weight: The weight of `gmm_nll_loss`, which needs `log_sigma=` and `rho=`.
        classification_weight: The weight of `mode_classification_loss`, which needs `logits=`.
        delta: As for `endpoint_loss`.
        margin: As for `mode_classification_loss`.
        all_steps: Take the first two over all observed steps, instead of at the last.
        reduction: As for `endpoint_loss`.

    Examples:
        >>> modes = torch.tensor([[[1.0, 0.0]], [[9.0, 9.0]]])
        >>> WinnerTakesAllLoss(nll_weight=0)(modes, torch.zeros(1, 2), logits=torch.zeros(2))  # 1 / 2 + log(2)
        tensor(1.1931)
    """

    def __init__(
        self,
        *,
        endpoint_weight: float = 1.0,
        nll_weight: float = 1.0,
        classification_weight: float = 1.0,
        delta: float = 1.0,
        margin: float | None = None,
        all_steps: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        self.endpoint_weight = check_positive("endpoint_weight", endpoint_weight, or_zero=True)
        self.nll_weight = check_positive("nll_weight", nll_weight, or_zero=True)
        self.classification_weight = check_positive("classification_weight", classification_weight, or_zero=True)
        self.delta, self.margin, self.all_steps = check_positive("delta", delta), _check_margin(margin), all_steps
        self.reduction = check_choice("reduction", reduction, REDUCTIONS)

    def forward(
        self,
        pred_xyz: Tensor,
        gt_xyz: Array,
        valid_mask: Array | None = None,
        *,
        logits: Tensor | None = None,
        log_sigma: Tensor | None = None,
        rho: Tensor | None = None,
    ) -> Tensor:
        winner = Winner(pred_xyz, gt_xyz, valid_mask, self.all_steps)
        positions = winner.positions()
        total = self.endpoint_weight * _huber(winner, positions, self.delta)
        if self.nll_weight:
            if log_sigma is None or rho is None:
                raise ValueError("Pass log_sigma= and rho=, or build the loss with nll_weight=0.")
            total = total + self.nll_weight * _normal_nll(winner, positions, log_sigma, rho)
        if self.classification_weight:
            if logits is None:
                raise ValueError("Pass logits=, or build the loss with classification_weight=0.")
            total = total + self.classification_weight * _classification(winner, logits, self.margin)
        return winner.reduce(total, self.reduction)


def _check_margin(margin: float | None) -> float | None:
    return None if margin is None else check_positive("margin", margin, or_zero=True)


def _huber(winner: Winner, positions: tuple[Tensor, Tensor], delta: float) -> Tensor:
    return winner.mean_over_steps(F.huber_loss(*positions, "none", delta).sum(-1))


def _normal_nll(winner: Winner, positions: tuple[Tensor, Tensor], log_sigma: Tensor, rho: Tensor) -> Tensor:
    shape, offsets = winner.pred.shape[:-1], positions[0] - positions[1]
    log_sigma = check_shape(log_sigma, "log_sigma", (*shape, 2), "[..., K, T, 2], like pred_xyz", offsets)
    rho = check_shape(rho, "rho", shape, "[..., K, T], like pred_xyz without D", offsets)
    log_sigma = winner.where_observed(winner.take(log_sigma, 2)).clamp_min(MIN_LOG_SIGMA)
    rho = winner.where_observed(winner.take(rho)).clamp(-MAX_RHO, MAX_RHO)
    x, y = (offsets * (-log_sigma).exp()).unbind(-1)
    residual_variance = (1 - rho) * (1 + rho)
    # The density of y times that of x given y: unlike the textbook form, nothing cancels as |rho| nears 1.
    squares = y.square() + (x - rho * y).square() / residual_variance
    return winner.mean_over_steps((squares + residual_variance.log()) / 2 + log_sigma.sum(-1) + math.log(2 * math.pi))


def _classification(winner: Winner, logits: Tensor, margin: float | None) -> Tensor:
    logits = check_shape(logits, "logits", winner.pred.shape[:-2], "shaped like pred_xyz without T and D", winner.index)
    logits = widen(logits).reshape(-1, winner.modes)
    if winner.scored is not None:
        logits = logits.where(winner.scored.unsqueeze(-1), 0)
    best = winner.index.unsqueeze(-1)
    if margin is None:
        return winner.nan_if_diverged() - logits.log_softmax(-1).gather(-1, best).squeeze(-1)
    violations = (logits - logits.gather(-1, best) + margin).relu()
    return winner.nan_if_diverged() + violations.scatter(-1, best, 0).mean(-1)
