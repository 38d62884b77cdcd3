"""Which samples of a batch belong to which named subset."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_indices, check_shape
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, as_tensor

BAD_SUBSET = (
    "a subset index out of range (it counts from 0 in the order of `subsets`, and -1 means none; flags are 0 or 1)"
)


def check_subset_names(subsets: Sequence[str]) -> tuple[str, ...]:
    names = (subsets,) if isinstance(subsets, str) else tuple(subsets)
    if isinstance(subsets, (set, frozenset)):
        raise ValueError("subsets must be a list or a tuple: a set has no fixed order for `subset` to index.")
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError(f"subsets must be distinct, non-empty names, got {subsets!r}.")
    return tuple(map(str, names))


def row_members(subset: Array, count: int, blocks: Sequence[Scores]) -> tuple[Tensor, Tensor | None]:
    """Booleans ``[rows, count]``, and for an index, the rows ``[rows]`` where it is out of range."""
    if not count:
        raise ValueError("subset= was given, but the metric was built without subsets=(names).")
    like, scene, batch = blocks[0].values, blocks[0].scene, blocks[0].input_shape
    subset = as_tensor(subset, "subset", like)
    is_flag = subset.dtype == torch.bool
    if scene is not None and len(batch) == 2 and subset.shape == ((batch[0], count) if is_flag else batch[:1]):
        subset = subset.unsqueeze(1).expand(*batch, *subset.shape[1:])  # one entry for each padded scene
    if is_flag:
        if count > 1 or subset.shape != batch:
            check_shape(subset, "subset", (*batch, count), "[*batch, S] when it holds booleans", like)
        return subset.reshape(-1, count), None
    if count > 1 and subset.shape == (*batch, count):  # flags as zeros and ones
        flags = subset.reshape(-1, count)
        members, out_of_range = flags == 1, ((flags != 0) & (flags != 1)).any(1)
    else:
        rule = f"an index [*batch], or booleans [*batch, {count}]"
        index = check_indices(subset, "subset", batch, rule, like).flatten()
        members = index.unsqueeze(1) == torch.arange(count, device=index.device)
        out_of_range = (index < -1) | (index >= count)
    if scene is not None:  # padding may carry any index
        out_of_range &= scene.flatten() >= 0
    elif blocks[0].exists is not None:
        out_of_range &= blocks[0].flat()[1].any(-1)
    return members, out_of_range


def sample_members(members: Tensor, block: Scores) -> Tensor:
    """From rows to the block's samples: a scene is in every subset that one of its scored rows is in."""
    if block.scene is None:
        return members
    counts = members.new_zeros(len(block.values) + 1, members.shape[1], dtype=torch.int32)
    return counts.index_add_(0, block.scene.flatten() + 1, members.int())[1:].bool()
