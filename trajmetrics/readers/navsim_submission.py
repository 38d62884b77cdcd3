"""NAVSIM's `submission.pkl`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from trajmetrics.readers.errors import naming
from trajmetrics.readers.navsim_cache import STAND_INS, four_seconds
from trajmetrics.readers.pickles import load_pickle
from trajmetrics.readers.repeats import add_once

_FIRST_STAGE = ("predictions", "first_stage_predictions")


def read_submission(*paths: Path) -> dict[str, np.ndarray]:
    """The plan of each token, from one file or its shards: float64 poses `[n, 3]` that divide the next 4 s evenly."""
    plans: dict[str, np.ndarray] = {}
    for path in paths:
        own = _read(path)
        with naming(path):
            for token, poses in own.items():
                add_once(plans, token, poses, f"the plan of {token}")
    return plans


def _read(path: Path) -> dict[str, np.ndarray]:
    contents = load_pickle(path, STAND_INS)
    with naming(path):
        if not isinstance(contents, dict) or not any(key in contents for key in _FIRST_STAGE):
            raise ValueError("it is not a NAVSIM submission, which is a dict with the key predictions")
        if any(_seeds(contents.get("second_stage_predictions") or [])):
            raise ValueError(
                "it is a two-stage submission. Its second stage needs reactive traffic on nuPlan's lane graph, which "
                "the caches do not hold, so use NAVSIM's own scorer. The first stage can be scored alone if "
                "second_stage_predictions is left empty"
            )
        seeds = _seeds(next(contents[key] for key in _FIRST_STAGE if key in contents))
        if len(seeds) != 1:
            raise ValueError(f"it holds predictions of {len(seeds)} seeds; like NAVSIM's scorer, this takes one")
        plans = {}
        for token, trajectory in seeds[0].items():
            try:
                plans[str(token)] = four_seconds(trajectory)
            except (AttributeError, TypeError, ValueError) as error:
                raise ValueError(f"the plan of {token} is not a usable Trajectory: {error}") from None
        return plans


def _seeds(predictions: Any) -> list[dict[Any, Any]]:
    return [predictions] if isinstance(predictions, dict) else list(predictions)
