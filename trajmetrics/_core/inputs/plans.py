"""Planned paths that are checked against their surroundings, without a recorded path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.forecast.groups import mean_over_groups
from trajmetrics._core.forecast.modes import rank_modes, take_modes
from trajmetrics._core.inputs.arrays import check_scores, check_shape
from trajmetrics._core.inputs.layouts import check_channels_last
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.inputs.values import far_from_origin, not_a_mask
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, is_compiling, nan_or_zero, widen


class Plans(NamedTuple):
    paths: Tensor  # [S, modes, T, D], with the batch axes and the mode axes each flattened
    observed: Tensor | None  # [S, 1, T]
    batch_shape: torch.Size
    mode_shape: torch.Size
    faults: dict[str, Tensor]  # marks [S] of bad input

    def flags(self, found: Tensor) -> Tensor:
        """From booleans ``[S, modes, T]`` to ``[*batch, *modes]``: 1 if any observed step has one, or NaN if it is."""
        values = found.to(self.paths.dtype).where(self.paths.sum(-1).isfinite(), torch.nan)
        if self.observed is not None:
            values = values.where(self.observed, 0)
        return values.amax(-1).view(self.batch_shape + self.mode_shape)

    def with_faults(self, faults: dict[str, Tensor]) -> Plans:
        more = {name: marks | self.faults[name] if name in self.faults else marks for name, marks in faults.items()}
        return self._replace(faults={**self.faults, **more}) if faults else self

    def unsafe(self, flags: Tensor) -> Tensor:
        """``flags`` as booleans, which cannot be NaN: bad input is refused on the CPU, and elsewhere is unsafe."""
        unsafe = flags != 0
        for fault, marks in self.faults.items():
            if marks.is_cpu and not is_compiling() and marks.any():
                raise ValueError(f"A sample has {fault}.")
            unsafe = unsafe | marks.view(self.batch_shape + (1,) * len(self.mode_shape))
        return unsafe


def check_size(size: Any) -> tuple[float, float] | None:
    if size is None:
        return None
    if not hasattr(size, "__len__") or len(size) != 2:
        raise ValueError(f"size must be (length, width) in metres, got {size!r}.")
    return check_positive("size", size[0]), check_positive("size", size[1])


def check_plans(path: Tensor, surroundings: Tensor, name: str, valid_mask: Array | None, with_heading: bool) -> Plans:
    """``surroundings`` has the batch axes, then three of its own."""
    paths = widen(path).detach()
    batch = surroundings.shape[:-3]
    while len(batch) > 1 and batch[-1] == 1 and paths.shape[: len(batch)] != batch:  # a mode axis that the caller added
        batch = batch[:-1]
    if surroundings.ndim < 3 or paths.ndim < len(batch) + 2 or paths.shape[: len(batch)] != batch:
        raise ValueError(
            f"path {tuple(paths.shape)} must be [*batch, *modes, T, D] with the batch axes of {name} "
            f"{tuple(surroundings.shape)}, which has three more of its own; nothing broadcasts."
        )
    check_channels_last(paths.shape, "path")
    channels, modes = 2 + with_heading, paths.shape[len(batch) : -2]
    if (paths.shape[-1] != 3 if with_heading else paths.shape[-1] < 2) or 0 in paths.shape[len(batch) :]:
        raise ValueError(f"path {tuple(paths.shape)} needs steps with x, y{', heading and no more' * with_heading}.")
    observed = mask = None
    if valid_mask is not None:
        mask = check_shape(valid_mask, "valid_mask", (*batch, paths.shape[-2]), "[*batch, T]", paths)
        mask = mask.reshape(batch.numel(), 1, paths.shape[-2])
        observed = mask.bool()
    paths = paths[..., :channels].reshape(batch.numel(), modes.numel(), paths.shape[-2], channels)
    # One mode shows where the scene is. The surroundings cannot: their padding may be anywhere.
    coarse = paths[:, :1, :, :2] if paths.dtype == surroundings.dtype else paths[:, :1, :, :2].float()
    return Plans(paths, observed, batch, modes, {**far_from_origin(coarse, observed), **not_a_mask(mask)})


def keep_best(plans: Plans, keep: int | None, probs: Array | None, logits: Array | None) -> tuple[Plans, Tensor | None]:
    """The ``keep`` best-scored modes, shaped ``N, K``; and NaN ``[*batch, N, 1]`` where a score was."""
    if len(plans.mode_shape) > 2:
        raise ValueError(f"path has the mode axes {tuple(plans.mode_shape)}; at most N and K are allowed.")
    if plans.mode_shape and not plans.batch_shape:
        raise ValueError(
            f"The surroundings have no batch axis, so the {plans.mode_shape[0]} rows of path could be "
            "samples or modes. For samples that share them, expand them to [B, ...]; for modes, index both with [None]."
        )
    scores = check_scores(probs, logits, plans.batch_shape + plans.mode_shape, plans.paths)
    groups, modes = (1, 1, *plans.mode_shape)[-2:]
    paths, poison = plans.paths.unflatten(1, (groups, modes)), None
    if keep is not None and scores is not None:
        scores = scores.reshape(paths.shape[:3])
        paths, poison = (
            take_modes(paths, rank_modes(scores, keep)),
            nan_or_zero(scores.amax(-1)).view(*plans.batch_shape, groups, 1),
        )
    paths = paths[:, :, :keep]
    return plans._replace(paths=paths.flatten(1, 2), mode_shape=paths.shape[1:3]), poison


def share_of_modes(
    keys: Sequence[str], ks: Sequence[int | None], flags: Tensor, plans: Plans, poison: Tensor | None
) -> Scores:
    """``flags`` ``[*batch, N, K]`` averaged over the first k modes, then over groups."""
    shares = torch.stack([flags[..., :k].mean(-1) for k in ks], -1)
    exists = None if plans.observed is None else plans.observed.any(-1).view(*plans.batch_shape, 1)
    values = mean_over_groups(shares if poison is None else shares + poison.to(shares.dtype))
    return Scores(tuple(keys), values, exists).refusing(plans.faults)


def footprints(poses: Tensor, size: tuple[float, float]) -> Tensor:
    """``[..., 3]`` to boxes ``[..., 5]``."""
    return torch.cat([poses, *(torch.full_like(poses[..., :1], side) for side in size)], -1)
