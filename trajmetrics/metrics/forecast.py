"""The base class of metrics that compare predicted with recorded paths."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch

from trajmetrics._core.forecast.evaluation import Evaluation, Values
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import ASSUMED_TIME_STEP, DEFAULT_HORIZONS, OTHER_RATES, Counts
from trajmetrics._core.inputs.probabilities import BAD_PROBS
from trajmetrics._core.tally.keys import is_statistic
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tally.subsets import Subset
from trajmetrics._core.tensors import Array
from trajmetrics.metrics.base import SCORING_METHODS, TrajectoryMetric, is_ours


class ForecastMetric(TrajectoryMetric):
    """The base of all forecasting metrics. A subclass implements `per_sample`, and gets the rest.

    The rest is checked input, masks, top-k, horizons, groups, and all that `TrajectoryMetric` offers. Metrics that
    were built with different arguments never share or merge their state. If `per_sample` depends on nothing but
    `errors` and constants, and raises for no value, set `stages = True`: small batches are then several times faster.

    Args:
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each.
        timestep_horizons: Steps, counted from 1, that each get a `by_t` key. Those above T are skipped.
        time_step: Seconds between steps, for the names of those keys.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        disable_summary: Leave out the `_std` keys, the spread over N > 1 groups.
        settings: As for `TrajectoryMetric`.
        endpoints_only: Promise that of the paths, `per_sample` reads only `errors.fde`. Large batches are then faster.
        **options: `subsets`, `error_bars`, `quantiles`, `flat_keys` and `scalar`: see `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> class MaxFDE(ForecastMetric):
        ...     def per_sample(self, errors):
        ...         return errors.fde.amax(-2)  # over the modes
        >>> MaxFDE()(torch.tensor([[[1.0, 0.0]], [[3.0, 4.0]]]), torch.zeros(1, 2))
        {'max_fde': tensor(5.)}
    """

    #: The keys of the dict that `per_sample` returns. By default there is one: the class's name in snake case.
    names: ClassVar[tuple[str, ...]] = ()
    #: Those that exist at a horizon only if that very step was observed. By default, one that reads `errors.fde`.
    final_names: ClassVar[tuple[str, ...] | None] = None
    #: Whether the metric takes the best mode, so that truth which is repeated for each mode would mislead it.
    chooses_mode: ClassVar[bool] = True
    #: Whether the later of two equally scored modes ranks first.
    last_wins_ties: ClassVar[bool] = False
    stages = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not is_ours(cls.per_sample):  # it may call errors.probabilities, which reports these
            cls.faults = tuple(dict.fromkeys((*cls.faults, *BAD_PROBS.values())))

    def __init__(
        self,
        *,
        k: Counts = None,
        timestep_horizons: Counts = DEFAULT_HORIZONS,
        time_step: float = ASSUMED_TIME_STEP,
        only_xy: bool = True,
        disable_summary: bool = False,
        settings: Mapping[str, Any] | None = None,
        endpoints_only: bool = False,
        **options: Any,
    ) -> None:
        evaluation = Evaluation(
            self._checked_names(),
            k,
            timestep_horizons,
            time_step,
            disable_summary,
            final_names=self.final_names,
            endpoints_only=endpoints_only,
            chooses_mode=self.chooses_mode,
            last_wins_ties=self.last_wins_ties,
        )
        shown: dict[str, Any] = {} if k is None else {"k": evaluation.ks}
        if evaluation.horizons:
            shown.update(timestep_horizons=evaluation.horizons, time_step=evaluation.time_step)
        super().__init__(
            evaluation.keys, {**shown, **(settings or {}), **({} if only_xy else {"only_xy": False})}, **options
        )
        self.evaluation, self.only_xy = evaluation, only_xy
        self._takes_more = len(inspect.signature(self.prepare).parameters) > 1
        self._rate_is_assumed = timestep_horizons is DEFAULT_HORIZONS and time_step is ASSUMED_TIME_STEP

    def _fixing(self, options: Mapping[str, Any], **fixed: Any) -> dict[str, Any]:
        """The user's options, and those that are part of this metric's definition."""
        if given := sorted(options.keys() & fixed.keys()):
            raise TypeError(f"{type(self).__name__} takes no option {given[0]}: its definition fixes that.")
        return {**options, **fixed}

    def _checked_names(self) -> tuple[str, ...]:
        snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        names, final = self.names or (snake_case,), self.final_names or ()
        if isinstance(names, str) or isinstance(final, str) or not set(final) <= set(names):
            raise ValueError(
                f"names must be a tuple, and final_names a tuple of some of them; got {names!r} and {final!r}."
            )
        if any(map(is_statistic, names)):
            raise ValueError(
                f"A key of {names} ends in _std, _sem, _n or _qNN, which mark statistics: set other names."
            )
        return names

    def per_sample(self, errors: Errors) -> Values:
        """The formula: `[S, N, H]` from the tables of `errors`, or a dict with such a tensor for each of `names`."""
        raise NotImplementedError(f"{type(self).__name__} must implement per_sample().")

    def prepare(self, forecast: Forecast) -> Forecast:
        """Override this to refuse some input, or to take further keywords of `update` into `forecast.extras`."""
        return forecast

    def update(  # type: ignore[override]
        self,
        pred_xyz: Array,
        gt_xyz: Array,
        valid_mask: Array | None = None,
        *,
        subset: Subset | None = None,
        **inputs: Any,
    ) -> None:
        """Add a batch.

        Args:
            pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
            gt_xyz: Recorded positions, `[*batch, T, D]`.
            valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
            subset: Each sample's subset, if the metric has `subsets`: a name or an index for each sample,
                booleans `[*batch, S]`, or a dict of name to booleans.
            **inputs: `probs=` or `logits=`, the modes' scores, shaped like `pred_xyz` without T and D;
                and `scene_index=`, `[B]`, the scene of each row within this batch.
        """
        super().update(pred_xyz, gt_xyz, valid_mask, subset=subset, **inputs)

    def measure(
        self,
        pred_xyz: Array,
        gt_xyz: Array,
        valid_mask: Array | None = None,
        *,
        probs: Array | None = None,
        logits: Array | None = None,
        scene_index: Array | None = None,
        **others: Any,
    ) -> Scores | Sequence[Scores]:
        if others and not self._takes_more:
            raise TypeError(f"{type(self).__name__}.update got an unexpected keyword argument: {', '.join(others)}.")
        forecast = self.prepare(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, self.only_xy), **others)
        check_scene_index(scene_index, forecast.batch_shape, forecast.pred)
        self.check_k(forecast.pred.shape[2], self.evaluation.ks)
        steps = forecast.pred.shape[3]
        rate_is_unknown = self._rate_is_assumed and steps in OTHER_RATES
        if rate_is_unknown and (self.scalar is None or "by_t" in self.scalar):
            self.advise(
                "time_step",
                f"writes no by_t keys, because paths of {steps} steps are rarely at 10 Hz. Give it time_step=, "
                "the seconds between steps; or timestep_horizons=(), if you need no horizons.",
            )
        formula = self.per_sample if is_ours(self.per_sample) else self._per_sample_without_autocast
        return self.evaluation(formula, forecast, with_horizons=not rate_is_unknown)

    def _per_sample_without_autocast(self, errors: Errors) -> Values:
        """A user's formula may multiply matrices, which autocast would do in 16 bits."""
        with torch.autocast("cuda" if errors.gt.is_cuda else "cpu", enabled=False):
            return self.per_sample(errors)

    def needed_parts(self, inputs: Mapping[Any, Any]) -> dict[Any, Any]:
        pred, gt, valid_mask = inputs[0], inputs[1], inputs[2]
        plain = pred.ndim > gt.ndim and inputs.keys() <= {0, 1, 2, "probs", "logits", "scene_index", "subset"}
        plain = plain and all(is_ours(getattr(type(self), m)) for m in SCORING_METHODS if hasattr(type(self), m))
        if not (plain and self.evaluation.endpoints_only and not self.evaluation.horizons and valid_mask is None):
            return {}
        return dict.fromkeys((0, 1), (..., slice(-1, None), slice(None)))
