"""Alpamayo's corner distance."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, needs_grad, root, widen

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
    """Alpamayo's 3-D distance between like corners of the predicted and the recorded box.

    `corner_distance = mean over t and c of (min over k of |pred_corner[k, t, c] - gt_corner[t, c]|)`, over the
    observed steps and the 8 corners, and averaged over the N groups. The minimum is taken for every step and corner
    apart, so the result belongs to no single mode.

    Args:
        pred_xyz: Predicted box centres in metres, `[*batch, N, K, T, 3]`. N, or N and K, may be left out.
        pred_rot: Their rotation matrices, `[*batch, N, K, T, 3, 3]`.
        gt_xyz: Recorded box centres in metres, `[*batch, T, 3]`.
        gt_rot: Their rotation matrices, `[*batch, T, 3, 3]`.
        dims: The box's length, width and height in metres.
        disable_summary: Leave out `corner_distance_std`, the spread over N > 1 groups.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.

    Returns:
        Metres `[*batch]` under `corner_distance` and, if N > 1, `corner_distance_std`.

    Examples:
        >>> import torch
        >>> centre, upright = torch.tensor([[3.0, 4.0, 0.0]]), torch.eye(3).expand(1, 3, 3)
        >>> compute_grouped_corner_distance(centre, upright, torch.zeros(1, 3), upright, dims=(4, 3, 2))
        {'corner_distance': tensor(5.)}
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
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, only_xy=False)
    if forecast.channels != 3:
        raise ValueError(f"A corner distance needs x, y and z, but the paths have {forecast.channels} channels.")
    rotations = {
        "pred": forecast.like_pred(pred_rot, "pred_rot", 3, 3),
        "gt": forecast.like_truth(gt_rot, "gt_rot", 3, 3),
    }
    evaluation = Evaluation(KEYS[:1], disable_summary=disable_summary)
    return evaluation(lambda errors: _corner_distance(errors, dims), forecast.changed(extras=rotations))


def _corner_distance(errors: Errors, dims: tuple[float, ...]) -> Tensor:
    # Channels first: [3, S, N, K, T] for the centre, and for each of the box's three axes.
    rotations, observed = errors.forecast.extras, errors.observed
    offsets = (errors.pred - errors.gt).movedim(-1, 0).contiguous()
    axes = (rotations["pred"] - widen(rotations["gt"])).movedim((-1, -2), (0, 1)).contiguous()
    if observed is not None and needs_grad(offsets, axes):
        offsets, axes = offsets.where(observed, 0), axes.where(observed, 0)
    corners = [offsets]
    for axis, side in zip(axes, dims):
        half = axis * (side / 2)
        corners = [moved for corner in corners for moved in (corner + half, corner - half)]
    nearest = [root((x + y + z).amin(-2, keepdim=True)) for x, y, z in (corner.square() for corner in corners)]
    return errors.mean_over_steps(sum(nearest[1:], nearest[0]) / 8).squeeze(2)
