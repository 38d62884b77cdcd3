"""The mode that a winner-takes-all loss trains, and the steps that it reads."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.arrays import check_positions
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import check_choice
from trajmetrics._core.inputs.values import not_a_mask, repeated_truth
from trajmetrics._core.tensors import Array, as_tensor, lazy, nan_or_zero, widen

REDUCTIONS = ("mean", "sum", "none")


class Winner:
    """Tensors here lead with R rows, one for each group of each sample, and with ``all_steps`` then have T steps."""

    def __init__(self, pred_xyz: Tensor, gt_xyz: Array, valid_mask: Array | None, all_steps: bool = False) -> None:
        self.pred, self.all_steps = check_positions(pred_xyz, "pred_xyz"), all_steps
        gt = widen(as_tensor(check_positions(gt_xyz, "gt_xyz"), "gt_xyz", self.pred))
        self.forecast = forecast = check_forecast(self.pred.detach(), gt, valid_mask)
        _, self.groups, self.modes, self.steps, _ = forecast.pred.shape
        self.errors = Errors(forecast)
        self.lowest, self.index = self.errors.fde.detach().view(-1, self.modes).min(1)
        self.faults = {**not_a_mask(forecast.mask), **repeated_truth(forecast)}
        self.scored = self._by_row(self.errors.end_observed)
        self.observed = self._by_row(self.errors.observed, self.steps) if all_steps else self.scored

    @lazy
    def places(self) -> Tensor:
        """The winners' rows among all paths, or without ``all_steps``, among all points."""
        paths = torch.arange(0, self.index.shape[0] * self.modes, self.modes, device=self.index.device) + self.index
        if self.all_steps:
            return paths
        last: Any = self.errors.ends if self.scored is None else self._by_row(self.errors.ends)
        return last.add(paths, alpha=self.steps)

    def take(self, values: Tensor, *channels: int) -> Tensor:
        """``[..., K, T, *channels]``, shaped like the prediction, to the winner's ``[R, (T), *channels]``."""
        rows = values.reshape(-1, *[self.steps] * self.all_steps, *channels)
        return widen(rows.index_select(0, self.places))

    def positions(self) -> tuple[Tensor, Tensor]:
        """The winner's x and y and the truth's, each ``[R, (T), 2]``; 0 where not observed."""
        pred = self.take(self.pred, self.pred.shape[-1])
        truth = self.errors.gt if self.all_steps else self.errors.true_ends
        gt: Any = self._by_row(truth, *[self.steps] * self.all_steps, truth.shape[-1])
        pred, gt = (self.where_observed(t if t.shape[-1] == 2 else t[..., :2]) for t in (pred, gt))
        return (pred, gt) if pred.dtype == gt.dtype else (pred.double(), gt.double())

    def where_observed(self, values: Tensor) -> Tensor:
        if self.observed is None:
            return values
        return values.where(self.observed if values.ndim == self.observed.ndim else self.observed.unsqueeze(-1), 0)

    def mean_over_steps(self, losses: Tensor) -> Tensor:
        if not self.all_steps:
            return losses
        if self.observed is None:
            return losses.mean(-1)
        return losses.where(self.observed, 0).sum(-1) / self.observed.sum(-1).clamp_min(1)

    def nan_if_diverged(self) -> Tensor:
        return nan_or_zero(self.lowest)

    def reduce(self, losses: Tensor, reduction: str) -> Tensor:
        check_choice("reduction", reduction, REDUCTIONS)
        if self.scored is not None:
            losses = losses.where(self.scored, 0)
        for marks in self.faults.values():
            losses = losses.masked_fill(self._by_row(marks.view(-1, 1, 1, 1)), torch.nan)  # type: ignore[arg-type]
        if reduction == "mean" and losses.shape[0]:
            return losses.mean() if self.scored is None else losses.sum() / self.scored.sum().clamp_min(1)
        losses = losses.view(-1, self.groups).mean(1)
        return losses.view(self.forecast.batch_shape) if reduction == "none" else losses.sum()

    def _by_row(self, values: Tensor | None, *own_axes: int) -> Tensor | None:
        """From ``[S, 1, 1, ...]`` to ``[R, *own_axes]``."""
        if values is not None and self.groups > 1:
            values = values.expand(-1, self.groups, *values.shape[2:])
        return None if values is None else values.reshape(-1, *own_axes)
