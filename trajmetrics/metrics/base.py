"""The accumulating base class. Every use of a private torchmetrics name is in this file."""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from trajmetrics._core.tally.columns import Columns
from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tally.subsets import check_subset_names
from trajmetrics._core.tensors import Array, is_compiling
from trajmetrics.metrics import curves

STATE_PREFIX = "tally_"
# If gloo's thread is the last to hold a tensor, torch 2.0 can deadlock in destroy_process_group.
_last_sent: list[Tensor] = []


class MetricWarning(UserWarning):
    """``compute`` found NaN predictions, or bad input that ``update`` could not see without waiting for the device."""


class TrajectoryMetric(Metric):
    """Exact means of per-sample values. A subclass declares its keys and implements :meth:`measure`.

    Args:
        keys: Every key that :meth:`measure` may return.
        settings: Every option that changes the numbers. They appear in the ``repr``, and keep metrics that
            differ in them from sharing, merging or loading each other's state.
        subsets: Names of subsets that get keys of their own; ``update`` then takes ``subset=``.
        error_bars: Add ``_sem``, the standard error over samples, and ``_n``, their count.
        flat_keys: Turn each ``/`` and ``=`` of the keys into ``_``.
        torchmetrics_kwargs: Such as ``process_group`` or ``sync_on_compute``.
    """

    is_differentiable: bool | None = False
    higher_is_better: bool | None = False
    full_state_update: bool | None = False

    #: A benchmark's rules in one line, for the ``repr``.
    convention: ClassVar[str] = ""
    #: Descriptions of the bad input that :meth:`measure` may mark in ``Scores.faults``.
    faults: ClassVar[tuple[str, ...]] = ()
    #: If set, rewrites the ``(args, kwargs)`` of each update. ``LogMetrics`` drops repeated samples with it.
    input_filter: Callable[[tuple, dict[str, Any]], tuple[tuple, dict[str, Any]]] | None = None

    def __init__(
        self,
        keys: Sequence[str],
        settings: Mapping[str, Any] | None = None,
        *,
        subsets: Sequence[str] = (),
        error_bars: bool = False,
        flat_keys: bool = False,
        **torchmetrics_kwargs: Any,
    ) -> None:
        torchmetrics_kwargs["dist_sync_fn"] = torchmetrics_kwargs.get("dist_sync_fn") or _sum_over_ranks
        super().__init__(**torchmetrics_kwargs)
        if self.dist_sync_on_step:
            raise ValueError("dist_sync_on_step is not supported: forward runs no collective. Call compute instead.")
        self._dtype = torch.float32  # an idle rank's list state is sent in this dtype
        self.columns = Columns(keys, check_subset_names(subsets), error_bars, flat_keys, self.faults)
        self.settings = dict(settings or {})
        if self.columns.subsets:
            self.settings["subsets"] = self.columns.subsets
        if error_bars:
            self.settings["error_bars"] = True
        # MetricCollection lets metrics share state if the names match and the first batch gives equal values.
        identity = repr((type(self).__name__, tuple(keys), sorted(self.settings.items())))
        self.state_name = STATE_PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.add_state(self.state_name, self.columns.empty_table(), dist_reduce_fx="sum")
        self._last_batch: tuple[tuple[int, ...], torch.dtype] = ((), torch.float32)

    def measure(self, *args: Any, **kwargs: Any) -> Scores | Sequence[Scores]:
        """Check one batch and return its per-sample values. It takes what ``update`` takes, except ``subset``."""
        raise NotImplementedError(f"{type(self).__name__} must implement measure().")

    def update(self, *args: Any, subset: Array | None = None, **kwargs: Any) -> None:
        """Add a batch. The arguments are those of :meth:`measure`, and ``subset``."""
        if self.input_filter is not None:
            args, kwargs = self.input_filter(args, {**kwargs, "subset": subset})
            subset = kwargs.pop("subset")
        self.accumulate(self.measure(*args, **kwargs), subset)

    def accumulate(self, scores: Scores | Sequence[Scores], subset: Array | None = None) -> None:
        """The second half of ``update``: add what :meth:`measure` returned."""
        blocks = as_blocks(scores)
        table, device = self._table, blocks[0].values.device
        if self._is_synced:
            raise RuntimeError("The metric is synced, so this batch would be lost: call unsync() first.")
        if device != table.device and device.type != "cpu":
            raise RuntimeError(f"The input is on {device} but the metric is on {table.device}: use metric.to(device).")
        table, columns = self.columns.add(table, blocks, subset)
        # Assigned last and never in place: a refusal loses nothing, and inference tensors stay usable.
        self.__dict__.update({self.state_name: table, "_last_batch": (columns, blocks[0].values.dtype)})

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """``update``, and return this batch's own values on this rank. A key without a scored sample is NaN."""
        return _uncompiled(self._forward, *args, **kwargs)

    def compute(self) -> dict[str, Tensor]:
        """The mean of each key over the samples of all ranks, so all ranks must call it."""
        present, dtype, problems = self.columns.inspect(self._table)
        if problems:
            warnings.warn(f"{type(self).__name__}: {' '.join(problems)}", MetricWarning, stacklevel=3)
        return self.columns.read(self._table, present, dtype)

    def flush(self) -> dict[str, Tensor]:
        """``compute``, then ``reset``."""
        values = self.compute()
        self.reset()
        return values

    def plot(self, val: Any = None, ax: Any = None) -> tuple[Any, Any]:
        """Draw a result, by default ``compute()``, against the horizon; or a list of results against the epoch.

        Returns:
            The figure and the axes.
        """
        val = self.compute() if val is None else val
        if ax is None:
            figure, ax = self._plot({})  # torchmetrics makes the figure, or says that matplotlib is missing
            figure.clear()
            figure.set_layout_engine("constrained")
            ax = figure.add_subplot()
        curves.draw(ax, val, type(self).__name__)
        return ax.figure, ax

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the samples of another metric of the same class and options."""
        if isinstance(incoming_state, TrajectoryMetric) and incoming_state.state_name != self.state_name:
            raise ValueError(f"Cannot merge the state of {incoming_state!r} into {self!r}: their options differ.")
        super().merge_state(incoming_state)

    def extra_repr(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return "; ".join(filter(None, (options, self.convention)))

    @property
    def _table(self) -> Tensor:
        return self.__dict__[self.state_name]

    def _forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        before = self._table
        self.update(*args, **kwargs)
        return self.columns.read(self._table - before, *self._last_batch)

    def _wrap_update(self, update: Callable) -> Callable:
        def counted(*args: Any, **kwargs: Any) -> None:
            with torch.no_grad():
                update(*args, **kwargs)
            self.__dict__["_update_count"] += 1

        @functools.wraps(update)
        def wrapper(*args: Any, **kwargs: Any) -> None:
            _uncompiled(counted, *args, **kwargs)

        return wrapper

    def _wrap_compute(self, compute: Callable) -> Callable:
        # Unlike the stock wrapper: no cache (one rank would skip the collective), no warning on an idle rank,
        # and the local state comes back even if compute raises.
        @functools.wraps(compute)
        def wrapper() -> Any:
            was_synced = self._is_synced
            self.sync(self.dist_sync_fn, should_sync=self.sync_on_compute and not was_synced)
            try:
                return compute()
            finally:
                self.unsync(should_unsync=self._is_synced and not was_synced)

        return wrapper

    def _apply(self, fn: Callable, *args: Any, **kwargs: Any) -> TrajectoryMetric:
        """Follow a parent to its device, but never to its dtype."""
        torch.nn.Module._apply(self, fn)
        self._move_state(fn(torch.zeros(1, device=self._table.device)).device)
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._move_state(self.device)

    def _move_state(self, device: torch.device) -> None:
        def moved(state: Any) -> Any:
            if isinstance(state, list):
                return [moved(part) for part in state]
            return torch.zeros(state.shape, dtype=state.dtype, device=device) if state.is_meta else state.to(device)

        for name, default in self._defaults.items():
            self._defaults[name] = moved(default)
            setattr(self, name, moved(getattr(self, name)))
        self._device = device

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith(STATE_PREFIX) and not name.startswith(self.state_name):
            raise ValueError(f"{self!r} cannot take another metric's state: remove it from compute_groups.")
        super().__setattr__(name, value)


def _uncompiled(function: Callable, *args: Any, **kwargs: Any) -> Any:
    """Stay out of a caller's graph, which the update counter would recompile on every batch."""
    if is_compiling():  # as a decorator, `disable` would add a second to the import
        return torch._dynamo.disable(function)(*args, **kwargs)
    return function(*args, **kwargs)


def _sum_over_ranks(state: Tensor, group: Any = None) -> list[Tensor]:
    if state.is_floating_point():  # kept scores, which cannot be summed
        return [part[1:] for part in gather_all_tensors(torch.nn.functional.pad(state, (1, 0)), group)]
    total = state.clone()
    torch.distributed.all_reduce(total, group=group)
    _last_sent[:] = [total]
    return [total]
