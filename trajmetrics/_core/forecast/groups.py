"""Mean and spread over the N independent groups of a sampling model."""

from __future__ import annotations

from torch import Tensor

from trajmetrics._core.tensors import nan_or_zero, root


def mean_over_groups(values: Tensor) -> Tensor:
    """``[..., N, C]`` to ``[..., C]``."""
    return values.mean(-2) if values.shape[-2] > 1 else values.squeeze(-2)


def mean_and_std(values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The population standard deviation is taken about the first group, so identical groups give exactly 0."""
    mean, shifted = values.mean(dim), values - values.narrow(dim, 0, 1)
    if not values.requires_grad:
        return mean, _deviation(shifted, dim)
    return mean, _deviation(shifted.where(shifted.isfinite(), 0), dim) + nan_or_zero(shifted.sum(dim) * 0)


def _deviation(values: Tensor, dim: int) -> Tensor:
    return root((values - values.mean(dim, keepdim=True)).square().mean(dim))
