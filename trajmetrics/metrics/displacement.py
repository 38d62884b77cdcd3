"""ADE, FDE, MinADE and MinFDE."""

from __future__ import annotations

from typing import Any, ClassVar

from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.rules import RuleSet
from trajmetrics._core.inputs.options import DEFAULT_HORIZONS, Counts, Select, check_select
from trajmetrics.functional.displacement import average_mode, best_mode
from trajmetrics.metrics.forecast import RuleMetric


class DisplacementBase(RuleMetric):
    """Displacement errors in metres, from ``update(pred_xyz, gt_xyz, valid_mask=None, *, probs, logits, ...)``.

    The options are those of :func:`~trajmetrics.functional.compute_minade` and of :class:`TrajectoryMetric`.
    """

    averaged: ClassVar[tuple[Kind, ...]] = ()
    minimised: ClassVar[tuple[Kind, ...]] = ()

    def __init__(
        self,
        *,
        timestep_horizons: Counts = DEFAULT_HORIZONS,
        time_step: float = 0.1,
        only_xy: bool = True,
        disable_summary: bool = False,
        k: Counts = None,
        select: Select | None = None,
        **kwargs: Any,
    ) -> None:
        rules = [*map(average_mode, self.averaged), *(best_mode(kind, select) for kind in self.minimised)]
        settings = {"select": select} if check_select(select) else {}
        super().__init__(
            RuleSet(rules, k, timestep_horizons, time_step, disable_summary), settings, only_xy=only_xy, **kwargs
        )


class ADE(DisplacementBase):
    """``ade``: the mean distance over the observed steps, averaged over the kept modes."""

    averaged = ("ade",)


class FDE(DisplacementBase):
    """``fde``: the distance at the last observed step, averaged over the kept modes."""

    averaged = ("fde",)


class MinADE(DisplacementBase):
    """``min_ade``: the ADE of the best mode; by default the one with the lowest ADE over the whole path."""

    minimised = ("ade",)


class MinFDE(DisplacementBase):
    """``min_fde``: the FDE of the best mode; by default the nearest one at each horizon."""

    minimised = ("fde",)


class DisplacementMetrics(DisplacementBase):
    """``ade``, ``fde``, ``min_ade`` and ``min_fde`` from one distance pass and one collective."""

    averaged = minimised = ("ade", "fde")
