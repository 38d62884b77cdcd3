"""Best-of-K on ETH/UCY, in the three definitions that papers use."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.forecast.worlds import SCENE_FAULTS, Worlds
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.displacement import best_mode
from trajmetrics.metrics.forecast import ForecastMetric

KINDS: tuple[Kind, ...] = ("ade", "fde")
AGENT_KEYS = ("min_ade", "min_fde", "sgan_ade", "sgan_fde")
SCENE_KEYS = ("joint_min_ade", "joint_min_fde")


class EthUcy(ForecastMetric):
    """``min_ade`` and ``min_fde`` choose a sample for each agent, as Trajectron++ does.

    With scenes, one sample is also chosen for each scene: in ``joint_min_ade`` and ``joint_min_fde`` scenes weigh
    equally, and in Social GAN's ``sgan_ade`` and ``sgan_fde`` agents do.
    """

    convention = "ADE and FDE are minimised apart over all samples: for each agent, and with scenes, for each scene"
    faults = SCENE_FAULTS

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(AGENT_KEYS[:2] + SCENE_KEYS + AGENT_KEYS[2:], {}, **kwargs)
        self.rules = RuleSet([best_mode(kind) for kind in KINDS], disable_summary=True)

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores | list[Scores]:
        if scene_index is None and forecast.batch_ndim < 2:
            return self.rules(forecast)
        worlds = Worlds(forecast, scene_index, KINDS, ranked=False)
        alone = [worlds.errors[kind].amin(-1, keepdim=True) for kind in KINDS]
        return [
            worlds.per_scene(SCENE_KEYS, [worlds.best(kind, None)[0] for kind in KINDS]),
            worlds.per_agent(AGENT_KEYS, alone + [worlds.in_best(kind, None) for kind in KINDS]),
        ]
