"""Argoverse 1 and 2 motion forecasting."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.forecast.encounters import collided
from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.forecast.worlds import SCENE_FAULTS, Worlds
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_ks, check_positive
from trajmetrics._core.inputs.probabilities import (
    BAD_PROBS,
    bad_probabilities,
    brier_penalty,
    mark_bad_probabilities,
    probabilities,
    with_scores,
)
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import nan_or_zero
from trajmetrics.functional.brier import brier
from trajmetrics.functional.displacement import best_mode
from trajmetrics.functional.miss import beyond, missed
from trajmetrics.metrics.forecast import ForecastMetric, RuleMetric


class Argoverse(RuleMetric):
    """Single-agent forecasting: ``min_ade``, ``min_fde``, ``miss_rate``, ``brier_min_ade`` and ``brier_min_fde``.

    ``update(pred_xyz, gt_xyz, probs=...)``. Probabilities may have any non-negative scale.
    """

    convention = (
        "the best of the k likeliest modes has the lowest FDE; a miss ends beyond the threshold; p is renormalised"
    )
    faults = (BAD_PROBS["any scale"],)

    def __init__(self, *, k: Counts = (1, 6), miss_threshold: float = 2.0, **kwargs: Any) -> None:
        rules = [
            best_mode("ade", "fde"),
            best_mode("fde"),
            missed(miss_threshold),
            brier("ade", True),
            brier("fde", True),
        ]
        super().__init__(RuleSet(rules, k, disable_summary=True), {"miss_threshold": float(miss_threshold)}, **kwargs)
        self.first_brier_key = next(i for i, key in enumerate(self.rules.keys) if key.startswith("brier"))

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        forecast = with_scores(forecast, "Argoverse")
        return mark_bad_probabilities(self.rules(forecast), forecast, "any scale", self.first_brier_key)


class ArgoverseMultiWorld(ForecastMetric):
    """Argoverse 2 multi-world forecasting: ``joint_min_ade``, ``joint_min_fde`` and ``joint_brier_min_fde`` over
    scenes; ``actor_miss_rate`` and ``actor_collision_rate`` over actors.

    ``update(pred_xyz, gt_xyz, probs=..., scene_index=...)``, with the world probabilities on each row of a scene.
    """

    convention = "the best of the k likeliest worlds has the lowest mean FDE; actor rates are pooled over all actors"
    faults = (*SCENE_FAULTS, BAD_PROBS["any scale"])

    def __init__(
        self, *, k: Counts = (1, 6), miss_threshold: float = 2.0, collision_threshold: float = 1.0, **kwargs: Any
    ) -> None:
        ks = check_ks(k)
        scene_keys = [key_name(f"joint_{name}", k) for name in ("min_ade", "min_fde", "brier_min_fde") for k in ks]
        actor_keys = [key_name(f"actor_{name}_rate", k) for name in ("miss", "collision") for k in ks]
        settings = {
            "k": ks,
            "miss_threshold": check_positive("miss_threshold", miss_threshold),
            "collision_threshold": check_positive("collision_threshold", collision_threshold),
        }
        super().__init__(scene_keys + actor_keys, settings, **kwargs)
        self.ks, self.scene_keys, self.actor_keys = ks, scene_keys, actor_keys

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> list[Scores]:
        forecast = with_scores(forecast, "ArgoverseMultiWorld")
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
