"""Checking predictions against their truth, and the one layout that the rest of the core reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_coordinates, check_scores, check_shape, check_truth
from trajmetrics._core.inputs.layouts import check_channels_last, check_layout
from trajmetrics._core.tensors import Array, as_tensor


@dataclass(eq=False)
class Forecast:
    """Checked inputs. All batch axes are joined into S samples, and a missing N or K has size 1."""

    pred: Tensor  # [S, N, K, T, D]
    gt: Tensor  # [S, 1, 1, T, D], float32 or float64
    mask: Tensor | None  # [S, 1, 1, T], nonzero where observed
    scores: Tensor | None  # [S, N, K]
    extras: Mapping[str, Tensor]  # further inputs of a metric, each [S, ...]
    are_logits: bool
    channels: int  # how many of the D channels are read
    batch_shape: torch.Size  # as given
    mode_shape: torch.Size  # as given: (), (K,) or (N, K)
    truth_is_expanded: bool  # along a batch axis, beside predictions without a mode axis

    @property
    def observed(self) -> Tensor | None:
        return None if self.mask is None else self.mask.bool()

    @property
    def scored(self) -> Tensor | None:
        """``[S]``: whether any step was observed. None without a mask."""
        return None if self.mask is None else self.mask.bool().any(-1).flatten()

    @property
    def tensors(self) -> tuple[Any, ...]:
        return self.pred, self.gt, self.mask, self.scores, *self.extras.values()

    def with_tensors(self, pred: Tensor, gt: Tensor, mask: Any, scores: Any, *extras: Tensor) -> Forecast:
        if pred is self.pred:  # one piece is the whole batch
            return self
        return self.changed(pred=pred, gt=gt, mask=mask, scores=scores, extras=dict(zip(self.extras, extras)))

    def changed(self, **fields: Any) -> Forecast:
        return replace(self, **fields)

    def like_pred(self, value: Array, name: str, *own_axes: int) -> Tensor:
        """A further input ``[*batch, *modes, T, *own_axes]``, checked, as ``[S, N, K, T, *own_axes]``."""
        shape = (*self.batch_shape, *self.mode_shape, self.pred.shape[3], *own_axes)
        checked = check_shape(value, name, shape, "given for each step of each mode, like pred_xyz", self.pred)
        return checked.reshape(*self.pred.shape[:4], *own_axes)

    def like_truth(self, value: Array, name: str, *own_axes: int) -> Tensor:
        """A further input ``[*batch, T, *own_axes]``, checked, as ``[S, 1, 1, T, *own_axes]``."""
        shape = (*self.batch_shape, self.pred.shape[3], *own_axes)
        checked = check_shape(value, name, shape, "[*batch, T], for each step like gt_xyz", self.pred)
        return checked.reshape(*self.gt.shape[:4], *own_axes)


def check_forecast(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    probs: Array | None = None,
    logits: Array | None = None,
    only_xy: bool = True,
) -> Forecast:
    pred = check_coordinates(pred_xyz, "pred_xyz")
    gt = check_truth(gt_xyz, "gt_xyz", pred)
    pred = pred if pred.dtype.is_floating_point else as_tensor(pred, "pred_xyz", gt).to(gt.dtype)
    pred, pred_shape, gt_shape = as_tensor(pred, "pred_xyz", gt), pred.shape, gt.shape
    check_layout(pred_shape, gt_shape)
    batch, modes, steps = gt_shape[:-2], pred_shape[gt.ndim - 2 : -2], gt_shape[-2]
    if 0 in pred_shape[len(batch) :]:
        raise ValueError(f"pred_xyz {tuple(pred_shape)} has no mode, step or channel to score.")
    if min(pred_shape[-1], gt_shape[-1]) < 2 if only_xy else pred_shape[-1] != gt_shape[-1]:
        rule = "x and y in its first two channels" if only_xy else "equal D when only_xy=False"
        raise ValueError(f"The last axis needs {rule}, got pred_xyz {tuple(pred_shape)} and gt_xyz {tuple(gt_shape)}.")
    narrower, name = (gt_shape, "gt_xyz") if gt_shape[-1] < pred_shape[-1] else (pred_shape, "pred_xyz")
    check_channels_last(narrower, name)

    scores = check_scores(probs, logits, pred_shape[:-2], pred)
    expanded = len(modes) == 0 and gt.stride(-2) != 0 and any(n > 1 and s == 0 for n, s in zip(batch, gt.stride()))
    if scores is not None and len(modes) == 0 and (len(batch) > 1 or expanded):
        raise ValueError(
            f"Mode scores were given, but pred_xyz {tuple(pred_shape)} has no mode axis beside gt_xyz "
            f"{tuple(gt_shape)}. If the truth is repeated for each mode, pass it once: gt_xyz[..., 0, :, :]. "
            "For one mode, leave the scores out, or give both an axis for it: pred_xyz.unsqueeze(-3)."
        )
    samples, groups, count = batch.numel(), modes[0] if len(modes) == 2 else 1, modes[-1] if len(modes) else 1
    mask = None
    if valid_mask is not None:
        mask = check_shape(valid_mask, "valid_mask", gt_shape[:-1], "[*batch, T], like gt_xyz without D", pred)
        mask = mask.reshape(samples, 1, 1, steps)
    return Forecast(
        pred if len(batch) == 1 and len(modes) == 2 else pred.reshape(samples, groups, count, steps, pred_shape[-1]),
        gt.reshape(samples, 1, 1, steps, gt_shape[-1]),
        mask,
        None if scores is None else scores.view(samples, groups, count),
        {},
        logits is not None,
        2 if only_xy else gt_shape[-1],
        batch,
        modes,
        expanded,
    )
