"""The mode that a winner-takes-all loss trains, and the steps that it reads."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import points_at_steps
from trajmetrics._core.forecast.mode_errors import ModeErrors
from trajmetrics._core.forecast.modes import take_modes, take_paths
from trajmetrics._core.inputs.arrays import check_positions
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import check_choice
from trajmetrics._core.tensors import Array, as_tensor, nan_or_zero, widen

REDUCTIONS = ("mean", "sum", "none")


class Winner:
    """Tensors here lead with ``[*batch, (N)]``. S is the number of steps read: T with ``all_steps``, otherwise 1."""

    def __init__(self, pred_xyz: Tensor, gt_xyz: Array, valid_mask: Array | None, all_steps: bool = False) -> None:
        pred = check_positions(pred_xyz, "pred_xyz")
        self.forecast = check_forecast(
            pred, widen(as_tensor(check_positions(gt_xyz, "gt_xyz"), "gt_xyz", pred)), valid_mask
        )
        self.input_shape, self.all_steps = pred.shape, all_steps
        with torch.no_grad():
            errors = ModeErrors(self.forecast)
            self.lowest, self.index = errors.winner("fde", None)
        self.last_step, last_observed = errors.steps(), errors.support("fde")
        self.scored = None if last_observed is None else last_observed.squeeze(-1).squeeze(-1)
        observed = errors.observed if all_steps else last_observed
        self.observed = None if observed is None else observed.squeeze(-2)

    def take(self, values: Tensor) -> Tensor:
        """``[..., K, T, C]``, shaped like the prediction, to the winner's ``[..., S, C]``."""
        values = values.reshape(*self.forecast.pred.shape[:-1], values.shape[-1])
        if self.all_steps:
            return widen(take_paths(values, self.index).squeeze(-3))
        last_step = self.last_step if self.observed is None else self.last_step.squeeze(-1)
        return widen(take_modes(values.flatten(-3, -2), last_step.add(self.index, alpha=values.shape[-2])))

    def offsets(self) -> Tensor:
        """The winner's x and y errors, ``[..., S, 2]``; 0 where not observed."""
        gt = self.forecast.gt if self.all_steps else points_at_steps(self.forecast.gt, self.last_step, 2)
        pred, gt = (t if t.shape[-1] == 2 else t[..., :2] for t in (self.take(self.forecast.pred), gt.squeeze(-3)))
        return self.where_observed(pred - gt)

    def where_observed(self, values: Tensor) -> Tensor:
        return values if self.observed is None else values.where(self.observed.unsqueeze(-1), 0)

    def mean_over_steps(self, losses: Tensor) -> Tensor:
        if not self.all_steps:
            return losses.squeeze(-1)
        if self.observed is None:
            return losses.mean(-1)
        return losses.where(self.observed, 0).sum(-1) / self.observed.sum(-1).clamp_min(1)

    def nan_if_diverged(self) -> Tensor:
        return nan_or_zero(self.lowest).squeeze(-1)

    def reduce(self, losses: Tensor, reduction: str) -> Tensor:
        check_choice("reduction", reduction, REDUCTIONS)
        if self.scored is not None:
            losses = losses.where(self.scored, 0)
        if self.forecast.has_group_axis:
            losses = losses.mean(-1)
        if reduction != "mean":
            return losses.sum() if reduction == "sum" else losses
        return losses.sum() / (max(losses.numel(), 1) if self.scored is None else self.scored.sum().clamp_min(1))
