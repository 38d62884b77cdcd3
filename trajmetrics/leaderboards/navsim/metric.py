"""NAVSIM's metric classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.inputs.options import check_flag, check_positive
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, as_tensor
from trajmetrics.leaderboards.navsim.checks import DEFAULT_WEIGHTS, Weights, check_weights
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import KEYS, check_scene, has_frame, score_table
from trajmetrics.metrics.base import TrajectoryMetric


class NavsimPDM(TrajectoryMetric):
    """NAVSIM v1.1's PDM score: the means of `score_plans` over all plans.

        pdms = nc * dac * (5 ep + 5 ttc + 2 comfort) / 12

    `update(plan, scene)` takes plans `[S, 8, 3]` or `[S, K, 8, 3]`, in metres and radians in the car's frame, and a
    `Scene` of v1.1. The leaderboard has one plan for each scene. The keys are `pdms`, `nc`, `dac`, `ttc`, `comfort`,
    `ep` and `ddc`.

    Args:
        weights: Other weights for `ep`, `ttc` and `comfort`: a dict of some, or a number for each.
        time_step: Seconds between the plan's poses.
        **kwargs: The options of every metric, such as `subsets` and `error_bars`.

    Examples:
        >>> from trajmetrics.leaderboards.navsim import MetricCaches
        >>> caches = MetricCaches("tests/files/navsim/v1.1/metric_cache")
        >>> standing = torch.zeros(len(caches), 8, 3)
        >>> NavsimPDM()(standing, caches.batch(caches.tokens))["dac"].item()
        1.0
    """

    convention = "v1.1: pdms = nc * dac * (5 ep + 5 ttc + 2 comfort) / 12, each plan alone against the reference"
    higher_is_better = True

    def __init__(self, *, weights: Weights = None, time_step: float = 0.5, **kwargs: Any) -> None:
        super().__init__(KEYS[1], _settings(weights, time_step, 1), **kwargs)

    def measure(self, plan: Array, scene: Scene) -> Scores:
        if check_scene(scene).version != 1:
            raise ValueError("The scene is NAVSIM v2's, which cannot give v1.1's PDMS. Score it with NavsimEPDMS.")
        return _by_plan(KEYS[1], _table(self.settings, plan, scene, None))


class NavsimEPDMS(TrajectoryMetric):
    """NAVSIM v2's extended PDM score, in one stage with log replay: the means of `score_plans` over all plans.

        epdms = nc * dac * ddc * tlc * (5 ep + 5 ttc + 2 lk + 2 hc + 2 ec) / 16

    `update(plan, scene, previous_states=None)` takes plans `[S, 8, 3]` or `[S, K, 8, 3]`, in metres and radians in
    the car's frame, a `Scene` of v2, and the states `[S, 41, 11]` that `simulate_plans` gave 0.5 s earlier, all NaN
    where there is no such frame. The keys are `epdms`, `nc`, `dac`, `ddc`, `tlc`, `ep`, `ttc`, `lk`, `hc` and `ec`.
    A plan without a previous frame is left out of `ec`, and its `epdms` is divided by 14.

    Args:
        human_filter: Excuse `nc`, `dac`, `ddc`, `tlc`, `ttc` and `lk` where the human's plan scores 0.
        weights: Other weights for `ep`, `ttc`, `lk`, `hc` and `ec`: a dict of some, or a number for each.
        time_step: Seconds between the plan's poses.
        **kwargs: The options of every metric, such as `subsets` and `error_bars`.

    Examples:
        >>> from trajmetrics.leaderboards.navsim import MetricCaches
        >>> caches = MetricCaches("tests/files/navsim/v2/metric_cache")
        >>> scene = caches.batch(caches.tokens)
        >>> NavsimEPDMS()(scene.human_plan, scene)["tlc"].item()
        1.0
    """

    convention = "v2, one stage: epdms = nc * dac * ddc * tlc * (5 ep + 5 ttc + 2 lk + 2 hc + 2 ec) / 16"
    higher_is_better = True

    def __init__(
        self, *, human_filter: bool = True, weights: Weights = None, time_step: float = 0.5, **kwargs: Any
    ) -> None:
        settings = {**_settings(weights, time_step, 2), "human_filter": check_flag("human_filter", human_filter)}
        super().__init__(KEYS[2], settings, **kwargs)

    def measure(self, plan: Array, scene: Scene, previous_states: Array | None = None) -> Scores:
        if check_scene(scene).version != 2:
            raise ValueError("The scene has no history, human_plan and red_light, so it is v1.1's. Use NavsimPDM.")
        table = _table(self.settings, plan, scene, previous_states)
        if previous_states is None:
            return _by_plan(KEYS[2][:-1], table)
        known = has_frame(as_tensor(previous_states, "previous_states")).to(table.device)
        exists = torch.ones_like(table, dtype=torch.bool)
        exists[..., -1] = known.view(len(table), *((known.shape[1:] or (1,)) if table.ndim == 3 else ()))
        return _by_plan(KEYS[2], table)._replace(exists=exists.flatten(0, -2))


def _settings(weights: Weights, time_step: float, version: int) -> dict[str, Any]:
    settings: dict[str, Any] = {"time_step": check_positive("time_step", time_step)}
    checked = check_weights(weights, version)
    if checked != DEFAULT_WEIGHTS[version]:  # stored states are named after the settings
        settings["weights"] = tuple(checked.values())
    return settings


def _table(settings: Mapping[str, Any], plan: Array, scene: Scene, previous_states: Array | None) -> Tensor:
    weights, human_filter = check_weights(settings.get("weights"), scene.version), settings.get("human_filter", False)
    return score_table(plan, scene, previous_states, human_filter, weights, settings["time_step"])


def _by_plan(keys: tuple[str, ...], table: Tensor) -> Scores:
    rows = torch.arange(table.shape[:-1].numel(), device=table.device).view(table.shape[:-1])
    return Scores(keys, table.flatten(0, -2), scene=rows)  # so that subset= may be given by scene or by plan
