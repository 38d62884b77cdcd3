"""Bad input that only values show. Reading them would wait for the device, so the samples are marked instead."""

from __future__ import annotations

from functools import reduce

import torch
from torch import Tensor

from trajmetrics._core.inputs.forecast import Forecast

FAR = 2.0**17
FAR_FROM_ORIGIN = (
    "float32 coordinates 131 km or more from the origin, where float32 loses centimetres (keep them in float64 from "
    "the dataset on, or subtract a nearby origin before the cast; hide padding with valid_mask)"
)
NOT_A_MASK = (
    "a mask that holds NaN or values below -1, as an additive attention mask does (it must be true or 1 where "
    "something was observed: pass valid_mask=mask == 0)"
)
REPEATED_TRUTH = (
    "the same truth along a batch axis, which looks like one truth repeated for each mode (pass it once: "
    "gt_xyz[..., 0, :, :], or with the modes first gt_xyz[0] and pred_xyz.movedim(0, -3); for agents with one path "
    "each, pass pred_xyz.unsqueeze(-3))"
)
#: Every metric can report these. Their order is part of the stored state.
INPUT_FAULTS = (FAR_FROM_ORIGIN, NOT_A_MASK, REPEATED_TRUTH)


def far_from_origin(points: Tensor, counted: Tensor | None = None) -> dict[str, Tensor]:
    """Marks ``[S]`` for the ``points`` ``[S, ..., D]``, of which only the ``counted`` ``[S, ...]`` are read."""
    if points.dtype == torch.float64 or 0 in points.shape[1:]:
        return {}
    far = reduce(torch.maximum, points.detach().abs().unbind(-1)) >= FAR  # amax is slow over so short an axis
    far = far if counted is None else far & counted
    return {FAR_FROM_ORIGIN: far if far.ndim == 1 else far.flatten(1).any(1)}


def not_a_mask(mask: Tensor | None) -> dict[str, Tensor]:
    """Marks ``[S]`` for a ``mask`` ``[S, ..., T]``."""
    if mask is None or mask.dtype in (torch.bool, torch.uint8) or 0 in mask.shape[1:]:
        return {}
    return {NOT_A_MASK: ~(mask.flatten(1).amin(1) >= -1)}


def repeated_truth(forecast: Forecast) -> dict[str, Tensor]:
    """Marks ``[S]``, or an error if strides show it. ``[B, K, T, D]`` twice reads as K agents of one mode each.

    Three lawful cases are not marked: a truth of all zeros, which is padding or agents that stand still in their own
    frames; predictions that are repeated too, which score the same either way; and a repeat in only part of the
    batch, such as a parked car in successive windows of one log.
    """
    batch = forecast.batch_shape
    if forecast.truth_is_expanded and len(batch) > 1:
        raise ValueError(f"gt_xyz has {REPEATED_TRUTH}.")
    if len(forecast.mode_shape) > 0 or len(batch) < 2:
        return {}
    pred, gt = (_observed_points(paths, forecast) for paths in (forecast.pred, forecast.gt))
    repeated = gt.new_zeros(batch, dtype=torch.bool)
    for axis, size in enumerate(batch):
        if size > 1:
            repeated = repeated | (_is_constant(gt, axis).all() & ~_is_constant(pred, axis))
    return {REPEATED_TRUTH: (repeated & (gt.abs().sum(-1) != 0)).flatten()}


def _observed_points(paths: Tensor, forecast: Forecast) -> Tensor:
    """``[*batch, T * D]``, and 0 where the truth was not observed."""
    paths, observed = paths.detach()[..., : forecast.channels], forecast.observed
    paths = paths if observed is None else paths.where(observed.unsqueeze(-1), 0)
    return paths.flatten(1).unflatten(0, forecast.batch_shape)


def _is_constant(points: Tensor, axis: int) -> Tensor:
    """Sums of magnitudes are several times faster than `amax` or `any`."""
    return ((points - points.narrow(axis, 0, 1)).abs_().sum(-1) == 0).all(axis, keepdim=True)
