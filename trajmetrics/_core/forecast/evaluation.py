"""From a formula to named values for each sample: for each k and horizon, averaged over the groups."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Union

import torch
from torch import Tensor

from trajmetrics._core.forecast.groups import mean_and_std, mean_over_groups
from trajmetrics._core.forecast.mode_errors import Errors, Kind
from trajmetrics._core.forecast.modes import rank_modes
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.options import Counts, check_counts, check_flag, check_ks, check_positive
from trajmetrics._core.inputs.values import INPUT_FAULTS, repeated_truth
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import cached, nan_or_zero

Values = Union[Tensor, Mapping[str, Tensor]]
Formula = Callable[[Errors], Values]


class Evaluation:
    """Applies a formula that gives ``[S, N, H]`` for each of ``names``.

    Args:
        final_names: The names that exist at a horizon only if that very step was observed. None infers them.
        endpoints_only: The formula reads no whole path, so larger pieces fit the cache.
        chooses_mode: The formula takes the best mode, so truth that is repeated for each mode is a fault.
    """

    def __init__(
        self,
        names: Sequence[str],
        k: Counts = None,
        timestep_horizons: Counts = None,
        time_step: float = 0.1,
        disable_summary: bool = False,
        *,
        final_names: Collection[str] | None = (),
        endpoints_only: bool = False,
        chooses_mode: bool = True,
        last_wins_ties: bool = False,
    ) -> None:
        self.names, self.ks = tuple(names), check_ks(k)
        self.horizons = check_counts("timestep_horizons", timestep_horizons)
        self.time_step = check_positive("time_step", time_step)
        self.summary = not check_flag("disable_summary", disable_summary)
        self.final_names, self.endpoints_only = final_names, endpoints_only
        self.chooses_mode, self.last_wins_ties = chooses_mode or k is not None, last_wins_ties

    @property
    def keys(self) -> tuple[str, ...]:
        """Every key that some input could give."""
        return _keys(self.names, self.ks, self.horizons, self.time_step, self.summary)

    def __call__(self, formula: Formula, forecast: Forecast, with_horizons: bool = True) -> Scores:
        groups, steps = forecast.pred.shape[1], forecast.pred.shape[3]
        horizons = tuple(horizon for horizon in self.horizons if with_horizons and horizon <= steps)
        keys = _keys(self.names, self.ks, horizons, self.time_step, self.summary and groups > 1)
        size = _work_size(forecast, 1 + len(horizons) if self.endpoints_only else steps)
        fault_names: list[str] = []
        evaluate = partial(self._evaluate, formula, forecast, horizons, fault_names)
        values, exists, *marks = in_pieces(evaluate, forecast.tensors, 1, size)
        faults = {**dict(zip(fault_names, marks)), **(repeated_truth(forecast) if self.chooses_mode else {})}
        of_input = {name: faults.pop(name) for name in INPUT_FAULTS if name in faults}
        return Scores(keys, values, exists, faults).refusing(of_input).shaped(forecast.batch_shape)

    def _evaluate(
        self, formula: Formula, forecast: Forecast, horizons: tuple[int, ...], fault_names: list[str], *tensors: Tensor
    ) -> list[Tensor | None]:
        """The values of one piece, where they exist, and the marks of the faults that it puts in ``fault_names``."""
        forecast, most = forecast.with_tensors(*tensors), self.ks[-1]
        scores = None if most is None else forecast.scores
        order = None if scores is None else rank_modes(scores, most, self.last_wins_ties)
        errors = Errors(forecast, horizons, most, order)
        by_k = [self._checked(formula(errors), errors)]
        for k in reversed(self.ks[:-1]):
            by_k.insert(0, self._checked(formula(errors.first(k)), errors))
        blocks = [values[name] for name in self.names for values in by_k]
        values = torch.cat(blocks, -1) if len(blocks) > 1 else blocks[0]
        values = values if values.is_floating_point() else values.to(forecast.gt.dtype)
        if scores is not None:  # a NaN score leaves no ranking
            values = values + nan_or_zero(scores.amax(-1, keepdim=True)).to(values.dtype)

        with_std = self.summary and values.shape[1] > 1
        values = torch.cat(mean_and_std(values, 1), -1) if with_std else mean_over_groups(values)
        exists = None if errors.observed is None else self._exists(errors, 1 + with_std)
        faults = {**errors.faults, **errors.input_faults()}
        fault_names[:] = list(faults)
        return [values, exists, *faults.values()]

    def _checked(self, values: Values, errors: Errors) -> Mapping[str, Tensor]:
        named = {self.names[0]: values} if isinstance(values, Tensor) else values
        if not isinstance(named, Mapping):
            raise ValueError(f"per_sample must return a tensor or a dict, got {type(values).__qualname__}.")
        if set(named) != set(self.names):
            raise ValueError(f"per_sample returned {tuple(named)}, but the class has names = {self.names}.")
        shape = (*errors.forecast.pred.shape[:2], 1 + len(errors.horizons))
        for name, value in named.items():
            if value.shape != shape:
                raise ValueError(
                    f"per_sample must return [S, N, H], here {shape}, but {name!r} is {tuple(value.shape)}. "
                    "Reduce the modes, and the steps with errors.mean_over_steps or errors.at_ends."
                )
        return named

    def _exists(self, errors: Errors, repeats: int) -> Tensor:
        """``[S, keys]``; or without horizons ``[S, 1]``, since then any observed step will do."""
        assert errors.end_observed is not None
        if not errors.horizons:
            return errors.end_observed.flatten(1)
        final = self._inferred_final_names(errors) if self.final_names is None else self.final_names
        so_far = errors.end_observed if len(final) == len(self.names) else errors.steps_observed.bool()  # type: ignore[union-attr]
        flags = [errors.end_observed if name in final else so_far for name in self.names for _ in self.ks]
        return torch.cat(flags * repeats, -1).flatten(1)

    def _inferred_final_names(self, errors: Errors) -> Collection[str]:
        if errors.read_ends and (errors.read_paths or len(self.names) > 1):
            raise ValueError(
                f"per_sample reads the ends of paths. Say which of {self.names} need the step at a horizon to be "
                "observed, as the FDE does: set the class attribute final_names to a tuple of them."
            )
        return self.names if errors.read_ends else ()


def mode_tables(forecast: Forecast, kinds: Sequence[Kind]) -> tuple[list[Tensor], Tensor | None, dict[str, Tensor]]:
    """Each mode's whole-path error ``[S, N, K]`` of each kind; which samples have one; and the input's faults."""
    fault_names: list[str] = []

    def measure(*tensors: Tensor) -> list[Tensor | None]:
        errors = Errors(forecast.with_tensors(*tensors))
        tables = [getattr(errors, kind).squeeze(-1) for kind in kinds]
        faults = errors.input_faults()
        fault_names[:] = list(faults)
        return [None if errors.end_observed is None else errors.end_observed.flatten(), *tables, *faults.values()]

    size = _work_size(forecast, forecast.pred.shape[3] if "ade" in kinds else 1)
    scored, *results = in_pieces(measure, forecast.tensors, 1, size)
    return results[: len(kinds)], scored, dict(zip(fault_names, results[len(kinds) :]))


def _work_size(forecast: Forecast, steps_read: int) -> int:
    """About how many elements the largest temporary holds."""
    samples, groups, modes, steps, _ = forecast.pred.shape
    return samples * (groups * modes * steps_read + (0 if forecast.mask is None else steps // 2))


@cached
def _keys(
    names: tuple[str, ...], ks: tuple[int | None, ...], horizons: tuple[int, ...], time_step: float, with_std: bool
) -> tuple[str, ...]:
    times = (None, *(horizon * time_step for horizon in horizons))
    keys = tuple(key_name(name, k, seconds) for name in names for k in ks for seconds in times)
    return keys + tuple(f"{key}_std" for key in keys if with_std)
