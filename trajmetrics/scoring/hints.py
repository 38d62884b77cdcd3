"""Warnings for input that can be scored, but is probably not what the user meant."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from trajmetrics.scoring.request import Request

OTHER_FRAME = (
    "The predictions start far from the truth, and only one of the two lies near the origin. "
    "The likely cause is that one is in the agent's frame and the other in the map's."
)
_FAR_METRES, _ROWS_TO_LOOK_AT = 20, 64


def warn_of_doubts(inputs: Mapping[str, Tensor], request: Request) -> None:
    """The metric has accepted the shapes of `inputs`."""
    starts = _first_points(inputs)
    if starts is not None and _in_different_frames(*starts):
        warnings.warn(OTHER_FRAME, stacklevel=1)
    if "gt_xyz" in inputs:
        pred, truth = inputs["pred_xyz"], inputs["gt_xyz"]
        if request.k is not None and pred.ndim > truth.ndim and not inputs.keys() & {"probs", "logits"}:
            warnings.warn("The predictions have no probs or logits: -k takes the first modes.", stacklevel=1)
        if max(request.horizons or [0]) > truth.shape[-2]:
            warnings.warn("Horizons beyond T are skipped.", stacklevel=1)


def _first_points(inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor] | None:
    """The first mode's first point and the truth there, `[points, 2]`, for some agents that were observed."""
    if "prediction_trajectory" in inputs:
        scene, group = inputs["prediction_ground_truth_indices_mask"][:, :, 0].nonzero(as_tuple=True)
        track = inputs["prediction_ground_truth_indices"][scene, group, 0].long()
        seen = inputs["ground_truth_is_valid"][scene, track, 15].bool()
        pred = inputs["prediction_trajectory"][scene, group, 0, 0, 0, :2]
        return pred[seen], inputs["ground_truth_trajectory"][scene, track, 15, :2][seen]
    if "gt_xyz" not in inputs or not inputs["gt_xyz"].numel():
        return None
    rows = slice(_ROWS_TO_LOOK_AT if inputs["gt_xyz"].ndim > 2 else None)
    truth = inputs["gt_xyz"][rows][..., 0, :2].reshape(-1, 2)
    pred = inputs["pred_xyz"][rows][..., 0, :2].reshape(len(truth), -1, 2)[:, 0]
    if "valid_mask" not in inputs:
        return pred, truth
    seen = inputs["valid_mask"][rows][..., 0].flatten().bool()
    return pred[seen], truth[seen]


def _in_different_frames(pred: Tensor, truth: Tensor) -> bool:
    if not len(pred):
        return False
    pred, truth = pred.double(), truth.double()
    gap, *from_origin = torch.stack([pred - truth, pred, truth]).norm(dim=-1).nanmedian(1).values.tolist()
    return _FAR_METRES < gap < torch.inf and min(from_origin) < gap / 4
