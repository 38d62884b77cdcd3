"""The distance kernel, and which steps of a masked path count."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from trajmetrics._core.tensors import constants, is_compiling, needs_grad, root, step_indices


def distances(
    pred: Tensor, gt: Tensor, channels: int = 2, observed: Tensor | None = None, squared: bool = False
) -> Tensor:
    """``[..., D]`` twice to ``[...]``: 0 wherever the boolean ``observed`` is false.

    ``norm`` over so short an axis is several times slower than adding the squared channels.
    """
    if needs_grad(pred, gt):
        return _with_gradient(pred[..., :channels] - gt[..., :channels], observed, squared)
    if pred.shape[-1] == gt.shape[-1] <= 4 and pred.shape[-2:-1] != (1,):  # contiguous, so a spare channel is cheap
        squares = list((pred - gt).square_().unbind(-1)[:channels])
    else:
        squares = [(pred[..., c] - gt[..., c]).square_() for c in range(channels)]
    total = sum(squares[1:], squares[0]).contiguous()  # so that a sum over time adds in one order, whatever the batch
    total = total if squared else total.sqrt_()
    return total if observed is None else zero_unobserved(total, observed)


squared_distances = partial(distances, squared=True)


def _with_gradient(offsets: Tensor, observed: Tensor | None, squared: bool) -> Tensor:
    """A NaN shows in the value but stays out of the graph, where it would spoil gradients that do not read it."""
    plain = offsets.detach()
    offsets = offsets.where(plain.isfinite(), 0)
    squares, not_finite = offsets.square().unbind(-1), (plain - offsets.detach()).abs_().unbind(-1)
    total = sum(squares[1:], squares[0]).contiguous()
    total = sum(not_finite, total if squared else root(total))
    return total if observed is None else total.where(observed, 0)


def zero_unobserved(temporary: Tensor, observed: Tensor) -> Tensor:
    """Multiplying the bits clears NaN too, at a tenth of the cost of ``where`` on the CPU."""
    if is_compiling() or temporary.requires_grad:
        return temporary.where(observed, 0)
    temporary.view(torch.int32 if temporary.dtype == torch.float32 else torch.int64).mul_(observed)
    return temporary


def last_observed(observed: Tensor) -> Tensor:
    """``[..., T]`` flags to the ``[..., 1]`` index of the last one set; 0 if none is."""
    dtype = torch.uint8 if observed.shape[-1] <= 256 else torch.int64  # bytes are several times faster
    return (observed.to(dtype) * step_indices(observed, dtype)).amax(-1, keepdim=True).long()


def at_steps(values: Tensor, steps: Tensor) -> Tensor:
    """``[..., T]`` at the indices ``steps``, which broadcast to ``[..., C]``."""
    return values.gather(-1, steps.expand(*values.shape[:-1], -1))


def points_at_steps(paths: Tensor, steps: Tensor, channels: int) -> Tensor:
    """``[..., T, D]`` to ``[..., C, channels]``."""
    if paths.ndim > 2 and paths.shape[-3] > 1 and paths.is_contiguous():  # the CPU gathers twice as fast on one axis
        columns = constants(range(channels), steps).add(steps.unsqueeze(-1), alpha=paths.shape[-1])
        return at_steps(paths.flatten(-2), columns.flatten(-2)).unflatten(-1, (steps.shape[-1], channels))
    return paths.gather(-2, steps.unsqueeze(-1).expand(*paths.shape[:-2], -1, channels))
