"""Batches for the submissions that give each agent its modes and its future."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trajmetrics.readers.modes import Modes
from trajmetrics.scoring.sources import Batch, grouped

AGENTS_AT_ONCE = 256


class Agent(NamedTuple):
    scene: str
    ids: dict[str, str]
    modes: Modes
    future: np.ndarray  # [T, 2], NaN where not seen


def batches(path: Path, agents: Iterable[Agent]) -> Iterator[Batch]:
    """Modes without probabilities are equally likely, so they rank in their order."""
    for alike in grouped(agents, lambda agent: len(agent.modes.paths)):
        scenes, truth = np.array([agent.scene for agent in alike]), np.stack([agent.future for agent in alike])
        inputs = {
            "pred_xyz": np.stack([agent.modes.paths for agent in alike]),
            "gt_xyz": truth,
            "valid_mask": ~np.isnan(truth).any(-1),
            "probs": np.stack([np.ones(len(paths)) if probs is None else probs for _, _, (paths, probs), _ in alike]),
            "scene_index": np.unique(scenes, return_inverse=True)[1],
        }
        yield Batch(
            path, inputs, {name: np.array([agent.ids[name] for agent in alike]) for name in alike[0].ids}, scenes
        )
