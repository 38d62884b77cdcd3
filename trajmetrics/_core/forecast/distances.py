"""The distance kernel, and which steps of a masked path count."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.pieces import has_many_paths
from trajmetrics._core.tensors import constants, is_compiling, needs_grad, root, step_indices


def squared_distances(pred: Tensor, gt: Tensor, channels: int = 2, observed: Tensor | None = None) -> Tensor:
    """``[..., D]`` twice to ``[...]``: 0 wherever the boolean ``observed`` is false.

    ``norm`` over so short an axis is several times slower than adding the squared channels.
    """
    differentiable = needs_grad(pred, gt)
    if differentiable:
        offsets = [p - g for p, g in zip(pred.unbind(-1)[:channels], gt.unbind(-1))]
        if observed is not None:  # before squaring, or NaN padding reaches the gradient
            offsets = [offset.where(observed, 0) for offset in offsets]
        squares = [offset.square() for offset in offsets]
    elif pred.shape[-1] == gt.shape[-1] <= 4 and not (pred.shape[-2:-1] == (1,) and has_many_paths(pred)):
        # Contiguous work on a spare channel beats strided work without it.
        squares = list((pred - gt).square_().unbind(-1)[:channels])
    else:
        squares = [(pred[..., c] - gt[..., c]).square_() for c in range(channels)]
    # Contiguous, so that a sum over time adds in the same order whatever the batch.
    total = sum(squares[1:], squares[0]).contiguous()
    return total if observed is None or differentiable else zero_unobserved(total, observed)


def distances(pred: Tensor, gt: Tensor, channels: int = 2, observed: Tensor | None = None) -> Tensor:
    return root(squared_distances(pred, gt, channels, observed), many_zeros=observed is not None)


def zero_unobserved(temporary: Tensor, observed: Tensor) -> Tensor:
    """Multiplying the bits clears NaN too, at a sixth of the cost of ``where`` on the CPU."""
    if is_compiling():
        return temporary.where(observed, 0)
    temporary.view(torch.int32 if temporary.dtype == torch.float32 else torch.int64).mul_(observed)
    return temporary


def last_observed(observed: Tensor) -> Tensor:
    """``[..., T]`` flags to the ``[..., 1]`` index of the last one set; 0 if none is."""
    return (observed * step_indices(observed)).amax(-1, keepdim=True)


def at_steps(values: Tensor, steps: Tensor) -> Tensor:
    """``[..., T]`` at the indices ``steps``, which broadcast to ``[..., C]``."""
    return values.gather(-1, steps.expand(*values.shape[:-1], -1))


def points_at_steps(paths: Tensor, steps: Tensor, channels: int) -> Tensor:
    """``[..., T, D]`` to ``[..., C, channels]``."""
    if steps.shape[-1] > 1 and paths.is_contiguous() and has_many_paths(paths):
        # Along one merged axis, the CPU gathers three times as fast.
        columns = constants(tuple(range(channels)), steps).add(steps.unsqueeze(-1), alpha=paths.shape[-1])
        return at_steps(paths.flatten(-2), columns.flatten(-2)).unflatten(-1, (-1, channels))
    return paths.gather(-2, steps.unsqueeze(-1).expand(*paths.shape[:-2], -1, channels))
