"""Mean and spread over the N independent groups of a sampling model."""

from __future__ import annotations

from torch import Tensor

from trajmetrics._core.tensors import root


def mean_over_groups(values: Tensor, has_group_axis: bool = True) -> Tensor:
    """``[*batch, (N), C]`` to ``[*batch, C]``."""
    if not has_group_axis:
        return values
    return values.mean(-2) if values.shape[-2] > 1 else values.squeeze(-2)


def mean_and_std(values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The population standard deviation is taken about the first group, so identical groups give exactly 0."""
    shifted = values - values.narrow(dim, 0, 1)
    return values.mean(dim), root((shifted - shifted.mean(dim, keepdim=True)).square().mean(dim))
