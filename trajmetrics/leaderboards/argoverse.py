"""Argoverse 1 and 2 motion forecasting."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.forecast.encounters import collided
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.forecast.worlds import SCENE_FAULTS, Worlds
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_ks, check_positive
from trajmetrics._core.inputs.probabilities import (
    BAD_PROBS,
    bad_probabilities,
    brier_penalty,
    probabilities,
    with_scores,
)
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import nan_or_zero
from trajmetrics.functional.brier import brier
from trajmetrics.functional.miss import beyond
from trajmetrics.metrics.forecast import ForecastMetric
from trajmetrics.metrics.joint import SceneMetric


class Argoverse(ForecastMetric):
    """Single-agent forecasting on Argoverse 1 and 2. Of the k likeliest modes, the best has the lowest final error.

    `update(pred_xyz, gt_xyz, probs=...)` takes `[B, K, T, 2]`, `[B, T, 2]` and `[B, K]`. The probabilities may have any
    non-negative scale. The keys are `min_ade`, `min_fde`, `miss_rate`, `brier_min_ade` and `brier_min_fde`, each with
    `/k=`.

    Args:
        k: How many of the likeliest modes to keep.
        miss_threshold: The final error, in metres, above which a sample is missed.
        **options: `only_xy`, and those of `TrajectoryMetric`.

    Examples:
        >>> modes = torch.tensor([[[[1.0, 0.0]], [[3.0, 0.0]]]])
        >>> values = Argoverse()(modes, torch.zeros(1, 1, 2), probs=torch.tensor([[0.25, 0.75]]))
        >>> values["min_fde/k=1"], values["brier_min_fde/k=6"]
        (tensor(3.), tensor(1.5625))
    """

    convention = (
        "the best of the k likeliest modes has the lowest FDE; a miss ends beyond the threshold; p is renormalised"
    )
    names = ("min_ade", "min_fde", "miss_rate", "brier_min_ade", "brier_min_fde")
    faults = (BAD_PROBS["any scale"],)

    def __init__(self, *, k: Counts = (1, 6), miss_threshold: float = 2.0, **options: Any) -> None:
        settings = {"miss_threshold": check_positive("miss_threshold", miss_threshold)}
        super().__init__(settings=settings, k=k, **self._fixing(options, timestep_horizons=(), disable_summary=True))

    def prepare(self, forecast: Forecast) -> Forecast:
        return with_scores(forecast, "Argoverse")

    def per_sample(self, errors: Errors) -> dict[str, Tensor]:
        return {
            **brier(errors, ("ade", "fde"), renormalise=True),
            "min_ade": errors.ade_of_nearest,
            "min_fde": errors.nearest[0],
            "miss_rate": beyond(errors.nearest[0], self.settings["miss_threshold"]),
        }


class ArgoverseMultiWorld(SceneMetric):
    """Multi-world forecasting on Argoverse 2. Of the k likeliest worlds, the best has the lowest mean final error.

    `update(pred_xyz, gt_xyz, probs=..., scene_index=...)` takes a row for each scored actor, with the worlds'
    probabilities on each row of a scene. `joint_min_ade`, `joint_min_fde` and `joint_brier_min_fde` are means over
    scenes, and `actor_miss_rate` and `actor_collision_rate` over actors. Each key has `/k=`.

    Args:
        k: How many of the likeliest worlds to keep.
        miss_threshold: The final error, in metres, above which an actor is missed.
        collision_threshold: The distance, in metres, below which two actors collide.
        **options: `only_xy`, and those of `TrajectoryMetric`.

    Examples:
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[2.0, 0.0]]], [[[4.0, 0.0]], [[0.0, 0.0]]]])
        >>> scene = {"probs": torch.full((2, 2), 0.5), "scene_index": torch.tensor([0, 0])}
        >>> ArgoverseMultiWorld()(modes, torch.zeros(2, 1, 2), **scene)["joint_brier_min_fde/k=6"]
        tensor(1.2500)
    """

    convention = "the best of the k likeliest worlds has the lowest mean FDE; actor rates are pooled over all actors"
    names = ("joint_min_ade", "joint_min_fde", "joint_brier_min_fde", "actor_miss_rate", "actor_collision_rate")
    faults = (*SCENE_FAULTS, BAD_PROBS["any scale"])

    def __init__(
        self, *, k: Counts = (1, 6), miss_threshold: float = 2.0, collision_threshold: float = 1.0, **options: Any
    ) -> None:
        thresholds = {"miss_threshold": miss_threshold, "collision_threshold": collision_threshold}
        settings = {name: check_positive(name, value) for name, value in thresholds.items()}
        super().__init__(settings={"k": check_ks(k), **settings}, k=k, **options)
        self.scene_keys, self.actor_keys = self.columns.keys[: 3 * len(self.ks)], self.columns.keys[3 * len(self.ks) :]

    def prepare(self, forecast: Forecast) -> Forecast:
        return with_scores(forecast, "ArgoverseMultiWorld")

    def per_scene(self, forecast: Forecast, scene_index: Tensor | None) -> list[Scores]:
        worlds = Worlds(forecast, scene_index, ("ade", "fde"), ranked=True)
        assert worlds.order is not None
        fde, best = (torch.cat(parts, -1) for parts in zip(*(worlds.best("fde", k) for k in self.ks)))
        mean_ade = worlds.means["ade"]
        ade = mean_ade.gather(-1, best) + nan_or_zero(
            fde + torch.stack([mean_ade[..., :k].sum(-1) for k in self.ks], -1)
        )
        bad = bad_probabilities(worlds.scores, forecast.are_logits, "any scale").unsqueeze(-1)
        probs = probabilities(worlds.scores, forecast.are_logits).to(fde.dtype).masked_fill(bad, torch.nan)
        probs = probs.gather(-1, worlds.order)
        penalties = [brier_penalty(probs[..., :k], best[..., i, None], True) for i, k in enumerate(self.ks)]
        misses = [beyond(worlds.in_best("fde", k), self.settings["miss_threshold"]) for k in self.ks]
        collisions = collided(worlds, best, self.settings["collision_threshold"]) + worlds.spread(nan_or_zero(fde))
        actors = worlds.per_agent(self.actor_keys, [*misses, collisions])
        return [
            worlds.per_scene(self.scene_keys, [ade, fde, fde + torch.cat(penalties, -1)]),
            actors._replace(faults={BAD_PROBS["any scale"]: worlds.spread(bad).flatten(1).any(1) & worlds.scored}),
        ]
