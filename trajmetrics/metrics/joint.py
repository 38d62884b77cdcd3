"""Metrics of whole scenes. All rows of a scene must come in one ``update``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.worlds import SCENE_FAULTS
from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import check_positive
from trajmetrics._core.tally.scores import Scores
from trajmetrics.functional.joint import agent_collisions, joint_minimum
from trajmetrics.metrics.forecast import ForecastMetric


class SceneMetric(ForecastMetric):
    """A subclass implements :meth:`per_scene`, where the others implement ``per_sample``."""

    faults: ClassVar[tuple[str, ...]] = SCENE_FAULTS

    def __init__(self, **options: Any) -> None:
        super().__init__(**self._fixing(options, timestep_horizons=(), disable_summary=True))
        self.ks = self.evaluation.ks

    def per_scene(self, forecast: Forecast, scene_index: Tensor | None) -> Scores | Sequence[Scores]:
        raise NotImplementedError

    @needs_float64
    def measure(  # type: ignore[override]
        self,
        pred_xyz: Any,
        gt_xyz: Any,
        valid_mask: Any = None,
        *,
        probs: Any = None,
        logits: Any = None,
        scene_index: Any = None,
    ) -> Scores | Sequence[Scores]:
        forecast = self.prepare(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, self.only_xy))
        self.check_k(forecast.pred.shape[2], self.ks)
        return self.per_scene(forecast, check_scene_index(scene_index, forecast.batch_shape, forecast.pred))


class JointMinimum(SceneMetric):
    kind: ClassVar[Kind]

    def __init__(self, **options: Any) -> None:
        super().__init__(endpoints_only=self.kind == "fde", **options)

    def per_scene(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return joint_minimum(self.kind, forecast, scene_index, self.ks)


class JointMinADE(JointMinimum):
    """`joint_min_ade`: the mean ADE of a scene's agents in its best world, in metres. Scenes weigh equally.

    World k is mode k of every agent: `joint_min_ade = min over k of (mean over agents of ADE[agent, k])`.
    `update` takes the inputs of `MinFDE`, either padded as `[B, A, ...]` or as rows with `scene_index=`.
    The options are `k`, `only_xy` and those of `TrajectoryMetric`. For `k`, a scene's rows must have the same scores.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[2.0, 0.0]]], [[[2.0, 0.0]], [[0.0, 0.0]]]])  # each agent has a hit
        >>> JointMinADE()(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        {'joint_min_ade': tensor(1.)}
    """

    names, kind = ("joint_min_ade",), "ade"


class JointMinFDE(JointMinimum):
    """`joint_min_fde`: the mean FDE of a scene's agents in its best world, in metres. Scenes weigh equally.

    `joint_min_fde = min over k of (mean over agents of FDE[agent, k])`. The rest is as for `JointMinADE`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[2.0, 0.0]]], [[[2.0, 0.0]], [[0.0, 0.0]]]])  # each agent has a hit
        >>> JointMinFDE()(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        {'joint_min_fde': tensor(1.)}
    """

    names, kind = ("joint_min_fde",), "fde"


class AgentCollisionRate(SceneMetric):
    """`agent_collision_rate`: the share of worlds in which an agent comes too near another predicted one.

    The inputs are those of `JointMinADE`. Of the truth, only the shape is read.

    Args:
        threshold: The distance between centres, in metres, below which two agents collide.
        between_steps: Also test the straight moves between steps.
        per_scene: Weigh scenes equally, instead of agents.
        **options: `k`, and those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[0.0, 0.0]]], [[[0.5, 0.0]], [[9.0, 0.0]]]])  # they meet in world 0
        >>> AgentCollisionRate()(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        {'agent_collision_rate': tensor(0.5000)}
    """

    names = ("agent_collision_rate",)

    def __init__(
        self, *, threshold: float = 1.0, between_steps: bool = False, per_scene: bool = False, **options: Any
    ) -> None:
        threshold = check_positive("threshold", threshold)
        settings = {"threshold": threshold, "between_steps": between_steps, "per_scene": per_scene}
        super().__init__(settings=settings, **self._fixing(options, only_xy=True))
        self.rule = threshold, between_steps, per_scene

    def per_scene(self, forecast: Forecast, scene_index: Tensor | None) -> Scores:
        return agent_collisions(forecast, scene_index, self.ks, *self.rule)
