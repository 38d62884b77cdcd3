"""Best-of-K on ETH/UCY, in the three definitions that papers use."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors, Kind
from trajmetrics._core.forecast.worlds import Worlds
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.displacement import min_ade, min_fde
from trajmetrics.metrics.joint import SceneMetric

KINDS: tuple[Kind, ...] = ("ade", "fde")
AGENT_KEYS = ("min_ade", "min_fde", "sgan_ade", "sgan_fde")
SCENE_KEYS = ("joint_min_ade", "joint_min_fde")


class EthUcy(SceneMetric):
    """Best-of-K on ETH/UCY. `min_ade` and `min_fde` choose a sample for each agent, as Trajectron++ does.

    `update(pred_xyz, gt_xyz)` takes `[B, K, T, 2]` and `[B, T, 2]`. With `scene_index=` or padded scenes, one sample is
    also chosen for each scene: in `joint_min_ade` and `joint_min_fde` scenes weigh equally, and in Social GAN's
    `sgan_ade` and `sgan_fde` agents do. The options are `only_xy` and those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[2.0, 0.0]]], [[[2.0, 0.0]], [[0.0, 0.0]]]])  # each agent has a hit
        >>> values = EthUcy()(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        >>> values["min_ade"], values["sgan_ade"]
        (tensor(0.), tensor(1.))
    """

    convention = "ADE and FDE are minimised apart over all samples: for each agent, and with scenes, for each scene"
    names = AGENT_KEYS[:2] + SCENE_KEYS + AGENT_KEYS[2:]

    def __init__(self, **options: Any) -> None:
        super().__init__(**self._fixing(options, k=None))

    def per_sample(self, errors: Errors) -> dict[str, Tensor]:
        return {"min_ade": min_ade(errors), "min_fde": min_fde(errors)}

    def per_scene(self, forecast: Forecast, scene_index: Tensor | None) -> Scores | list[Scores]:
        if scene_index is None and len(forecast.batch_shape) < 2:
            return Evaluation(AGENT_KEYS[:2], disable_summary=True)(self.per_sample, forecast)
        worlds = Worlds(forecast, scene_index, KINDS, ranked=False)
        alone = [worlds.errors[kind].amin(-1, keepdim=True) for kind in KINDS]
        return [
            worlds.per_scene(SCENE_KEYS, [worlds.best(kind, None)[0] for kind in KINDS]),
            worlds.per_agent(AGENT_KEYS, alone + [worlds.in_best(kind, None) for kind in KINDS]),
        ]
