"""The accumulating base class."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from trajmetrics._core.inputs.values import INPUT_FAULTS, REPEATED_TRUTH
from trajmetrics._core.tally.columns import Columns
from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tally.subsets import Subset, without_names
from trajmetrics._core.tensors import as_tensor
from trajmetrics.metrics import curves, identity, ranks
from trajmetrics.metrics.state import ExactState

SCORING_METHODS = ("measure", "prepare", "per_sample", "per_scene", "accumulate")
COPIES = (
    "Every rank was given the same samples, as after gather_for_metrics, so _n and _sem are NaN. "
    "Update each rank with its own samples, or build the metric with sync_on_compute=False."
)


class MetricWarning(UserWarning):
    """`compute` found NaN predictions, or bad input that `update` could not see without waiting for the device."""


class TrajectoryMetric(ExactState):
    """The base of all metrics: exact means of per-sample values, over any batches and ranks.

    A subclass declares its keys and implements `measure`. For forecasts, subclass `ForecastMetric` instead.
    Every metric takes the options from `subsets` on.

    Args:
        keys: Every key that `measure` may return.
        settings: Options to show in the `repr`, in a form that is the same however they were spelt. Together with the
            constructor's other arguments, they keep different metrics from sharing, merging or loading one state.
        subsets: Names of subsets that get keys of their own. `update` then takes `subset=`.
        error_bars: Add `_sem`, the standard error over the samples, and `_n`, their count.
        quantiles: Add quantiles of the samples' values: `(0.5, 0.95)` adds `_q50` and `_q95`.
        flat_keys: Turn each `/` and `=` of the keys into `_`.
        scalar: Return one number instead of a dict, as `self.log` needs: true for the only whole-path key, or a key.
        **torchmetrics_kwargs: Such as `process_group` or `sync_on_compute`.

    Examples:
        >>> class Length(TrajectoryMetric):
        ...     def __init__(self, **options):
        ...         super().__init__(keys=["length"], **options)
        ...
        ...     def measure(self, path):
        ...         return Scores(("length",), path.diff(dim=1).norm(dim=-1).sum(1, keepdim=True))
        >>> Length()(torch.tensor([[[0.0, 0.0], [3.0, 4.0]]]))
        {'length': tensor(5.)}
    """

    higher_is_better: bool | None = False

    #: A benchmark's rules in one line, for the `repr`.
    convention: ClassVar[str] = ""
    #: Descriptions of the bad input that `measure` may mark in `Scores.faults`.
    faults: ClassVar[tuple[str, ...]] = ()
    #: Whether small batches may wait and be scored together. That needs the rows of the first axis of all arguments
    #: to be independent, and `measure` to refuse input only for its shapes and dtypes, or as `check_values` does.
    #: A subclass that scores in its own way must set this itself.
    stages: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Only the author of a method that scores knows if it may wait. It may come from a mixin.
        for base in cls.__mro__:
            if "stages" in vars(base):
                break
            if vars(base).keys() & SCORING_METHODS and not is_ours(base):
                cls.stages = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        metric = super().__new__(cls)
        vars(metric)["_arguments"] = args, kwargs  # for __init__, which a subclass may call without them
        return metric

    def __init__(
        self,
        keys: Sequence[str],
        settings: Mapping[str, Any] | None = None,
        *,
        subsets: Sequence[str] = (),
        error_bars: bool = False,
        quantiles: Sequence[float] = (),
        flat_keys: bool = False,
        scalar: bool | str = False,
        **torchmetrics_kwargs: Any,
    ) -> None:
        columns = Columns(keys, subsets, error_bars, quantiles, flat_keys, INPUT_FAULTS, self.faults)
        declared = {**(settings or {}), **columns.settings}
        args, kwargs = vars(self).pop("_arguments")
        every = {**identity.changed_arguments(type(self), args, kwargs, declared), **declared}
        names = identity.state_name(type(self), keys, every), identity.state_name(type(self), keys, declared)
        super().__init__(*names, columns.empty_table(), **torchmetrics_kwargs)
        self.columns, self.settings = columns, every
        self.scalar = columns.scalar_label(scalar, self.derived_keys())
        self._is_read_next = False  # as in forward, where a batch would gain nothing by waiting
        self._advised: set[str] = set()
        self._last_batch: tuple[tuple[int, ...], torch.dtype] = ((), torch.float32)

    def measure(self, *args: Any, **kwargs: Any) -> Scores | Sequence[Scores]:
        """Check one batch and return its per-sample values. It takes what `update` takes, except `subset`."""
        raise NotImplementedError(f"{type(self).__name__} must implement measure().")

    def update(self, *args: Any, subset: Subset | None = None, **kwargs: Any) -> None:
        """Add a batch. The arguments are those of `measure`, and `subset`."""
        inputs: dict[Any, Any] = dict(enumerate(args), **kwargs)
        if subset is not None:
            inputs["subset"] = without_names(subset, self.columns.subsets)
        stage, may_wait = self._stage, self.stages and not (self._is_read_next or self._has_other_states)
        if may_wait and (rows := stage.fits(inputs) or stage.fits(inputs := _arrays_as_tensors(inputs))):
            self._refuse_if_synced()
            self.check_values(inputs)
            if not stage.add(inputs, rows):
                self._score_staged()
                stage.add(inputs, rows)
            return
        self._score_staged()
        scores = self.measure(*_positional(inputs), **_named(inputs))
        self._add(inputs, scores)
        first = as_blocks(scores)[0]
        rows_are_compared = REPEATED_TRUTH in (first.faults or ())  # so batches must not be joined
        if may_wait and first.input_shape and not rows_are_compared:
            stage.expect(inputs, self.needed_parts)

    def accumulate(self, scores: Scores | Sequence[Scores], subset: Subset | None = None) -> None:
        """The second half of `update`: add what `measure` returned."""
        self._refuse_if_synced()
        blocks, table = as_blocks(scores), self.table
        device = blocks[0].values.device
        if device != table.device and device.type != "cpu":
            raise RuntimeError(f"The input is on {device} but the metric is on {table.device}: use metric.to(device).")
        table, columns = self.columns.add(table, blocks, subset)
        # Assigned last and never in place: a refusal loses nothing, and inference tensors stay usable.
        self._states[self.state_name], vars(self)["_last_batch"] = table, (columns, blocks[0].values.dtype)

    def compute(self) -> Any:
        """The mean of each key over the samples of all ranks, as a dict of 0-d tensors. All ranks must call it."""
        table = self.table
        on_host = table.cpu()
        present, dtype, problems = self.columns.inspect(on_host)
        copies = self._holds_equal_ranks and self.columns.error_bars and bool(on_host[self.columns.checksum])
        if problems or copies:
            message = " ".join([f"{type(self).__name__}:", *problems, *[COPIES] * copies])
            warnings.warn(message, MetricWarning, stacklevel=4)
        return self.columns.read(on_host, present, dtype, table, with_counts=not copies)

    def flush(self) -> Any:
        """`compute`, then `reset`."""
        values = self.compute()
        self.reset()
        return values

    def plot(self, val: Any = None, ax: Any = None) -> tuple[Any, Any]:
        """Draw a result, by default `compute()`, against the horizon; or a list of results against the epoch.

        Returns:
            The figure and the axes.
        """
        val = self.compute() if val is None else val
        if ax is None:
            figure, ax = self._plot({})  # torchmetrics makes the figure, or says that matplotlib is missing
            figure.clear()
            figure.set_layout_engine("constrained")
            ax = figure.add_subplot()
        curves.draw(ax, val, self.scalar or type(self).__name__)
        return ax.figure, ax

    def check_k(self, modes: int, ks: Sequence[int | None]) -> None:
        """Say once if k exceeds the number of modes. A benchmark's own k may, as in its evaluator."""
        default = (type(self).__init__.__kwdefaults__ or {}).get("k")
        if ks[-1] is not None and ks[-1] > modes and not (self.convention and ks == default):
            self.advise("k", f"has k={ks[-1]}, but the predictions have only {modes} mode(s), and it keeps them all.")

    def advise(self, topic: str, advice: str) -> None:
        """Warn, once for each topic, of options that do not fit the input."""
        if topic not in self._advised:
            warnings.warn(f"{type(self).__name__} {advice}", stacklevel=7)
            self._advised.add(topic)

    def derived_keys(self) -> Sequence[str]:
        """The keys that an overridden `compute` adds, so that `scalar` can name them."""
        return ()

    def check_values(self, inputs: Mapping[Any, Any]) -> None:
        """For staging: refuse what `measure` would refuse for the values of these tensors, by position or name."""

    def needed_parts(self, inputs: Mapping[Any, Any]) -> dict[Any, Any]:
        """For staging: an index for each input, by position or name, of which `measure` reads only that part."""
        return {}

    def extra_repr(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return "; ".join(filter(None, (options, self.convention)))

    def _add(self, inputs: Mapping[Any, Any], scores: Scores | Sequence[Scores]) -> None:
        checksum = ranks.checksum(inputs.values(), self.table) if self.columns.error_bars else 0
        self.accumulate(scores, inputs.get("subset"))
        if self.columns.error_bars:
            self.table[self.columns.checksum].add_(checksum)

    def _score_staged(self) -> None:
        stage = self._stage
        if stage.ends:
            with torch.no_grad(), stage.emptied() as inputs:
                self._add(inputs, self.measure(*_positional(inputs), **_named(inputs)))

    def batch_values(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """`forward`, but always the whole dict."""
        before, vars(self)["_is_read_next"] = self.table, True
        try:
            self.update(*args, **kwargs)
        finally:
            vars(self)["_is_read_next"] = False
        return self.columns.read(self.table - before, *self._last_batch, before)

    def _picked(self, values: Any) -> Any:
        if self.scalar is None:
            return values
        return values[self.scalar] if self.scalar in values else torch.full((), torch.nan, device=self.device)


def is_ours(code: Any) -> bool:
    return code.__module__.startswith("trajmetrics.")


def _positional(inputs: Mapping[Any, Any]) -> list[Any]:
    return [value for name, value in inputs.items() if isinstance(name, int)]


def _named(inputs: Mapping[Any, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if isinstance(name, str) and name != "subset"}


def _arrays_as_tensors(inputs: dict[Any, Any]) -> dict[Any, Any]:
    def is_plain_array(value: Any) -> bool:
        return type(value).__name__ == "ndarray" and value.dtype.kind in "biuf" and value.itemsize <= 8

    return {name: as_tensor(value, name) if is_plain_array(value) else value for name, value in inputs.items()}
