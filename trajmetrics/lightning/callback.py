"""Resetting and logging the metrics of a LightningModule."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import torch
from torchmetrics import Metric, MetricCollection

from trajmetrics.lightning.repeats import RepeatFilter
from trajmetrics.metrics.base import TrajectoryMetric

# Each package's Trainer recognises only its own Callback class.
_PACKAGES = [
    name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
]
if not _PACKAGES:
    raise ModuleNotFoundError('LogMetrics needs Lightning. In a clone of trajmetrics: pip install ".[lightning]"')

States = dict[int, dict[str, Any]]  # by the metric's id


class Found(NamedTuple):
    """One of our metrics, with its attribute path and what collections put around its keys."""

    path: str
    prefix: str
    postfix: str
    metric: TrajectoryMetric


class LogMetrics(*(importlib.import_module(name).Callback for name in _PACKAGES)):  # type: ignore[misc]
    """Resets the module's trajmetrics metrics, and logs them after each epoch as ``val/<key>``, ``test/<key>`` or
    ``train/<key>``. Stages and dataloaders are kept apart, even if they update the same metric.

    Args:
        keep_repeats: Score the samples that the distributed sampler repeats, instead of leaving them out.
        prog_bar: Names to show in the progress bar too, such as ``"val/min_ade"``.
    """

    def __init__(self, keep_repeats: bool = False, *, prog_bar: str | Sequence[str] = ()) -> None:
        self.keep_repeats, self.prog_bar = keep_repeats, {prog_bar} if isinstance(prog_bar, str) else set(prog_bar)
        self._forget()

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._forget()

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_epoch(trainer, pl_module, "train", pl_module.training_step)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_epoch(trainer, pl_module, "val", pl_module.validation_step)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_epoch(trainer, pl_module, "test", pl_module.test_step)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._start_batch(("train", 0), batch_idx)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._start_batch((self._slot[0], dataloader_idx), batch_idx)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, pl_module, "train")

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, pl_module, self._slot[0])

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        # Not at the epoch's end: the module's own hook comes after ours, and may read its metrics.
        self._switch(("train", 0))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._restore({})

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end_batch()

    on_train_start = on_train_epoch_start  # a run that resumes within an epoch skips the latter
    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def _forget(self) -> None:
        self._found: list[Found] = []
        self._metrics: dict[int, TrajectoryMetric] = {}
        self._slot = ("train", 0)  # the stage and dataloader whose state the metrics hold now
        self._parked: dict[tuple[str, int], States] = {}
        self._filters: dict[tuple[str, int], RepeatFilter] = {}
        self._before_batch: States | None = None

    def _start_epoch(self, trainer: Any, module: torch.nn.Module, stage: str, step: Callable) -> None:
        self._switch((stage, 0))
        self._found = list({(id(f.metric), f.prefix, f.postfix): f for f in _find_metrics(module)}.values())
        self._metrics = {id(found.metric): found.metric for found in self._found}
        self._restore({})
        self._parked = {slot: states for slot, states in self._parked.items() if slot[0] != stage}
        groups, fetches = _loader_groups(trainer), "dataloader_iter" in inspect.signature(step).parameters
        if fetches and len(groups) > 1:
            raise ValueError("LogMetrics cannot keep dataloaders apart in a step that takes dataloader_iter.")
        self._filters.update({(stage, index): RepeatFilter(loaders, fetches) for index, loaders in enumerate(groups)})

    def _start_batch(self, slot: tuple[str, int], batch_index: int) -> None:
        self._switch(slot)
        repeats = self._filters[slot]
        if not self.keep_repeats and repeats.start_batch(batch_index):
            self._before_batch = self._states() if repeats.all_repeats else None
            for metric in self._metrics.values():
                metric.input_filter = repeats

    def _end_batch(self) -> None:
        """Called when the next thing starts, because the module's own batch-end hook comes after a callback's."""
        for metric in self._metrics.values():
            metric.input_filter = None
        if self._before_batch is not None:
            self._restore(self._before_batch)
            self._before_batch = None

    def _log(self, trainer: Any, module: Any, stage: str) -> None:
        groups = len(_loader_groups(trainer))
        for_mlflow = any(cls.__name__ == "MLFlowLogger" for logger in trainer.loggers for cls in type(logger).__mro__)
        owners = {
            result.meta.name: "self.log"
            for result in trainer._results.values()
            if not result.meta.fx.endswith("epoch_end")
        }
        for index in range(groups):
            self._switch((stage, index))
            suffix = f"/dataloader_idx_{index}" if groups > 1 else ""
            for owner, prefix, postfix, metric in self._found:
                for key, value in metric.compute().items():
                    key = f"{prefix}{key}{postfix}{suffix}".removeprefix(f"{stage}/")
                    # MLflow rejects "=", and its file store cannot hold both `a` and `a/b`.
                    logged = re.sub(r"[^a-zA-Z0-9_. -]", "_", key) if for_mlflow else key
                    for name in dict.fromkeys((key, logged)):
                        _claim(owners, f"{stage}/{name}", owner)
                        _log_value(module, f"{stage}/{name}", value, name == logged, f"{stage}/{name}" in self.prog_bar)

    def _switch(self, slot: tuple[str, int]) -> None:
        self._end_batch()
        if slot != self._slot:
            self._parked[self._slot] = self._states()
            self._restore(self._parked.pop(slot, {}))
            self._slot = slot

    def _states(self) -> States:
        return {key: {name: copy(state) for name, state in m.metric_state.items()} for key, m in self._metrics.items()}

    def _restore(self, states: States) -> None:
        """Reset every metric, and give it its entry of ``states`` if there is one."""
        for metric in self._metrics.values():
            metric.reset()
        for key in states.keys() & self._metrics.keys():
            self._metrics[key].merge_state(states[key])


def _find_metrics(module: torch.nn.Module, path: str = "self", prefix: str = "", postfix: str = "") -> Iterator[Found]:
    for name, child in module.named_children():
        if isinstance(child, TrajectoryMetric):
            # A collection that is nested in another leaves its prefix and postfix on its members.
            before, after = getattr(child, "prefix", None) or "", getattr(child, "postfix", None) or ""
            yield Found(f"{path}.{name}", prefix + before, after + postfix, child)
        elif isinstance(child, MetricCollection):
            yield from _find_metrics(child, f"{path}.{name}", child.prefix or "", child.postfix or "")
        elif not isinstance(child, Metric):  # a wrapper, such as Running, manages what it wraps
            yield from _find_metrics(child, f"{path}.{name}")


def _loader_groups(trainer: Any) -> list[list[Any]]:
    """For each ``dataloader_idx`` of the running loop, the loaders that fill its batches."""
    combined = trainer._active_loop._combined_loader
    return [[loader] for loader in combined.flattened] if combined._mode == "sequential" else [combined.flattened]


def _claim(owners: dict[str, str], name: str, owner: str) -> None:
    if name in owners:
        raise ValueError(
            f"{owners[name]} and {owner} would both be logged as {name!r}. "
            'To tell them apart, hold one as MetricCollection([metric], prefix="name_").'
        )
    owners[name] = owner


def _log_value(module: Any, name: str, value: torch.Tensor, to_loggers: bool, prog_bar: bool) -> None:
    module.log(
        name,
        value if value.is_floating_point() else value.to(torch.float32 if value.is_mps else torch.float64),
        logger=None if to_loggers else False,
        prog_bar=prog_bar,
        add_dataloader_idx=False,
        batch_size=1,
        # All ranks hold the same value already. Together, these two skip both the sync and Lightning's advice to sync.
        sync_dist=True,
        rank_zero_only=True,
    )
