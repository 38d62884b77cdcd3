"""Comfort from positions alone."""

import torch
from torch import Tensor

from trajmetrics._core.distances import distances
from trajmetrics._core.inputs import check_positions, check_shape
from trajmetrics._core.options import check_positive
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.scores import Scores
from trajmetrics._core.tensors import Array, widen


def max_jerk(path: Array, dt: float = 0.1, *, valid_mask: "Array | None" = None) -> Tensor:
    """The largest magnitude of the third difference over ``dt**3``, in m/s³. Nothing is smoothed.

    Args:
        path: Positions ``[..., T, D]`` with T of at least 4. All D channels count, so leave headings out.
        dt: Seconds between steps.
        valid_mask: ``[..., T]``. Only four valid steps in a row give a jerk; a path without any is NaN.

    Example:
        >>> max_jerk(torch.arange(5.0)[:, None] ** 3, dt=1)
        tensor(6.)
    """
    return jerk_scores(path, check_positive("dt", dt), valid_mask).as_dict()["max_jerk"]


def jerk_scores(path: Array, dt: float, valid_mask: "Array | None") -> Scores:
    path = check_positions(path, "path")
    if path.shape[-2] < 4 or not path.shape[-1]:
        raise ValueError(f"A jerk needs at least 4 steps, and path [..., T, D] is {tuple(path.shape)}.")
    windows = None
    if valid_mask is not None:
        valid = check_shape(valid_mask, "valid_mask", path.shape[:-1], "[..., T], like path without D", path).bool()
        windows = valid[..., :-3] & valid[..., 1:-2] & valid[..., 2:-1] & valid[..., 3:]

    def largest(path: Tensor, windows: Tensor | None) -> tuple[Tensor]:
        second = torch.diff(widen(path), n=2, dim=-2)
        return (distances(second[..., 1:, :], second[..., :-1, :], path.shape[-1], windows).amax(-1, keepdim=True),)

    (jerk,) = in_pieces(largest, (path, windows), path.ndim - 2, path.numel())
    return Scores(("max_jerk",), jerk / dt**3, None if windows is None else windows.any(-1, keepdim=True))
