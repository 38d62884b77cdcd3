"""Which samples of a batch belong to which named subset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Union

import torch
from torch import Tensor

from trajmetrics._core.inputs.arrays import check_indices, check_shape
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, as_tensor

Subset = Union[Array, Sequence[Any], Mapping[str, Array]]

BAD_SUBSET = (
    "a subset index out of range (it counts from 0 in the order of `subsets`, and -1 means none; flags are 0 or 1)"
)


def check_subset_names(subsets: Sequence[str]) -> tuple[str, ...]:
    names = (subsets,) if isinstance(subsets, str) else () if subsets is None else tuple(subsets)
    if isinstance(subsets, (set, frozenset)):
        raise ValueError("subsets must be a list or a tuple: a set has no fixed order for `subset` to index.")
    if not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError(f"subsets must be distinct, non-empty names, got {subsets!r}.")
    return tuple(map(str, names))


def without_names(subset: Subset, names: tuple[str, ...]) -> Any:
    """A name for each sample becomes an index, and a dict of name to flags becomes flags ``[*batch, S]``."""
    if not names:
        raise ValueError("subset= was given, but the metric was built without subsets=(names).")
    if isinstance(subset, Tensor):
        return subset
    if isinstance(subset, Mapping):
        return _stacked(subset, names)
    if getattr(getattr(subset, "dtype", None), "kind", "") in ("U", "S", "O", "T"):
        subset = subset.tolist()  # type: ignore[union-attr]
    index: dict[Any, int] = {None: -1, **{name: i for i, name in enumerate(names)}}

    def indices(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [indices(item) for item in value]
        value = value.decode() if isinstance(value, bytes) else value
        if isinstance(value, str) and value not in index:
            raise ValueError(f"subset names {value!r}, which is not among {names}. For no subset, give None.")
        return index[value] if value is None or isinstance(value, str) else value

    return as_tensor(indices(subset), "subset")


def _stacked(flags: Mapping[str, Array], names: tuple[str, ...]) -> Tensor:
    if not flags or not flags.keys() <= set(names):
        raise ValueError(f"subset has the names {tuple(flags)}, which must be among the metric's subsets {names}.")
    tensors = {name: as_tensor(value, f"subset[{name!r}]") for name, value in flags.items()}
    first = next(iter(tensors.values()))
    parts = [
        check_shape(tensors[n], f"subset[{n!r}]", first.shape, "[*batch]", first) if n in flags else None for n in names
    ]
    return torch.stack([first.new_zeros(first.shape, dtype=torch.bool) if p is None else p > 0 for p in parts], -1)


def row_members(subset: Array, count: int, blocks: Sequence[Scores]) -> tuple[Tensor, Tensor | None]:
    """Booleans ``[rows, S]``, and for an index, the rows ``[rows]`` where it is out of range."""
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
