"""The error of every mode at every horizon."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import at_steps, distances, last_observed, points_at_steps, zero_unobserved
from trajmetrics._core.forecast.modes import of_mode, take_modes
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.probabilities import BAD_PROBS, Demand, bad_probabilities, probabilities
from trajmetrics._core.inputs.values import far_from_origin, not_a_mask
from trajmetrics._core.tensors import constants, lazy, nan_or_zero, widen

Kind = Literal["ade", "fde"]


class Errors:
    """One batch, as `ForecastMetric.per_sample` gets it. Each table is measured when it is first read.

    The axes are S samples, N groups, K modes, T steps, and H columns: the whole path, then each horizon.
    If the metric has a `k`, K holds only the modes that it keeps, the best-scored first.

    Attributes:
        gt: The truth, `[S, 1, 1, T, D]`. It may hold anything where it was not observed.
        observed: Booleans `[S, 1, 1, T]`, or None if every step was observed.
        modes: K.
        horizons: The steps, counted from 1, at which the columns after the first end.
    """

    def __init__(
        self, forecast: Forecast, horizons: tuple[int, ...] = (), k: int | None = None, order: Tensor | None = None
    ) -> None:
        self.forecast, self.horizons, self.k, self.order = forecast, horizons, k, order
        self.gt, self.observed, self.channels = forecast.gt, forecast.observed, forecast.channels
        self.modes = forecast.pred.shape[2] if k is None else min(k, forecast.pred.shape[2])
        self.faults: dict[str, Tensor] = {}
        self.read_paths = self.read_ends = False

    @lazy
    def pred(self) -> Tensor:
        """The predicted paths, `[S, N, K, T, D]`, in float32 or float64."""
        return widen(self._kept_paths)

    @lazy
    def per_step(self) -> Tensor:
        """The distance to the truth in metres, `[S, N, K, T]`. It is 0 where the truth was not observed."""
        return distances(self._kept_paths, self.gt, self.channels, self.observed)

    @lazy
    def ade(self) -> Tensor:
        """The mean distance over the observed steps of each column, `[S, N, K, H]`."""
        return self._means(self.per_step)

    @lazy
    def fde(self) -> Tensor:
        """The distance at the end of each column, `[S, N, K, H]`. The whole path ends at its last observed step."""
        self.read_ends = True
        if "per_step" in self.__dict__:
            return at_steps(self.per_step, self.ends)
        pred = self.kept(self._points_at_ends(self.forecast.pred))
        return distances(pred, self.true_ends, self.channels, self.end_observed)

    @lazy
    def worst(self) -> Tensor:
        """The largest distance at an observed step of each column, `[S, N, K, H]`."""
        self.read_paths = True
        return torch.stack([self.per_step[..., :end].amax(-1) for end in (None, *self.horizons)], -1)

    @lazy
    def nearest(self) -> tuple[Tensor, Tensor]:
        """The lowest FDE over the whole path, and the first mode that has it, each `[S, N, 1]`."""
        measured = not self.horizons or "fde" in self.__dict__ or "per_step" in self.__dict__
        whole_path = self if measured else Errors(self.forecast, (), self.k, self.order)
        self.read_ends = True
        return whole_path.fde[..., 0].min(-1, keepdim=True)

    @lazy
    def ade_of_nearest(self) -> Tensor:
        """The ADE of that mode, `[S, N, H]`. It is NaN where the ADE of any mode is, or if no mode is nearest."""
        pred, (least, best) = self.forecast.pred, self.nearest
        if "per_step" in self.__dict__:
            return of_mode(self.ade, best) + nan_or_zero(self.ade.sum(-2) + least)
        if self.order is not None and self.modes == pred.shape[2]:  # all are kept, so none need be copied
            best = self.order.gather(-1, best)
        else:
            pred = self._kept_paths
        path = take_modes(pred, best) + nan_or_zero(pred.amax(2, keepdim=True))  # the others are only read for a NaN
        return self._means(distances(path, self.gt, self.channels, self.observed)).squeeze(2) + nan_or_zero(least)

    def mean_over_steps(self, values: Tensor) -> Tensor:
        """The mean of `values` `[S, N, K, T]` over the observed steps of each column, `[S, N, K, H]`."""
        values = widen(self._by_step(values)).clone(memory_format=torch.contiguous_format)
        return self._means(values if self.observed is None else zero_unobserved(values, self.observed))

    def at_ends(self, values: Tensor) -> Tensor:
        """`values` `[S, N, K, T]` at the end of each column, `[S, N, K, H]`."""
        self.read_ends = True
        return at_steps(self._by_step(values), self.ends)

    def probabilities(self, demand: Demand = "unit range") -> Tensor:
        """The modes' probabilities `[S, N, K]`, from `probs=` or `logits=`. They are NaN where they are not valid."""
        scores, are_logits = self.forecast.scores, self.forecast.are_logits
        if scores is None:
            raise ValueError("This metric needs the scores of the modes: pass probs= or logits=.")
        bad = bad_probabilities(scores, are_logits, demand)
        self.report(BAD_PROBS[demand], bad)
        return self.kept(probabilities(scores, are_logits).masked_fill(bad.unsqueeze(-1), torch.nan))

    def kept(self, values: Tensor) -> Tensor:
        """The kept modes of `values` `[S, N, all modes, ...]`, in the order of the tables."""
        if self.order is not None:
            return take_modes(values, self.order)
        return values if self.k is None else values[:, :, : self.k]

    def report(self, fault: str, found: Tensor) -> None:
        """Have `compute` report one of the metric's `faults` for the samples where `found` `[S, ...]` is true."""
        found = found if found.ndim == 1 else found.flatten(1).any(1)
        found = found if self.end_observed is None else found & self.end_observed[:, 0, 0, 0]
        self.faults[fault] = found | self.faults[fault] if fault in self.faults else found

    def first(self, k: int | None) -> Errors:
        """Of the first `k` of these modes, with all that is measured already."""
        errors = Errors(self.forecast, self.horizons, k, None if self.order is None else self.order[..., :k])
        for name in (*_BY_MODE, *_SHARED):
            if name in self.__dict__:
                setattr(errors, name, getattr(self, name)[:, :, :k] if name in _BY_MODE else getattr(self, name))
        return errors

    @lazy
    def ends(self) -> Tensor:
        """The index of the step at which each column ends, `[H]` or `[S, 1, 1, H]`."""
        ends = constants((self.gt.shape[-2] - 1, *(horizon - 1 for horizon in self.horizons)), self.gt)
        if self.observed is None:
            return ends
        last = last_observed(self.observed)
        return torch.cat([last, ends[1:].expand(*last.shape[:-1], -1)], -1) if self.horizons else last

    @lazy
    def end_observed(self) -> Tensor | None:
        """Whether the step at the end of each column was observed, `[S, 1, 1, H]`; None without a mask."""
        return None if self.observed is None else at_steps(self.observed, self.ends)

    @lazy
    def steps_observed(self) -> Tensor | None:
        """How many steps of each column were observed, `[S, 1, 1, H]`; None without a mask."""
        return None if self.observed is None else self._counts(self.observed)

    def input_faults(self) -> dict[str, Tensor]:
        """The marks `[S]` of bad masks, and of truth that ends too far away for its dtype or the predictions'."""
        counted = None if self.end_observed is None else self.end_observed[:, 0, 0, 0]
        end = self.gt[:, 0, 0, -1, : self.channels] if counted is None else self.true_ends[:, 0, 0, 0]
        end = end if self.forecast.pred.dtype == torch.float64 else end.float()  # either may be too coarse
        return {**far_from_origin(end, counted), **not_a_mask(self.forecast.mask)}

    @lazy
    def true_ends(self) -> Tensor:
        """The truth at the end of each column, `[S, 1, 1, H, D]`."""
        return self._points_at_ends(self.gt)

    @lazy
    def _kept_paths(self) -> Tensor:
        """Not widened, which would be one more pass over 16-bit predictions."""
        return self.kept(self.forecast.pred)

    def _by_step(self, values: Tensor) -> Tensor:
        """Another shape could broadcast against the mask, and take the steps of other samples."""
        if values.ndim != 4 or values.shape[-1] != self.gt.shape[-2]:
            raise ValueError(
                f"mean_over_steps and at_ends take [S, N, K, T] with T = {self.gt.shape[-2]}, got "
                f"{tuple(values.shape)}. Reduce any further axis first, and keep a reduced K with keepdim=True."
            )
        return values

    def _means(self, values: Tensor) -> Tensor:
        self.read_paths = True
        if self.steps_observed is None:
            return self._totals(values) / constants((values.shape[-1], *self.horizons), self.gt, self.gt.dtype)
        return self._totals(values) / self.steps_observed.clamp_min(1)

    def _points_at_ends(self, paths: Tensor) -> Tensor:
        if self.observed is None and not self.horizons:
            return paths[..., -1:, :]
        if self.observed is None and paths.is_contiguous():  # otherwise this would copy the whole paths first
            return paths.index_select(3, self.ends)
        return points_at_steps(paths, self.ends, self.channels)

    def _counts(self, flags: Tensor) -> Tensor:
        if not self.horizons:
            return flags.sum(-1, keepdim=True, dtype=torch.int32)
        return at_steps(flags.cumsum(-1, dtype=torch.int32), self.ends)

    def _totals(self, values: Tensor) -> Tensor:
        """Not by `cumsum`, which deterministic mode refuses for floats on CUDA before torch 2.6."""
        totals = [
            values.sum(-1, keepdim=True),
            *(values[..., :end].sum(-1, keepdim=True) for end in self.horizons),
        ]
        return torch.cat(totals, -1) if self.horizons else totals[0]


_BY_MODE = ("_kept_paths", "pred", "per_step", "ade", "fde", "worst")
_SHARED = ("faults", "ends", "end_observed", "steps_observed", "true_ends")
