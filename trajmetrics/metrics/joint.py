"""Metrics of whole scenes. All rows of a scene must come in one ``update``."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.worlds import SCENE_FAULTS
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_ks, check_positive
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.joint import agent_collisions, joint_minimum
from trajmetrics.metrics.forecast import ForecastMetric


class JointMinimum(ForecastMetric):
    kind: ClassVar[Kind]
    faults = SCENE_FAULTS

    def __init__(self, *, k: Counts = None, **kwargs: Any) -> None:
        ks = check_ks(k)
        super().__init__([key_name(f"joint_min_{self.kind}", k) for k in ks], {} if k is None else {"k": ks}, **kwargs)
        self.ks = ks

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return joint_minimum(self.kind, forecast, scene_index, self.ks)


class JointMinADE(JointMinimum):
    """``joint_min_ade``: the mean ADE of a scene's agents in its best world. Scenes weigh equally."""

    kind = "ade"


class JointMinFDE(JointMinimum):
    """``joint_min_fde``: the mean FDE of a scene's agents in its best world. Scenes weigh equally."""

    kind = "fde"


class AgentCollisionRate(ForecastMetric):
    """``agent_collision_rate``: how often predicted agents collide with each other.

    See ``functional.compute_agent_collision_rate``. Agents weigh equally, or with ``per_scene=True``, scenes.
    """

    faults = SCENE_FAULTS

    def __init__(
        self,
        *,
        threshold: float = 1.0,
        between_steps: bool = False,
        per_scene: bool = False,
        k: Counts = None,
        **kwargs: Any,
    ) -> None:
        ks, threshold = check_ks(k), check_positive("threshold", threshold)
        settings: dict[str, Any] = {"threshold": threshold, "between_steps": between_steps, "per_scene": per_scene}
        settings |= {} if k is None else {"k": ks}
        super().__init__([key_name("agent_collision_rate", k) for k in ks], settings, only_xy=True, **kwargs)
        self.options = (ks, threshold, between_steps, per_scene)

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return agent_collisions(forecast, scene_index, *self.options)
