"""The `result.pkl` that MTR and its descendants write."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trajmetrics.readers.errors import naming
from trajmetrics.readers.modes import Modes
from trajmetrics.readers.pickles import load_pickle
from trajmetrics.readers.repeats import add_once

_TYPES = ("TYPE_UNSET", "TYPE_VEHICLE", "TYPE_PEDESTRIAN", "TYPE_CYCLIST", "TYPE_OTHER")
_KEYS = ("scenario_id", "object_id", "object_type", "pred_trajs", "pred_scores", "gt_trajs")
_CHANNELS = [0, 1, 3, 4, 6, 7, 8]  # without z, height and validity


class Agent(NamedTuple):
    """One predicted agent.

    Attributes:
        modes: Paths `[K, 1, 16, 2]` at 2 Hz, with their scores as saved.
        type: 1 vehicle, 2 pedestrian, 3 cyclist; 0 is unset and 4 is other.
        track: `[91, 7]`: the true x, y, length, width, heading, vx and vy.
        valid: `[91]`.
    """

    modes: Modes
    type: int
    track: np.ndarray
    valid: np.ndarray


def read_results(*paths: str | Path) -> dict[str, dict[int, Agent]]:
    """The agents by scenario id and object id. No code from the files is run."""
    scenarios: dict[str, dict[int, Agent]] = {}
    for path in paths:
        content = load_pickle(path)
        with naming(path):
            if not isinstance(content, list):
                raise ValueError(f"it holds a {type(content).__name__}, not the list of agents of MTR's result.pkl")
            entries = [entry for item in content for entry in (item if isinstance(item, list) else [item])]
            for number, entry in enumerate(entries, 1):
                if missing := [key for key in _KEYS if not isinstance(entry, dict) or key not in entry]:
                    raise ValueError(f"entry {number} has no {', '.join(missing)}, so this is not MTR's result.pkl")
                name, object_id = str(entry["scenario_id"]), int(entry["object_id"])
                what = f"object {object_id} in scenario {name}"
                add_once(scenarios.setdefault(name, {}), object_id, _agent(entry, what), what)
    return scenarios


def _agent(entry: dict[str, Any], what: str) -> Agent:
    paths, scores, track = (np.asarray(entry[key]) for key in _KEYS[3:])
    if paths.ndim != 3 or not len(paths) or paths.shape[1] != 80 or paths.shape[2] < 2:
        raise ValueError(f"pred_trajs of {what} is {paths.shape}, not [K, 80, 2]")
    if scores.shape != paths.shape[:1]:
        raise ValueError(f"pred_scores of {what} is {scores.shape}, but it has {len(paths)} modes")
    if track.shape != (91, 10):
        raise ValueError(f"gt_trajs of {what} is {track.shape}, not [91, 10]; the test split cannot be scored")
    if track.dtype == np.float16:
        raise ValueError(f"gt_trajs of {what} is float16, which resolves 0.5 m at 1 km; save it in float32")
    if entry["object_type"] not in _TYPES:
        raise ValueError(f"object_type of {what} is {entry['object_type']}, not one of {', '.join(_TYPES)}")
    modes = Modes(paths[:, None, 4::5, :2].copy(), scores)
    return Agent(modes, _TYPES.index(entry["object_type"]), track[:, _CHANNELS], track[:, 9] != 0)
