"""Comfort from positions alone."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import distances, last_observed, points_at_steps
from trajmetrics._core.inputs.arrays import check_positions, check_shape
from trajmetrics._core.inputs.layouts import check_channels_last
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.inputs.values import far_from_origin, not_a_mask
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, as_tensor, widen


def max_jerk(path: Array, dt: float = 0.1, *, valid_mask: Array | None = None, only_xy: bool = True) -> Tensor:
    """The largest magnitude of the third difference over `dt**3`, in m/s³. Nothing is smoothed.

    Rounding is magnified too: a steady path in 16 bits shows a jerk of tens or hundreds, so keep paths in float32.

    Args:
        path: Positions `[..., T, D]` in metres, with T of at least 4.
        dt: Seconds between steps.
        valid_mask: `[*batch, T]`, without the mode axes if they share it. Only four valid steps in a row give
            a jerk; a path without any is NaN.
        only_xy: Read channels 0 and 1 alone, so that a heading is not taken for a position.

    Examples:
        >>> max_jerk(torch.arange(5.0)[:, None] ** 3, dt=1)
        tensor(6.)
    """
    return jerk_scores(path, check_positive("dt", dt), valid_mask, only_xy).as_dict()["max_jerk"]


def jerk_scores(path: Array, dt: float, valid_mask: Array | None, only_xy: bool) -> Scores:
    path = check_positions(path, "path")
    check_channels_last(path.shape, "path")
    if path.shape[-2] < 4 or not path.shape[-1]:
        raise ValueError(f"A jerk needs at least 4 steps, and path [..., T, D] is {tuple(path.shape)}.")
    batch, steps = path.shape[:-2], path.shape[-2]
    paths = path.reshape(batch.numel(), steps, path.shape[-1])[..., : 2 if only_xy else None]
    windows, faults = None, {}
    if valid_mask is not None:
        mask = as_tensor(valid_mask, "valid_mask", path)
        shared = batch[: max(mask.ndim - 1, 1)]
        mask = check_shape(mask, "valid_mask", (*shared, steps), "[*batch, T]", path)
        mask = mask.view(*shared, *(1,) * (len(batch) - len(shared)), steps).expand(*batch, steps).reshape(-1, steps)
        valid, faults = mask.bool(), not_a_mask(mask)
        pairs = valid[:, 1:] & valid[:, :-1]
        windows = pairs[:, 2:] & pairs[:, :-2]

    def largest(paths: Tensor, windows: Tensor | None) -> tuple[Tensor]:
        second = torch.diff(widen(paths), n=2, dim=1)
        return (distances(second[:, 1:], second[:, :-1], paths.shape[-1], windows).amax(-1, keepdim=True),)

    (jerk,) = in_pieces(largest, (paths, windows), 1, paths.numel())
    if windows is None:
        return Scores(("max_jerk",), jerk / dt**3).refusing(far_from_origin(paths[:, -1])).shaped(batch)
    last = last_observed(windows)
    counted = windows.gather(1, last)
    faults |= far_from_origin(points_at_steps(paths, last, paths.shape[-1]), counted)
    return Scores(("max_jerk",), jerk / dt**3, counted).refusing(faults).shaped(batch)
