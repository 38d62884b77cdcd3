"""The ``update`` signature that all forecasting metrics share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.metrics.base import TrajectoryMetric


class ForecastMetric(TrajectoryMetric):
    """A metric of predicted against recorded paths. A subclass implements :meth:`score`."""

    def __init__(self, keys: Sequence[str], settings: Mapping[str, Any], only_xy: bool = True, **kwargs: Any) -> None:
        super().__init__(keys, settings if only_xy else {**settings, "only_xy": False}, **kwargs)
        self.only_xy = only_xy

    def update(  # type: ignore[override]
        self,
        pred_xyz: Array,
        gt_xyz: Array,
        valid_mask: Array | None = None,
        *,
        probs: Array | None = None,
        logits: Array | None = None,
        scene_index: Array | None = None,
        subset: Array | None = None,
        **unknown: Any,  # without this, MetricCollection would drop a misspelt keyword in silence
    ) -> None:
        """Add a batch: ``pred_xyz`` ``[*batch, (N), (K), T, D]`` against ``gt_xyz`` ``[*batch, T, D]``.

        Args:
            valid_mask: ``[*batch, T]``, true or nonzero where the truth was observed.
            probs, logits: Mode scores, shaped like ``pred_xyz`` without T and D. Give one at most.
            scene_index: ``[B]``, the scene of each row within this batch.
            subset: An index ``[*batch]`` into ``subsets`` (-1 for none), or booleans ``[*batch, S]``.
        """
        if unknown:
            raise TypeError(f"{type(self).__name__}.update got an unexpected keyword argument: {', '.join(unknown)}.")
        super().update(pred_xyz, gt_xyz, valid_mask, probs=probs, logits=logits, scene_index=scene_index, subset=subset)

    def measure(
        self,
        pred_xyz: Array,
        gt_xyz: Array,
        valid_mask: Array | None = None,
        *,
        probs: Array | None = None,
        logits: Array | None = None,
        scene_index: Array | None = None,
    ) -> Scores | Sequence[Scores]:
        forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, self.only_xy)
        return self.score(forecast, check_scene_index(scene_index, forecast.batch_shape, forecast.pred))

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores | Sequence[Scores]:
        raise NotImplementedError


class RuleMetric(ForecastMetric):
    """A forecasting metric that scores each agent alone, by a set of rules."""

    def __init__(self, rules: RuleSet, settings: Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(rules.keys, {**rules.settings, **settings}, **kwargs)
        self.rules = rules

    def score(self, forecast: Forecast, scene_index: Tensor | None) -> Scores | Sequence[Scores]:
        return self.rules(forecast)
