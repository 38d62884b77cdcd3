"""The NavsimPDM metric."""

from __future__ import annotations

from typing import Any

import torch

from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import KEYS, score_table
from trajmetrics.metrics.base import TrajectoryMetric


class NavsimPDM(TrajectoryMetric):
    """The means of :func:`score_plans` over all plans, from ``update(plan, scene)``.

    The leaderboard has one plan for each scene, and its ``ep`` and ``pdms`` need PDM-Closed's path as the reference.
    """

    convention = "v1.1: pdms = nc * dac * (5 ep + 5 ttc + 2 comfort) / 12, each plan alone against the reference"
    higher_is_better = True

    def __init__(self, *, time_step: float = 0.5, **kwargs: Any) -> None:
        super().__init__(KEYS, {"time_step": check_positive("time_step", time_step)}, **kwargs)

    def measure(self, plan: Array, scene: Scene) -> Scores:
        table = score_table(plan, scene, self.settings["time_step"])
        rows = torch.arange(table.shape[:-1].numel(), device=table.device).view(table.shape[:-1])
        return Scores(KEYS, table.flatten(0, -2), scene=rows)  # so that subset= may be given by scene or by plan
