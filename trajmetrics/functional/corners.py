"""Alpamayo's corner distance."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.forecast.groups import mean_and_std, mean_over_groups
from trajmetrics._core.inputs.arrays import check_positions, check_shape
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, root, widen

KEYS = ("corner_distance", "corner_distance_std")


def compute_grouped_corner_distance(
    pred_xyz: Array,
    pred_rot: Array,
    gt_xyz: Array,
    gt_rot: Array,
    dims: Any,
    disable_summary: bool = False,
    *,
    valid_mask: Array | None = None,
) -> dict[str, Tensor]:
    """``corner_distance``: the 3-D distance between like corners of the predicted and the recorded box.

    As in Alpamayo, the minimum over K is taken for every step and corner apart, so the result belongs to no single
    mode. Then come the mean over observed steps and corners, and the mean and ``_std`` over the N groups.

    Args:
        pred_xyz, pred_rot: Box centres ``[*batch, N, K, T, 3]`` and rotations ``[*batch, N, K, T, 3, 3]``.
        gt_xyz, gt_rot: ``[*batch, T, 3]`` and ``[*batch, T, 3, 3]``.
        dims: The box's length, width and height in metres.
    """
    return corner_scores(pred_xyz, pred_rot, gt_xyz, gt_rot, check_dims(dims), disable_summary, valid_mask).as_dict()


def check_dims(dims: Any) -> tuple[float, ...]:
    if not hasattr(dims, "__len__") or len(dims) != 3:
        raise ValueError(f"dims must be (length, width, height), got {dims!r}.")
    return tuple(check_positive("dims", side, or_zero=True) for side in dims)


def corner_scores(
    pred_xyz: Array,
    pred_rot: Array,
    gt_xyz: Array,
    gt_rot: Array,
    dims: tuple[float, ...],
    disable_summary: bool,
    valid_mask: Array | None,
) -> Scores:
    pred_xyz = check_positions(pred_xyz, "pred_xyz")
    gt_xyz = check_positions(gt_xyz, "gt_xyz")
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, only_xy=False)
    if forecast.channels != 3:
        raise ValueError(f"A corner distance needs x, y and z, got pred_xyz {tuple(pred_xyz.shape)}.")
    rule = "one 3 x 3 rotation for each position"
    pred_rot = check_shape(pred_rot, "pred_rot", (*pred_xyz.shape, 3), rule, forecast.pred).view(
        *forecast.pred.shape, 3
    )
    gt_rot = check_shape(gt_rot, "gt_rot", (*gt_xyz.shape, 3), rule, forecast.pred).view(*forecast.gt.shape, 3)

    def measure(pred: Tensor, gt: Tensor, mask: Tensor | None, pred_rot: Tensor, gt_rot: Tensor) -> tuple[Tensor]:
        # Channels first: [3, ..., K, T] for the centre, and for each of the box's three axes.
        offsets, axes = (
            (pred - gt).movedim(-1, 0).contiguous(),
            (pred_rot - widen(gt_rot)).movedim((-1, -2), (0, 1)).contiguous(),
        )
        observed = None if mask is None else mask.bool()
        if observed is not None:
            offsets, axes = offsets.where(observed, 0), axes.where(observed, 0)
        corners = [offsets]
        for axis, side in zip(axes, dims):
            half = axis * (side / 2)
            corners = [moved for corner in corners for moved in (corner + half, corner - half)]
        nearest = [(x + y + z).amin(-2) for x, y, z in (corner.square() for corner in corners)]
        total = root(torch.cat(nearest, -1), many_zeros=observed is not None).sum(-1, keepdim=True)
        return (total / (8 * (pred.shape[-2] if observed is None else observed.sum(-1).clamp_min(1))),)

    tensors = (forecast.pred, forecast.gt, forecast.mask, pred_rot, gt_rot)
    (values,) = in_pieces(measure, tensors, forecast.batch_ndim, pred_rot.numel())
    scored = forecast.scored
    exists = None if scored is None else scored.unsqueeze(-1)
    if forecast.has_group_axis and values.shape[-2] > 1 and not disable_summary:
        return Scores(KEYS, torch.cat(mean_and_std(values, -2), -1), exists)
    return Scores(KEYS[:1], mean_over_groups(values, forecast.has_group_axis), exists)
