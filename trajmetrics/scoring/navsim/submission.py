"""A submission's plans matched with their scenes, as the metrics take them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from trajmetrics.leaderboards.navsim import rollout
from trajmetrics.leaderboards.navsim.caches import MetricCaches, as_scene
from trajmetrics.leaderboards.navsim.checks import SECONDS
from trajmetrics.leaderboards.navsim.comfort import FRAME_STEPS, STEP_US
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import simulate_plans
from trajmetrics.readers.navsim_cache import CachedScene
from trajmetrics.scoring.navsim.bulk import read_scenes
from trajmetrics.scoring.sources import in_chunks

#: Each plan of a submission has a rate of its own, so all are brought to this one.
TIME_STEP = rollout.DT
SCENES_AT_ONCE = 64


def in_parts(caches: MetricCaches, version: int, tokens: Sequence[str]) -> Sequence[Sequence[str]]:
    """The tokens in groups that can be scored apart. In v2 these are whole logs, since a scene needs the one before."""
    if version == 1:
        return in_chunks(tokens, SCENES_AT_ONCE)
    logs: dict[str, list[str]] = {}
    for group in caches.stored_together(tokens):
        readable = (scene for token in group for scene in read_scenes(caches, version, [token])[0].values())
        logs.setdefault(next((scene.log for scene in readable), ""), []).extend(group)
    return list(logs.values())


def matched(
    scenes: Mapping[str, CachedScene], plans: Mapping[str, np.ndarray]
) -> Iterator[tuple[list[str], dict[str, Tensor]]]:
    """Batches of one part: the tokens, with `plan`, the fields of a `Scene` and, for v2, `previous_states`.

    A scene's previous frame is the one that its log has 0.5 s earlier, give or take half a step.
    """
    ordered = sorted(scenes, key=lambda token: (scenes[token].log, scenes[token].time_us))
    follows = [False] + [
        one.log == other.log and abs(other.time_us - one.time_us - FRAME_STEPS * STEP_US) <= STEP_US // 2
        for one, other in zip(map(scenes.__getitem__, ordered), map(scenes.__getitem__, ordered[1:]))
    ]
    last: Tensor | None = None
    for start in range(0, len(ordered), SCENES_AT_ONCE):
        tokens = ordered[start : start + SCENES_AT_ONCE]
        scene = Scene.stack([as_scene(scenes[token]) for token in tokens])
        inputs = {"plan": torch.stack([_at_10_hz(plans[token]) for token in tokens]), **vars(scene)}
        if scene.version == 2:
            states = simulate_plans(inputs["plan"], scene, time_step=TIME_STEP)
            previous, last = torch.cat([states[:1] if last is None else last, states[:-1]]), states[-1:]
            previous[[not flag for flag in follows[start : start + SCENES_AT_ONCE]]] = torch.nan
            inputs["previous_states"] = previous
        yield tokens, inputs


def _at_10_hz(poses: np.ndarray) -> Tensor:
    return rollout.resample(torch.from_numpy(poses), SECONDS / len(poses))[:, 1:].t()
