"""Resetting and logging the metrics of a LightningModule."""

import importlib
import importlib.util
import re
from collections.abc import Iterator
from typing import Any

import torch
from torchmetrics import Metric, MetricCollection

from trajmetrics._core.tensors import widest_float
from trajmetrics.lightning.repeats import find_repeats
from trajmetrics.metrics.base import TrajectoryMetric

# Each package's Trainer recognises only its own Callback class.
_PACKAGES = [
    name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
]
if not _PACKAGES:
    raise ModuleNotFoundError('LogMetrics needs Lightning. In a clone of trajmetrics: pip install ".[lightning]"')

States = list[dict[str, Any]]


class LogMetrics(*(importlib.import_module(name).Callback for name in _PACKAGES)):  # type: ignore[misc]
    """Resets the module's trajmetrics metrics, and logs them after each epoch as ``val/<key>``, ``test/<key>`` or
    ``train/<key>``. Stages and dataloaders are kept apart, even if they update the same metric.

    Args:
        keep_repeats: Score the samples that the distributed sampler repeats, instead of leaving them out.
    """

    def __init__(self, keep_repeats: bool = False) -> None:
        self.keep_repeats = keep_repeats
        self._found: list[tuple[str, str, str, TrajectoryMetric]] = []
        self._slot = ("train", 0)  # the stage and dataloader whose state the metrics hold now
        self._parked: dict[tuple[str, int], States] = {}
        self._batches: dict[tuple[str, int], int] = {}
        self._before_batch: States | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._found, self._slot, self._parked, self._batches = [], ("train", 0), {}, {}
        self._before_batch = None

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("train", pl_module)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("val", pl_module)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._start("test", pl_module)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._start_batch(trainer, ("train", 0), batch_idx)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._start_batch(trainer, (self._slot[0], dataloader_idx), batch_idx)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        for *_, metric in self._found:
            metric.input_filter = None
        if self._before_batch is not None:
            self._restore(self._before_batch)
            self._before_batch = None

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, pl_module, "train")

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, pl_module, self._slot[0])

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        # Not at the epoch's end: the module's own hook comes after ours, and may read its metrics.
        self._switch(("train", 0))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._restore([])

    on_train_start = on_train_epoch_start  # a run that resumes within an epoch skips the latter
    on_test_batch_start = on_validation_batch_start
    on_validation_batch_end = on_test_batch_end = on_exception = on_train_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def _start(self, stage: str, module: torch.nn.Module) -> None:
        if not self._found:
            self._found = list({id(found[-1]): found for found in _find_metrics(module)}.values())
            self._restore([])
        self._switch((stage, 0))
        self._restore([])
        self._parked = {slot: states for slot, states in self._parked.items() if slot[0] != stage}
        self._batches = {slot: count for slot, count in self._batches.items() if slot[0] != stage}

    def _start_batch(self, trainer: Any, slot: tuple[str, int], batch_index: int) -> None:
        self._switch(slot)
        seen = self._batches.get(slot, 0)
        self._batches[slot] = seen + 1
        if self.keep_repeats or seen != batch_index:  # resumed within the epoch: positions are unknown
            return
        repeats = find_repeats(_loader_groups(trainer)[slot[1]], batch_index)
        if repeats is not None:
            self._before_batch = self._states() if repeats.whole_batch else None
            for *_, metric in self._found:
                metric.input_filter = repeats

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
                        _log_value(module, f"{stage}/{name}", value, to_loggers=name == logged)

    def _switch(self, slot: tuple[str, int]) -> None:
        if slot != self._slot:
            self._parked[self._slot] = self._states()
            self._restore(self._parked.pop(slot, []))
            self._slot = slot

    def _states(self) -> States:
        return [
            {name: list(state) if isinstance(state, list) else state for name, state in metric.metric_state.items()}
            for *_, metric in self._found
        ]

    def _restore(self, states: States) -> None:
        """Reset every metric, and give it its entry of ``states`` if there is one."""
        for *_, metric in self._found:
            metric.reset()
        for (*_, metric), state in zip(self._found, states, strict=False):
            metric.merge_state(state)


def _find_metrics(
    module: torch.nn.Module, path: str = "self", prefix: str = "", postfix: str = ""
) -> Iterator[tuple[str, str, str, TrajectoryMetric]]:
    """Each of our metrics, with its attribute path and the prefix and postfix that collections give its keys."""
    for name, child in module.named_children():
        if isinstance(child, TrajectoryMetric):
            # A collection that is nested in another leaves its prefix and postfix on its members.
            before, after = getattr(child, "prefix", None) or "", getattr(child, "postfix", None) or ""
            yield f"{path}.{name}", prefix + before, after + postfix, child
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


def _log_value(module: Any, name: str, value: torch.Tensor, to_loggers: bool) -> None:
    module.log(
        name,
        value if value.is_floating_point() else value.to(widest_float(value)),
        logger=None if to_loggers else False,
        add_dataloader_idx=False,
        batch_size=1,
        # All ranks hold the same value already. Together, these two skip both the sync and Lightning's advice to sync.
        sync_dist=True,
        rank_zero_only=True,
    )
