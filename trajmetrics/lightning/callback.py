"""Resetting and logging the metrics of a LightningModule."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor

from trajmetrics.lightning.finding import Found, find_metrics
from trajmetrics.lightning.names import full_name, name_for_loggers
from trajmetrics.lightning.repeats import RepeatHooks, takes_iterator
from trajmetrics.metrics.base import TrajectoryMetric

# Each package's Trainer recognises only its own Callback class.
_CALLBACKS = [
    importlib.import_module(name).Callback
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.split(".")[0])
]
if not _CALLBACKS:
    raise ModuleNotFoundError('LogMetrics needs Lightning. In a clone of trajmetrics: pip install ".[lightning]"')

_OUR_HOOK = "LogMetrics"  # stands for the hook's name in Lightning's record of what was logged
Slot = tuple[str, int]  # a stage and a dataloader
Values = dict[int, dict[int, dict[str, Tensor]]]  # by the metric's id, then by dataloader


class KeepRepeats(RepeatHooks, *_CALLBACKS):  # type: ignore[misc]
    """Scores the samples that a distributed sampler repeats to even out the ranks, and so accepts their bias.

    Without it they are left out of validation and testing, or the run is refused if they cannot be found. With it,
    trajmetrics does not touch the Trainer's batches.

    Examples:
        >>> callbacks = [KeepRepeats()]  # for Trainer(callbacks=callbacks)
    """

    keep_repeats = True


class LogMetrics(RepeatHooks, *_CALLBACKS):  # type: ignore[misc]
    """Resets the module's trajmetrics metrics, and logs them after each epoch.

    The names are `val/<key>`, `test/<key>` and `train/<key>`. Stages and dataloaders are kept apart, even if they
    update the same metric. A metric that the module logs itself is not logged again.

    Args:
        keep_repeats: Score the samples that the distributed sampler repeats, instead of leaving them out.
        prog_bar: Names to show in the progress bar too, such as `"val/min_ade"`.

    Examples:
        >>> callbacks = [LogMetrics(prog_bar="val/min_ade")]  # for Trainer(callbacks=callbacks)
    """

    def __init__(self, keep_repeats: bool = False, *, prog_bar: str | Sequence[str] = ()) -> None:
        self.keep_repeats, self.prog_bar = keep_repeats, {prog_bar} if isinstance(prog_bar, str) else set(prog_bar)
        self._forget()

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._forget()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        self.on_train_epoch_start(trainer, pl_module)  # which a run that resumes within an epoch skips

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_epoch(trainer, pl_module, "train", pl_module.training_step)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_epoch(trainer, pl_module, "val", pl_module.validation_step)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_epoch(trainer, pl_module, "test", pl_module.test_step)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._switch(pl_module, (self._slot[0], dataloader_idx))

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_epoch(trainer, pl_module, "on_train_epoch_end")

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_epoch(trainer, pl_module, "on_validation_epoch_end")

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_epoch(trainer, pl_module, "on_test_epoch_end")

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._switch(pl_module, ("train", 0))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        for metric in self._metrics.values():
            metric.reset()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        super().on_exception(trainer, pl_module, exception)
        vars(trainer._logger_connector).pop("on_epoch_end", None)

    on_test_batch_start = on_validation_batch_start
    on_test_end = on_validation_end

    def _forget(self) -> None:
        self._found: list[Found] = []
        self._metrics: dict[int, TrajectoryMetric] = {}
        self._slot: Slot = ("train", 0)  # whose state the metrics hold now
        self._parked: dict[Slot, dict[int, dict[str, Any]]] = {}

    def _find(self, module: Any) -> None:
        self._found = [found for found in find_metrics(module) if not found.wrapped]
        self._metrics = {id(found.metric): found.metric for found in self._found}

    def _start_epoch(self, trainer: Any, module: Any, stage: str, step: Any) -> None:
        if takes_iterator(step) and _count_loaders(trainer) > 1:
            raise ValueError("LogMetrics cannot keep dataloaders apart in a step that takes dataloader_iter.")
        self._find(module)
        self._switch(module, (stage, 0))
        self._parked = {slot: states for slot, states in self._parked.items() if slot[0] != stage}
        for metric in self._metrics.values():
            metric.reset()

    def _switch(self, module: Any, slot: Slot) -> None:
        if slot != self._slot:
            self._park(module)
            self._slot = slot
            for metric in self._metrics.values():
                self._load(metric, slot)

    def _park(self, module: Any) -> None:
        self._find(module)
        self._parked[self._slot] = {key: _take_state(metric) for key, metric in self._metrics.items()}

    def _load(self, metric: TrajectoryMetric, slot: Slot) -> None:
        metric.reset()
        for name, state in self._parked.get(slot, {}).get(id(metric), {}).items():
            setattr(metric, name, copy(state))

    def _end_epoch(self, trainer: Any, module: Any, hook: str) -> None:
        self._park(module)
        if not self._found and not find_metrics(module):
            warnings.warn(f"LogMetrics found no trajmetrics metric in {type(module).__name__}.", stacklevel=1)
        (stage, last), by_hand = self._slot, _logged_by_hand(trainer, in_steps_only=True)
        values: Values = {key: {} for key in self._metrics}
        for key, metric in self._metrics.items():
            for index in range(0 if key in by_hand else _count_loaders(trainer)):
                self._load(metric, (stage, index))
                if result := _results(metric):
                    values[key][index] = result
            self._load(metric, (stage, max(values[key], default=last)))  # for the module's own hook
        final = not any(_is_users(getattr(holder, hook)) for holder in (module, *trainer.callbacks))
        logged = self._log(trainer, values, final)
        if not final:
            # The user's hook comes after this one. It may read what was just logged, but it may also update or log
            # a metric, and no hook of a callback comes after it in time to put that right.
            counts = {key: metric.update_count for key, metric in self._metrics.items()}
            trainer._logger_connector.on_epoch_end = functools.partial(self._amend, trainer, values, counts, logged)

    def _amend(self, trainer: Any, values: Values, counts: dict[int, int], logged: list[str]) -> None:
        del trainer._logger_connector.on_epoch_end
        self._find(trainer.lightning_module)
        by_hand = _logged_by_hand(trainer)
        hook_logged = any(meta.fx.endswith("epoch_end") for meta, _ in _users_entries(trainer))
        for key, metric in self._metrics.items():
            results = values.setdefault(key, {})
            if key in by_hand:
                for index in sorted(results)[:-1]:  # it holds the last loader's, and is logged under one name for all
                    parked = self._parked[self._slot[0], index][key]
                    metric.merge_state({name: parked[name] for name in metric.metric_state})
                results.clear()
            elif result := _results(metric):
                if metric.update_count > counts.get(key, 0) and _count_loaders(trainer) > 1:
                    raise ValueError(
                        f"{metric!r} was updated after the last batch, so LogMetrics cannot tell for which "
                        "dataloader. Update it in the step."
                    )
                results[max(results, default=0)] = result
            elif hook_logged:  # the hook has reset it, as log_dict(metric.flush()) does
                if len(results) > 1:
                    raise ValueError(
                        f"LogMetrics keeps the dataloaders of {metric!r} apart, so the epoch-end hook that flushed it "
                        "got only the last one. Leave it to LogMetrics; or, for one value over all dataloaders, "
                        "build it with scalar=True and give the metric itself to self.log."
                    )
                results.clear()
        for shown in (trainer.callback_metrics, trainer.logged_metrics, trainer.progress_bar_metrics):
            for name in logged:
                shown.pop(name, None)
        self._log(trainer, values, final=True)
        trainer._logger_connector.on_epoch_end()

    def _log(self, trainer: Any, values: Values, final: bool) -> list[str]:
        """Replace what this callback has logged, and return the names. Unless it is `final`, names may clash."""
        stage, several = self._slot[0], _count_loaders(trainer) > 1
        record = trainer._results
        for key in [key for key, entry in record.items() if entry.meta.fx == _OUR_HOOK]:
            del record[key]
        users = {meta.name: meta.fx for meta, _ in _users_entries(trainer)}
        owners = {name: "self.log" for name, hook in users.items() if not hook.endswith("epoch_end")}
        outputs = trainer._active_loop._logged_outputs if several and final and stage != "train" else []
        for path, prefix, postfix, metric, _ in self._found:
            for index, results in values.get(id(metric), {}).items():
                for key, value in results.items():
                    key = f"{prefix}{key}{postfix}" + (f"/dataloader_idx_{index}" if several else "")
                    name = full_name(stage, key)
                    for_loggers = name_for_loggers(name, trainer.loggers)
                    if not value.is_floating_point():
                        value = value.to(torch.float32 if value.is_mps else torch.float64)
                    for alias in dict.fromkeys([name, for_loggers, *([key] if key.startswith(f"{stage}_") else [])]):
                        if alias in owners and final and alias in (name, for_loggers):
                            raise ValueError(
                                f"{owners[alias]} and {path} would both be logged as {alias!r}. "
                                'To tell them apart, hold one as MetricCollection([metric], prefix="name_").'
                            )
                        if alias not in owners and alias not in users:
                            owners[alias] = path
                            # Not self.log, which refuses "/dataloader_idx_" before Lightning 2.5.3. All ranks hold
                            # the value already: sync_dist without a function only stops the advice to sync.
                            options = {"logger": alias == for_loggers, "prog_bar": alias in self.prog_bar}
                            record.log(_OUR_HOOK, alias, value, batch_size=1, sync_dist=True, **options)
                    # Lightning's table drops the suffix and shows the last value, so a loader's own must come last.
                    for output in outputs[:index] + outputs[index + 1 :]:
                        output[for_loggers] = value
        return [name for name, owner in owners.items() if owner != "self.log"]


def _results(metric: TrajectoryMetric) -> dict[str, Tensor]:
    """Nothing if no rank gave it a batch: a subclass's `compute` may then fail, or report its states' defaults."""
    with metric.sync_context(should_sync=metric.sync_on_compute):
        values = metric.compute_all() if metric.update_count or metric.table.any() else {}
    return {type(metric).__name__: values} if isinstance(values, Tensor) else values


def _take_state(metric: TrajectoryMetric) -> dict[str, Any]:
    """Reset a metric, and return all that it forgot: its states, and counters that are kept beside them."""
    states = {name: copy(state) for name, state in metric.metric_state.items()}
    before = dict(vars(metric))
    metric.reset()
    return {name: value for name, value in before.items() if vars(metric).get(name) is not value} | states


def _count_loaders(trainer: Any) -> int:
    """How many values `dataloader_idx` takes in the running loop."""
    combined = trainer._active_loop._combined_loader
    return len(combined.flattened) if combined._mode == "sequential" else 1


def _is_users(hook: Any) -> bool:
    return getattr(hook, "__module__", "").partition(".")[0] not in ("lightning", "pytorch_lightning", "trajmetrics")


def _users_entries(trainer: Any) -> list[tuple[Any, Any]]:
    """The options and the value of each `self.log` in this epoch."""
    entries = trainer._results.values()
    return [(entry.meta, entry.value) for entry in entries if entry.meta.fx != _OUR_HOOK and not entry.has_reset]


def _logged_by_hand(trainer: Any, in_steps_only: bool = False) -> set[int]:
    """The ids of the metrics that were given to `self.log`, alone or within a wrapper or a sum."""
    entries = [value for meta, value in _users_entries(trainer) if not (in_steps_only and "epoch_end" in meta.fx)]
    return {id(part) for value in entries if isinstance(value, torch.nn.Module) for part in value.modules()}
