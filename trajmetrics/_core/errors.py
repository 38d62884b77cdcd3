"""The error of every mode at every horizon, and the choice of the best mode."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from trajmetrics._core.distances import at_steps, distances, last_observed, points_at_steps
from trajmetrics._core.inputs import Forecast
from trajmetrics._core.modes import rank_modes, take_modes, take_paths
from trajmetrics._core.options import Select
from trajmetrics._core.tensors import integers, nan_or_zero

Kind: TypeAlias = Literal["ade", "fde", "worst"]


class ModeErrors:
    """Tables ``[*batch, *modes, C]`` of errors. Column 0 is the whole path; the others are the horizons.

    Each table is computed when first asked for, from as few points as it needs, and then shared.
    With an ``order``, the modes are those it lists, so the k best-scored are the first k.
    """

    def __init__(self, forecast: Forecast, horizons: tuple[int, ...] = (), order: Tensor | None = None) -> None:
        self.forecast, self.horizons, self.order = forecast, horizons, order
        self.observed = None if forecast.mask is None else forecast.mask.bool()
        self._memo: dict[str, Tensor] = {}
        self._winners: dict[tuple[Kind, int | None], tuple[Tensor, Tensor]] = {}

    @classmethod
    def ranked(
        cls, forecast: Forecast, horizons: tuple[int, ...], keep: int | None, last_wins_ties: bool = False
    ) -> "ModeErrors":
        """Of the ``keep`` best-scored modes, or the first ``keep`` without scores."""
        if forecast.scores is not None:
            return cls(forecast, horizons, rank_modes(forecast.scores, keep, last_wins_ties))
        return cls(forecast._replace(pred=forecast.pred[..., :keep, :, :]), horizons)

    def table(self, kind: Kind, k: int | None = None) -> Tensor:
        """Mean, final or worst error of the first ``k`` modes. Meaningless where :meth:`support` is 0."""
        if kind not in self._memo:
            self._memo[kind] = self._ade() if kind == "ade" else self._fde() if kind == "fde" else self._worst()
        return self._memo[kind] if k is None else self._memo[kind][..., :k, :]

    def support(self, kind: Kind) -> Tensor | None:
        """``[*batch, *ones, C]``: how many observed steps each column rests on. None without a mask."""
        if self.observed is None:
            return None
        name = "final steps" if kind == "fde" else "steps so far"
        if name not in self._memo:
            if kind == "fde":
                self._memo[name] = at_steps(self.observed, self.steps())
            else:
                self._memo[name] = self._running_total(self.observed)
        return self._memo[name]

    def best(self, kind: Kind, select: Select, k: int | None) -> Tensor:
        """``[*batch, (N), C]``: the error of the best of the first ``k`` modes; NaN if any of them reads a NaN."""
        if select == "horizon" or (select == kind and not self.horizons):
            return self.table(kind, k).amin(-2)
        lowest, winner = self.winner(select, k)
        if kind == "ade" and "distances" not in self._memo:
            values = self._ade_of(winner, k)
        else:
            table = self.table(kind, k)
            values = take_modes(table, winner).squeeze(-2)
            if select == "fde":  # unlike the ADE, it has not read every step
                values = values + nan_or_zero(table.sum(-2))
        return values.add(lowest.detach(), alpha=0)  # 0 * NaN: a choice that read a NaN spoils the value

    def winner(self, select: Kind, k: int | None) -> tuple[Tensor, Tensor]:
        """The lowest whole-path error among the first ``k`` modes and the first mode with it, ``[*batch, (N), 1]``."""
        if (select, k) not in self._winners:
            self._winners[select, k] = self.table(select, k)[..., 0].min(-1, keepdim=True)
        return self._winners[select, k]

    def steps(self) -> Tensor:
        """The index that each column ends on: the last observed step, then the horizons."""
        if "steps" not in self._memo:
            pred, ends = self.forecast.pred, tuple(horizon - 1 for horizon in self.horizons)
            if self.observed is None:
                self._memo["steps"] = integers((pred.shape[-2] - 1, *ends), pred)
            elif not ends:
                self._memo["steps"] = last_observed(self.observed)
            else:
                first_column = integers((1,) + (0,) * len(ends), pred)
                self._memo["steps"] = integers((0, *ends), pred).addcmul(first_column, last_observed(self.observed))
        return self._memo["steps"]

    def _paths(self) -> Tensor:
        if "paths" not in self._memo:
            pred = self.forecast.pred
            self._memo["paths"] = pred if self.order is None else take_paths(pred, self.order)
        return self._memo["paths"]

    def _distances(self) -> Tensor:
        if "distances" not in self._memo:
            self._memo["distances"] = distances(self._paths(), self.forecast.gt, self.forecast.channels, self.observed)
        return self._memo["distances"]

    def _running_total(self, values: Tensor) -> Tensor:
        dtype = torch.int32 if values.dtype == torch.bool else values.dtype
        if not self.horizons:
            return values.sum(-1, keepdim=True, dtype=dtype)
        return at_steps(values.cumsum(-1, dtype=dtype), self.steps())

    def _running_mean(self, step_errors: Tensor) -> Tensor:
        totals, counts = self._running_total(step_errors), self.support("ade")
        if counts is None:
            return totals / integers((step_errors.shape[-1], *self.horizons), totals)
        return totals / (counts.clamp_min(1) if totals.requires_grad else counts)

    def _ade(self) -> Tensor:
        return self._running_mean(self._distances())

    def _ade_of(self, winner: Tensor, k: int | None) -> Tensor:
        paths = self._paths()
        path = take_paths(paths, winner) + nan_or_zero(paths[..., :k, :, :].sum(-3, keepdim=True))
        return self._running_mean(distances(path, self.forecast.gt, self.forecast.channels, self.observed)).squeeze(-2)

    def _fde(self) -> Tensor:
        if "distances" in self._memo:
            return at_steps(self._distances(), self.steps())
        pred, gt, channels = self.forecast.pred, self.forecast.gt, self.forecast.channels
        if self.observed is None and not self.horizons:
            pred, gt = pred[..., -1:, :], gt[..., -1:, :]
        else:
            pred, gt = points_at_steps(pred, self.steps(), channels), points_at_steps(gt, self.steps(), channels)
        table = distances(pred, gt, channels, self.support("fde"))
        return table if self.order is None else take_modes(table, self.order)

    def _worst(self) -> Tensor:
        return torch.stack([self._distances()[..., :end].amax(-1) for end in (None, *self.horizons)], -1)


def work_size(forecast: Forecast, endpoints_only: bool, columns: int = 1) -> int:
    """About how many elements the temporaries of :class:`ModeErrors` hold, for ``in_pieces``."""
    steps = forecast.pred.shape[-2]
    points = columns if endpoints_only else columns + steps
    return forecast.pred.numel() // steps * points + (0 if forecast.mask is None else forecast.mask.numel() // 2)
