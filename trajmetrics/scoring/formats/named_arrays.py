"""Which of a file's arrays are a metric's inputs, and which are ids."""

from __future__ import annotations

import dataclasses
import difflib
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trajmetrics._core.tensors import as_tensor
from trajmetrics.readers.arrays import open_arrays
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.request import Request

_ID = re.compile(r"(.*_)?ids?")
_LIKE_A_MASK = re.compile("mask|valid|avail|observ|visib|present|pad")


class Wanted(NamedTuple):
    required: list[str]
    optional: list[str]


class Named(NamedTuple):
    inputs: dict[str, Tensor]
    ids: dict[str, np.ndarray]


def wanted_by(benchmark: Benchmark, request: Request) -> Wanted:
    fields = dataclasses.fields(benchmark.bundle) if benchmark.bundle else ()
    needed = [field.name for field in fields if field.default is dataclasses.MISSING]
    return Wanted(
        [*benchmark.required, *needed, *(["subset"] if request.subsets else [])],
        [*benchmark.optional, *(field.name for field in fields if field.name not in needed)],
    )


def read_named(path: Path, wanted: Wanted, request: Request, truth: Tensor | None = None) -> Named:
    """Names count in any letter case. `truth` is the `gt_xyz` of another file, by which a mask is known."""
    with open_arrays(path, request.rename) as arrays:
        # A name in lower case goes before its twins.
        saved = {name.lower(): name for name in sorted(arrays, key=str.islower)}
        if missing := [name for name in wanted.required if name not in saved]:
            raise ValueError(
                f"no array named {', '.join(missing)}; found: {', '.join(arrays) or 'none'}. "
                f"--rename NAME={missing[0]} maps a name, and --truth names a file of the truth"
            )
        names = [name for name in wanted.required + wanted.optional if name in saved]
        inputs = {name: _tensor(arrays[saved[name]], name, request.subsets or ()) for name in names}
        id_names = [name for name in arrays if _ID.fullmatch(name.lower())]
        unused = [name for name in arrays if name not in id_names and name not in map(saved.get, names)]
        absent = [name for name in wanted.optional if name not in inputs]
        _check_unused(arrays, unused, absent, inputs.get("gt_xyz", truth))
        return Named(inputs, _ids(arrays, id_names, request.truth is not None))


def _tensor(array: Any, name: str, subsets: Sequence[str]) -> Tensor:
    if name == "subset" and isinstance(array, np.ndarray) and array.dtype.kind == "U":
        if unknown := set(array.ravel().tolist()) - {*subsets, ""}:
            raise ValueError(f"subset holds {min(unknown)!r}, which is not among --subsets")
        array = sum((array == subset) * (index + 1) for index, subset in enumerate(subsets)) - 1
    return as_tensor(array, name)


def _ids(arrays: Mapping[str, Any], names: Sequence[str], are_needed: bool) -> dict[str, np.ndarray]:
    ids = {}
    for name in names:
        try:
            values = np.asarray(arrays[name])
            values = values[:, 0] if values.shape[1:] == (1,) else values
            is_whole = values.dtype.kind == "f" and ((values == values.round()) & (abs(values) < 2.0**63)).all()
            ids[name.lower()] = values.astype(np.int64) if is_whole else values  # 7.0 is 7, as in tables
        except ValueError as error:
            if are_needed:  # without them, the truth would be matched by position
                raise ValueError(f"{error} To match the rows without it, use --rename {name}=") from error
            warnings.warn(f"Ids left out, so repeats cannot be found: {error}", stacklevel=1)
    return ids


def _check_unused(arrays: Mapping[str, Any], unused: Sequence[str], absent: list[str], truth: Tensor | None) -> None:
    """Left unread, a misnamed mask would give wrong numbers."""
    for name in unused:
        meant = difflib.get_close_matches(name.lower(), absent, 1, 0.8)
        if not meant and "valid_mask" in absent and truth is not None and _is_a_mask(arrays, name, truth):
            meant = ["valid_mask (true where observed)"]
        if meant:
            raise ValueError(
                f"the array {name} would not be read: name it {meant[0]}, or remove it. "
                f"--rename {name}={meant[0].split()[0]} does the one, and --rename {name}= the other"
            )
    if unused:
        warnings.warn(f"Arrays not used: {', '.join(unused)}.", stacklevel=1)


def _is_a_mask(arrays: Mapping[str, Any], name: str, truth: Tensor) -> bool:
    """Flags for each step, or under a telling name, anything for each step and flags for each agent."""
    try:
        values = as_tensor(arrays[name], name)
    except (TypeError, ValueError):
        return False
    shape, steps = values.shape[1:], truth.shape[1:-1]
    is_named = _LIKE_A_MASK.search(name.lower()) is not None
    if values.ndim and shape in (steps, (*steps, 1)) and truth.ndim > 2:
        return is_named or values.dtype == torch.bool or values.unique().tolist() == [0, 1]
    if is_named and values.shape in (truth.shape, truth.shape[:-1]):
        return True
    return is_named and values.dtype == torch.bool and values.ndim > 0 and shape == steps[:-1]
