"""Rows that occur again, as those do that a DistributedSampler adds to even out the ranks."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from trajmetrics.readers.repeats import conflict

SCENE_ID = re.compile(r"(scene|scenario)_ids?")
_SAMPLE_ID = re.compile(r"(sample_)?ids?")
_AGENT_ID = re.compile(r"(track|agent|actor|object|obj|instance|ped|pedestrian|vehicle)_ids?")
_TRUTH = ("gt_", "ground_truth_")


def new_rows(identities: Sequence[tuple[str, int]], checksums: dict[str, int]) -> np.ndarray:
    """Which rows `checksums` has not met before. They are added to it.

    A row with an empty name is always new. A name's end after a NUL is not shown.
    """
    is_new = np.ones(len(identities), bool)
    for row, (name, checksum) in enumerate(identities):
        if not name or name not in checksums:
            checksums[name] = checksum
        elif checksums[name] == checksum:
            is_new[row] = False
        else:
            raise conflict(name.partition("\0")[0])
    return is_new


def identities_of(
    inputs: Mapping[str, Tensor], ids: Mapping[str, np.ndarray], rows: int
) -> list[tuple[str, int]] | None:
    """For each row of saved arrays, a name that only its repeats share, and a checksum. None if no id tells."""
    by_row = [name for name, values in ids.items() if values.shape[:1] == (rows,)]
    has_scene, has_sample, has_agent = (any(map(kind.fullmatch, by_row)) for kind in (SCENE_ID, _SAMPLE_ID, _AGENT_ID))
    if not (has_scene or has_sample or has_agent):
        return None
    names = row_names({name: values for name, values in ids.items() if name in by_row or not values.ndim}, rows)
    arrays = {name: inputs[name] for name in sorted(inputs) if inputs[name].shape[:1] == (rows,)}
    scene_index = arrays.pop("scene_index", None)  # it depends on the batch
    truths = _checksums((arrays[name] for name in arrays if name.startswith(_TRUTH)), [0] * rows)
    sums = _checksums((arrays[name] for name in arrays if not name.startswith(_TRUTH)), truths)
    if has_sample:
        return list(zip(names, sums))
    if has_agent:  # A track may give several windows, and its id may be another's in the next scene.
        marks = sums if scene_index is not None and not has_scene else truths
        names_with_marks = [f"{name}\0{mark}" for name, mark in zip(names, marks)]
        if "gt_xyz" in arrays and len(set(zip(names, truths))) > len(set(names)):
            # There are windows, and all those of an agent that stands still have the same truth.
            for row in _standing(arrays["gt_xyz"]):
                names_with_marks[row] = ""
        return list(zip(names_with_marks, sums))
    # The agents of a scene share its id, so only a whole run of rows can be known for a repeat.
    keys = list(zip(names, [0] * rows if scene_index is None else scene_index.tolist()))
    starts = [row for row in range(rows) if not row or keys[row] != keys[row - 1]]
    identities = []
    for start, stop in zip(starts, [*starts[1:], rows]):
        mark = hash(tuple(sums[start:stop]))
        identities += [(f"{names[row]}\0{mark} {row - start}", sums[row]) for row in range(start, stop)]
    return identities


def row_names(ids: Mapping[str, np.ndarray], rows: int) -> list[str]:
    """Such as `scenario_id a, track_id 7`."""
    columns = [
        [f"{name} {value}" for value in (values.tolist() if values.ndim else [values.item()] * rows)]
        for name, values in sorted(ids.items())
    ]
    return list(map(", ".join, zip(*columns)))


def _standing(truth: Tensor) -> list[int]:
    """The rows that have several steps, all at one place."""
    if truth.ndim < 3 or truth.shape[-2] < 2:
        return []
    return (truth == truth[..., :1, :])[..., :2].flatten(1).all(1).nonzero()[:, 0].tolist()


def _checksums(tensors: Iterable[Tensor], sums: list[int]) -> list[int]:
    """Each row's checksum carried on over its values. Widening them changes nothing."""
    for tensor in tensors:
        wide = tensor.reshape(len(sums), -1)
        narrow = wide.float().contiguous()
        rows = list(narrow.numpy())
        if wide.dtype == torch.float64:
            needs_width = ((narrow != wide) & ~wide.isnan()).any(1).tolist()
            rows = [pair[needed] for needed, *pair in zip(needs_width, rows, wide.contiguous().numpy())]
        sums = list(map(zlib.crc32, rows, sums))
    return sums
