"""Comfort from positions alone."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import distances
from trajmetrics._core.inputs.arrays import check_positions, check_shape
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, as_tensor, widen


def max_jerk(path: Array, dt: float = 0.1, *, valid_mask: Array | None = None) -> Tensor:
    """The largest magnitude of the third difference over ``dt**3``, in m/s³. Nothing is smoothed.

    Rounding is magnified too: a steady path in 16 bits shows a jerk of tens or hundreds, so keep paths in float32.

    Args:
        path: Positions ``[..., T, D]`` with T of at least 4. All D channels count, so leave headings out.
        dt: Seconds between steps.
        valid_mask: ``[*batch, T]``, without the mode axes if they share it. Only four valid steps in a row give
            a jerk; a path without any is NaN.

    Example:
        >>> max_jerk(torch.arange(5.0)[:, None] ** 3, dt=1)
        tensor(6.)
    """
    return jerk_scores(path, check_positive("dt", dt), valid_mask).as_dict()["max_jerk"]


def jerk_scores(path: Array, dt: float, valid_mask: Array | None) -> Scores:
    path = check_positions(path, "path")
    if path.shape[-2] < 4 or not path.shape[-1]:
        raise ValueError(f"A jerk needs at least 4 steps, and path [..., T, D] is {tuple(path.shape)}.")
    windows = None
    if valid_mask is not None:
        valid = as_tensor(valid_mask, "valid_mask", path)
        batch = path.shape[:-2][: max(valid.ndim - 1, 1)]
        valid = check_shape(valid, "valid_mask", (*batch, path.shape[-2]), "[*batch, T]", path).bool()
        valid = valid.view(*batch, *(1,) * (path.ndim - valid.ndim - 1), path.shape[-2]).expand(path.shape[:-1])
        windows = valid[..., :-3] & valid[..., 1:-2] & valid[..., 2:-1] & valid[..., 3:]

    def largest(path: Tensor, windows: Tensor | None) -> tuple[Tensor]:
        second = torch.diff(widen(path), n=2, dim=-2)
        return (distances(second[..., 1:, :], second[..., :-1, :], path.shape[-1], windows).amax(-1, keepdim=True),)

    (jerk,) = in_pieces(largest, (path, windows), path.ndim - 2, path.numel())
    return Scores(("max_jerk",), jerk / dt**3, None if windows is None else windows.any(-1, keepdim=True))
