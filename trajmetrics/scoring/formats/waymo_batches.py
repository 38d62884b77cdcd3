"""Waymo's scenes and predictions as the seven tensors of the official op."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trajmetrics.readers.modes import Modes
from trajmetrics.scoring.sources import Batch, grouped

SCENES_AT_ONCE = 16
MODES = 6

Groups = Mapping[tuple[int, ...], Modes]


class Scene(NamedTuple):
    name: str
    tracks: np.ndarray  # [A, 91, 7]
    valid: np.ndarray  # [A, 91]
    types: np.ndarray  # [A]
    positions: Mapping[int, int]  # of the predicted objects among the tracks, by id
    groups: Groups


def batches(path: Path, scenes: Sequence[Scene]) -> Iterator[Batch]:
    """One for each number of modes: padding the modes would change mAP and the overlap rate."""
    rows = [
        scene._replace(groups=dict(alike))
        for scene in scenes
        for alike in grouped(sorted(scene.groups.items()), lambda item: len(item[1].paths))
    ]
    for same_modes in grouped(rows, _shape):
        if _shape(same_modes[0])[0] > MODES:
            warnings.warn(
                f"Some objects have over {MODES} modes. As on the leaderboard, the first count.", stacklevel=1
            )
        yield _batch(path, same_modes)


def _shape(scene: Scene) -> tuple[int, ...]:
    return next(iter(scene.groups.values())).paths.shape


def _batch(path: Path, scenes: Sequence[Scene]) -> Batch:
    shape, count = _shape(scenes[0]), len(scenes)
    slots, width = max(len(scene.groups) for scene in scenes), max(len(scene.tracks) for scene in scenes)
    pred, scores = np.zeros((count, slots, *shape)), np.zeros((count, slots, shape[0]), np.float32)
    tracks, valid = np.zeros((count, width, 91, 7)), np.zeros((count, width, 91), bool)
    types, indices = np.zeros((count, width), np.int64), np.zeros((count, slots, shape[1]), np.int64)
    object_ids, truths, identities = np.full((count, slots), "", object), np.zeros(count, np.int64), []
    for row, scene in enumerate(scenes):
        own = slice(len(scene.tracks))
        tracks[row, own], valid[row, own], types[row, own] = scene.tracks, scene.valid, scene.types
        for slot, (group, modes) in enumerate(scene.groups.items()):
            pred[row, slot], scores[row, slot] = modes
            indices[row, slot] = [scene.positions[object_id] for object_id in group]
            object_ids[row, slot] = " & ".join(map(str, group))
            truths[row] += zlib.crc32(scene.tracks[indices[row, slot], :, :2].astype(np.float32).tobytes())
        identities.append((f"the truth of scenario {scene.name}\0{shape[0]}", int(truths[row]) + len(scene.tracks)))
    present, names = object_ids != "", np.array([scene.name for scene in scenes])
    inputs = {
        "prediction_trajectory": pred,
        "prediction_score": scores,
        "ground_truth_trajectory": tracks,
        "ground_truth_is_valid": valid,
        "prediction_ground_truth_indices": indices,
        "prediction_ground_truth_indices_mask": present[..., None].repeat(shape[1], -1),
        "object_type": types,
    }
    return Batch(
        path, inputs, {"scenario_id": names, "object_id": object_ids}, names, identities, present, None, truths
    )
