"""Input checks, and the one layout that the rest of the core reads."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_coordinates, check_scores, check_shape, check_truth
from trajmetrics._core.tensors import Array, as_tensor


class Forecast(NamedTuple):
    """Checked inputs, as views. ``*modes`` is ``K`` or ``N, K``; ``*ones`` is as many axes of size 1."""

    pred: Tensor  # [*batch, *modes, T, D]
    gt: Tensor  # [*batch, *ones, T, D], float32 or float64
    mask: Tensor | None  # [*batch, *ones, T], nonzero where observed
    scores: Tensor | None  # [*batch, *modes]
    are_logits: bool
    channels: int  # how many of the D channels are read
    batch_ndim: int

    @property
    def batch_shape(self) -> torch.Size:
        return self.pred.shape[: self.batch_ndim]

    @property
    def has_group_axis(self) -> bool:
        return self.pred.ndim - self.batch_ndim == 4

    @property
    def scored(self) -> Tensor | None:
        """``[*batch]``: whether any step was observed. None without a mask."""
        return None if self.mask is None else self.mask.bool().any(-1).view(self.batch_shape)

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        return self.pred, self.gt, self.mask, self.scores

    def with_tensors(self, pred: Tensor, gt: Tensor, mask: Tensor | None, scores: Tensor | None) -> Forecast:
        return Forecast(pred, gt, mask, scores, self.are_logits, self.channels, self.batch_ndim)

    def cut(self, start: int, stop: int) -> Forecast:
        mask = None if self.mask is None else self.mask[..., start:stop]
        return self.with_tensors(self.pred[..., start:stop, :], self.gt[..., start:stop, :], mask, self.scores)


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
    pred, pred_shape, gt_shape = as_tensor(pred, "pred_xyz", gt), pred.shape, gt.shape
    batch_ndim, mode_ndim = gt.ndim - 2, pred.ndim - gt.ndim
    if not 0 <= mode_ndim <= 2 or pred_shape[:batch_ndim] != gt_shape[:-2] or pred_shape[-2] != gt_shape[-2]:
        raise ValueError(
            f"pred_xyz {tuple(pred_shape)} does not fit gt_xyz {tuple(gt_shape)}. Against gt_xyz [*batch, T, D], "
            "pred_xyz is [*batch, T, D], [*batch, K, T, D] or [*batch, N, K, T, D], with the same batch axes and T; "
            f"nothing broadcasts.{_likely_causes(tuple(pred_shape), tuple(gt_shape))}"
        )
    if 0 in pred_shape[batch_ndim:]:
        raise ValueError(f"pred_xyz {tuple(pred_shape)} has no mode, step or channel to score.")
    if min(pred_shape[-1], gt_shape[-1]) < 2 if only_xy else pred_shape[-1] != gt_shape[-1]:
        rule = "x and y in its first two channels" if only_xy else "equal D when only_xy=False"
        raise ValueError(f"The last axis needs {rule}, got pred_xyz {tuple(pred_shape)} and gt_xyz {tuple(gt_shape)}.")

    mask = None
    if valid_mask is not None:
        mask = check_shape(valid_mask, "valid_mask", gt_shape[:-1], "[*batch, T], like gt_xyz without D", pred)
    scores = check_scores(probs, logits, pred_shape[:-2], pred)

    if mode_ndim == 0:
        pred, scores = pred.unsqueeze(-3), None if scores is None else scores.unsqueeze(-1)
    for _ in range(max(mode_ndim, 1)):
        gt, mask = gt.unsqueeze(-3), None if mask is None else mask.unsqueeze(-2)
    return Forecast(pred, gt, mask, scores, logits is not None, 2 if only_xy else gt_shape[-1], batch_ndim)


def _likely_causes(pred: tuple[int, ...], gt: tuple[int, ...]) -> str:
    batch, steps = gt[:-2], gt[-2]
    causes = []
    if len(pred) < len(gt):
        causes.append("The arguments may be swapped: pred_xyz comes first.")
    if len(pred) > len(gt) and pred[: len(batch)] != batch and pred[-len(gt) : -1] == gt[:-1]:
        causes.append("If pred_xyz has its modes first, use pred_xyz.movedim(0, -3).")
    if pred[-2] != steps and (steps in pred[:-2] or pred[-2] in batch or pred[0] == gt[0] > steps):
        causes.append("If a tensor has time first, move that axis next to last: movedim(0, -2).")
    if pred[-2] != steps:
        longer, kept = ("gt_xyz", pred[-2]) if steps > pred[-2] else ("pred_xyz", steps)
        causes.append(f"If {longer} still holds the history, slice it off: {longer}[..., -{kept}:, :].")
    if 1 in gt[1:-2] or 1 in pred[:-2] or gt[0] == 1:
        causes.append("If an axis of size 1 is spare, squeeze it.")
    return "".join(f" {cause}" for cause in causes)
