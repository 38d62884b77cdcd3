"""From a forecast to named per-sample values, by rules that each reduce the modes in their own way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.forecast.groups import mean_and_std, mean_over_groups
from trajmetrics._core.forecast.mode_errors import Kind, ModeErrors, work_size
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_counts, check_flag, check_ks, check_positive
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import cached, nan_or_zero


class Rule(NamedTuple):
    name: str
    reduce: Callable[[ModeErrors, int | None], Tensor]  # errors, k -> [*batch, (N), C]
    kind: Kind  # the value exists where this kind of error does
    endpoints_only: bool = False
    likelier_wins: bool = False  # of equally good modes, even without k


class RuleSet:
    """Rules evaluated for each k and horizon from one distance pass, then averaged over groups."""

    def __init__(
        self,
        rules: Sequence[Rule],
        k: Counts = None,
        timestep_horizons: Counts = None,
        time_step: float = 0.1,
        disable_summary: bool = False,
        last_wins_ties: bool = False,
    ) -> None:
        self.rules, self.names = tuple(rules), tuple(rule.name for rule in rules)
        self.ks = check_ks(k)
        self.horizons = check_counts("timestep_horizons", timestep_horizons)
        self.time_step = check_positive("time_step", time_step)
        self.summary, self.last_wins_ties = not check_flag("disable_summary", disable_summary), last_wins_ties
        self.path_readers = sum(not rule.endpoints_only for rule in rules) * len(self.ks)
        self.likelier_wins = any(rule.likelier_wins for rule in rules)

    @property
    def keys(self) -> tuple[str, ...]:
        """Every key that some input could give."""
        return _keys(self.names, self.ks, self.horizons, self.time_step, self.summary)

    @property
    def settings(self) -> dict[str, Any]:
        """The options in use, for a metric's ``repr``."""
        settings: dict[str, Any] = {} if self.ks == (None,) else {"k": self.ks}
        if self.horizons:
            settings.update(timestep_horizons=self.horizons, time_step=self.time_step)
        return settings

    def __call__(self, forecast: Forecast) -> Scores:
        pred = forecast.pred
        horizons = tuple(horizon for horizon in self.horizons if horizon <= pred.shape[-2])
        with_std = self.summary and forecast.has_group_axis and pred.shape[-4] > 1
        values, exists = in_pieces(
            lambda *tensors: self._evaluate(forecast.with_tensors(*tensors), horizons, with_std),
            forecast.tensors,
            forecast.batch_ndim,
            work_size(forecast, not self.path_readers, (1 + len(horizons)) * len(self.ks)),
        )
        return Scores(_keys(self.names, self.ks, horizons, self.time_step, with_std), values, exists)

    def _evaluate(self, forecast: Forecast, horizons: tuple[int, ...], with_std: bool) -> tuple[Tensor, Tensor | None]:
        if self.ks[-1] is None:
            errors = ModeErrors(forecast, horizons, likelier_wins=self.likelier_wins)
        else:
            errors = ModeErrors.ranked(forecast, horizons, self.ks[-1], self.last_wins_ties)
        errors.one_pass = self.path_readers > 1
        blocks = [rule.reduce(errors, k) for rule in self.rules for k in self.ks]
        values = torch.cat(blocks, -1) if len(blocks) > 1 else blocks[0]
        if errors.order is not None and forecast.scores is not None:  # a NaN score leaves no ranking
            values = values + nan_or_zero(forecast.scores.gather(-1, errors.order[..., :1])).to(values.dtype)

        if with_std:
            values = torch.cat(mean_and_std(values, -2), -1)
        else:
            values = mean_over_groups(values, forecast.has_group_axis)
        if forecast.mask is None:
            return values, None
        supports = [
            support for rule in self.rules for _ in self.ks if (support := errors.support(rule.kind)) is not None
        ]
        return values, torch.cat(supports * (1 + with_std), -1).bool().view(values.shape)


@cached
def _keys(
    names: tuple[str, ...], ks: tuple[int | None, ...], horizons: tuple[int, ...], time_step: float, with_std: bool
) -> tuple[str, ...]:
    times = (None, *(horizon * time_step for horizon in horizons))
    keys = tuple(key_name(name, k, seconds) for name in names for k in ks for seconds in times)
    return keys + tuple(f"{key}_std" for key in keys if with_std)
