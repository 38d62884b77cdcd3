"""The error of every mode at every horizon, and the choice of the best mode."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Literal

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import at_steps, distances, last_observed, points_at_steps
from trajmetrics._core.forecast.modes import first_modes, rank_modes, take_modes, take_paths
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Select
from trajmetrics._core.tensors import Result, constants, nan_or_zero

Kind = Literal["ade", "fde", "worst"]


class ModeErrors:
    """Tables ``[*batch, *modes, C]`` of errors. Column 0 is the whole path; the others are the horizons.

    Each table is computed when first asked for, from as few points as it needs, and then shared.
    With an ``order``, the modes are those it lists, so the k best-scored are the first k. Of equally good modes
    the first is the best, or with ``likelier_wins``, the best-scored.
    """

    def __init__(
        self,
        forecast: Forecast,
        horizons: tuple[int, ...] = (),
        order: Tensor | None = None,
        likelier_wins: bool = False,
    ) -> None:
        self.forecast, self.horizons, self.order, self.likelier_wins = forecast, horizons, order, likelier_wins
        self.observed = None if forecast.mask is None else forecast.mask.bool()
        #: Set if several rules read whole paths: they share one pass over all modes, and take no shortcut each.
        self.one_pass = False
        self._memo: dict[Hashable, Any] = {}

    @classmethod
    def ranked(
        cls, forecast: Forecast, horizons: tuple[int, ...], keep: int | None, last_wins_ties: bool = False
    ) -> ModeErrors:
        """Of the ``keep`` best-scored modes, or the first ``keep`` without scores."""
        if forecast.scores is not None:
            return cls(forecast, horizons, rank_modes(forecast.scores, keep, last_wins_ties))
        return cls(forecast._replace(pred=forecast.pred[..., :keep, :, :]), horizons)

    def shared(self, name: Hashable, compute: Callable[[], Result]) -> Result:
        """``compute()``, once for each name."""
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    def table(self, kind: Kind, k: int | None = None) -> Tensor:
        """Mean, final or worst error of the first ``k`` modes. Meaningless where :meth:`support` is 0."""
        return first_modes(
            self.shared(kind, self._ade if kind == "ade" else self._fde if kind == "fde" else self._worst), k
        )

    def support(self, kind: Kind) -> Tensor | None:
        """``[*batch, *ones, C]``: how many observed steps each column rests on. None without a mask."""
        observed = self.observed
        if observed is None:
            return None
        if kind == "fde":
            return self.shared("final steps", lambda: at_steps(observed, self.steps()))
        return self.shared("steps so far", lambda: self._running_total(observed))

    def average(self, kind: Kind, k: int | None) -> Tensor:
        """``[*batch, (N), C]``: the mean error of the first ``k`` modes."""
        if kind == "ade" and self.horizons and not self.one_pass:  # one running sum instead of K
            paths = first_modes(self._in_order(self.step_errors()), k)
            return self._running_mean(paths.mean(-2, keepdim=True)).squeeze(-2)
        return self.table(kind, k).mean(-2)

    def best(self, kind: Kind, select: Select, k: int | None) -> Tensor:
        """``[*batch, (N), C]``: the error of the best of the first ``k`` modes; NaN if any of them reads a NaN."""
        if k == 1 or self.forecast.pred.shape[-3] == 1:  # nothing to choose
            return self.table(kind, 1).squeeze(-2)
        if select == "horizon" or (select == kind and not self.horizons):
            return self.shared(("lowest", kind, k), lambda: self.table(kind, k).amin(-2))
        return self.shared((kind, "at best", select, k), lambda: self._chosen_once(kind, select, k))

    def winner(self, select: Kind, k: int | None) -> tuple[Tensor, Tensor]:
        """The lowest whole-path error among the first ``k`` modes and the first mode with it, ``[*batch, (N), 1]``."""
        return self.shared(("winner", select, k), lambda: self._lowest(self.table(select, k)[..., 0]))

    def steps(self) -> Tensor:
        """The index that each column ends on: the last observed step, then the horizons."""
        return self.shared("steps", self._steps)

    def step_errors(self) -> Tensor:
        """``[*batch, *modes, T]``, 0 where not observed: the one distance pass."""
        return self.shared(
            "step errors", lambda: self._measure(self._paths() if self._drops_most else self.forecast.pred)
        )

    @property
    def _drops_most(self) -> bool:
        """Whether copying the kept paths out costs less than measuring the others too."""
        return self.order is not None and 4 * self.order.shape[-1] <= 3 * self.forecast.pred.shape[-3]

    def _paths(self) -> Tensor:
        return self.forecast.pred if self.order is None else take_paths(self.forecast.pred, self.order)

    def _measure(self, paths: Tensor) -> Tensor:
        return distances(paths, self.forecast.gt, self.forecast.channels, self.observed)

    def _in_order(self, table: Tensor) -> Tensor:
        """A table made from :meth:`step_errors`, with its modes in order."""
        return table if self.order is None or self._drops_most else take_modes(table, self.order)

    def _lowest(self, errors: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.forecast.scores
        if scores is None or not self.likelier_wins:
            return errors.min(-1, keepdim=True)
        lowest = errors.amin(-1, keepdim=True)
        return lowest, scores.nan_to_num().where(errors == lowest, -torch.inf).max(-1, keepdim=True).indices

    def _steps(self) -> Tensor:
        pred, ends = self.forecast.pred, tuple(horizon - 1 for horizon in self.horizons)
        if self.observed is None:
            return constants((pred.shape[-2] - 1, *ends), pred)
        if not ends:
            return last_observed(self.observed)
        return constants((0, *ends), pred).addcmul(
            constants((1,) + (0,) * len(ends), pred), last_observed(self.observed)
        )

    def _running_total(self, values: Tensor) -> Tensor:
        dtype = torch.int32 if values.dtype == torch.bool else values.dtype
        if not self.horizons:
            return values.sum(-1, keepdim=True, dtype=dtype)
        return at_steps(values.cumsum(-1, dtype=dtype), self.steps())

    def _running_mean(self, step_errors: Tensor) -> Tensor:
        totals, counts = self._running_total(step_errors), self.support("ade")
        if counts is None:
            return totals / constants((step_errors.shape[-1], *self.horizons), totals)
        return totals / (counts.clamp_min(1) if totals.requires_grad else counts)

    def _ade(self) -> Tensor:
        return self._in_order(self._running_mean(self.step_errors()))

    def _fde(self) -> Tensor:
        if self.one_pass or "step errors" in self._memo:
            return self._in_order(at_steps(self.step_errors(), self.steps()))
        pred, gt, channels = self.forecast.pred, self.forecast.gt, self.forecast.channels
        if self.observed is None and not self.horizons:
            pred, gt = pred[..., -1:, :], gt[..., -1:, :]
        else:
            pred, gt = points_at_steps(pred, self.steps(), channels), points_at_steps(gt, self.steps(), channels)
        table = distances(pred, gt, channels, self.support("fde"))
        return table if self.order is None else take_modes(table, self.order)

    def _worst(self) -> Tensor:
        return self._in_order(
            torch.stack([self.step_errors()[..., :end].amax(-1) for end in (None, *self.horizons)], -1)
        )

    def _chosen_once(self, kind: Kind, select: Kind, k: int | None) -> Tensor:
        if kind != "ade" or select == "ade" or self.one_pass:
            lowest, winner = self.winner(select, k)
            table = self.table(kind, k)
            values = take_modes(table, winner)
            if select == "fde":  # unlike the ADE, it has not read every step
                values = values + nan_or_zero(table.sum(-2, keepdim=True))
        else:  # only the winner is measured; the others are read once, for a NaN in any of them
            paths = self._paths() if k is None else self._paths()[..., :k, :, :]
            poison = nan_or_zero(paths).sum(-3, keepdim=True)
            lowest, winner = (ModeErrors(self.forecast, (), self.order) if self.horizons else self).winner("fde", k)
            values = self._running_mean(self._measure(take_paths(paths, winner) + poison))
        return values.squeeze(-2) + nan_or_zero(lowest)  # 0 * NaN: a choice that read a NaN spoils the value


def work_size(forecast: Forecast, endpoints_only: bool, columns: int = 1) -> int:
    """About how many elements the temporaries of :class:`ModeErrors` hold, for ``in_pieces``."""
    steps = forecast.pred.shape[-2]
    points = columns if endpoints_only else columns + steps
    return forecast.pred.numel() // steps * points + (0 if forecast.mask is None else forecast.mask.numel() // 2)
