"""Running a Trainer's validation and test loops by a schedule, and discarding the updates of the repeats.

No hook of Lightning's comes between making a loader and starting it, or encloses all that happens to a batch. So on
several ranks, four methods of these loops are wrapped for as long as the Trainer runs.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from trajmetrics.lightning.finding import find_metrics
from trajmetrics.lightning.schedule import WAYS_OUT, Schedule, cannot_find_repeats, make_schedule, pads
from trajmetrics.metrics.base import TrajectoryMetric
from trajmetrics.metrics.state import ALIVE


class RepeatHooks:
    """The hooks that a callback needs to leave out the repeats. Several callbacks of a Trainer may have them."""

    keep_repeats = False
    _scheduled: ScheduledLoop | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        keep = any(isinstance(callback, RepeatHooks) and callback.keep_repeats for callback in trainer.callbacks)
        if trainer.world_size > 1 and not keep and stage != "predict":
            loops = {"fit": trainer.fit_loop.epoch_loop.val_loop, "validate": trainer.validate_loop}
            loop = loops.get(stage, trainer.test_loop)
            if not hasattr(loop, "trajmetrics"):
                self._scheduled = ScheduledLoop(loop)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if self._scheduled is not None:
            self._scheduled.check()  # a refusal should not wait for an epoch of training

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._release()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._release()

    def _release(self) -> None:
        if self._scheduled is not None:
            self._scheduled.wrappers.close()
            self._scheduled = None


class ScheduledLoop:
    """Wraps one evaluation loop until `wrappers` is closed."""

    def __init__(self, loop: Any) -> None:
        self.loop, self.trainer = loop, loop.trainer
        self.schedules: dict[int, Schedule] | None = None  # by dataloader_idx; None while no metric is held
        self.copies: dict[int, tuple[Any, Any]] = {}  # a loader and its copy, kept for its persistent workers
        self.this_run, self.wrappers = ExitStack(), ExitStack()
        self.wrappers.enter_context(replaced(loop, "trajmetrics", self))
        self.wrappers.callback(self.this_run.close)
        self.wrappers.callback(self.copies.clear)
        wrappers: dict[str, Any] = {
            "reset": self._reset,
            "on_run_start": self._start,
            "_evaluation_step": self._step,
            "on_run_end": self._end,
        }
        for name, wrapper in wrappers.items():
            self.wrappers.enter_context(replaced(loop, name, functools.partial(wrapper, getattr(loop, name))))

    def check(self) -> None:
        """Refuse now what the first run would refuse."""
        self.this_run.close()  # resuming resets the loop without running it
        if self.loop._combined_loader is not None:
            self._make_schedules()

    def _reset(self, reset: Any) -> None:
        self.this_run.close()
        self.schedules = self._make_schedules()
        if self.schedules:
            combined = self.loop._combined_loader
            loaders, limits = list(combined.flattened), self.loop._max_batches
            self.this_run.callback(limits.__setitem__, slice(None), list(limits))
            self.this_run.callback(setattr, combined, "flattened", combined.flattened)
            for index, schedule in self.schedules.items():
                loaders[index], limits[index] = self._copy(index, loaders[index]), len(schedule.batches)
                loaders[index]._index_sampler.follow(schedule.batches)
            combined.flattened = loaders
        reset()

    def _start(self, start: Any) -> None:
        start()
        if self.schedules is None and self._holds_metrics():  # they were made in a hook just now
            self.loop.reset()

    def _step(self, step: Any, batch: Any, batch_idx: int, dataloader_idx: int, *args: Any) -> None:
        schedule = (self.schedules or {}).get(dataloader_idx)
        with ExitStack() as stack:
            if self.schedules is None and ALIVE:
                stack.enter_context(self._refusing_strays())
            if schedule is not None and schedule.any_repeats:
                loader = self.copies[dataloader_idx][1]
                if not loader._index_sampler.started:
                    raise cannot_find_repeats(f"{type(loader).__name__} does not take its batches from its sampler")
                if batch_idx in schedule.repeats:
                    stack.enter_context(self._discarding())
            step(batch, batch_idx, dataloader_idx, *args)

    @contextmanager
    def _discarding(self) -> Iterator[None]:
        known = dict(ALIVE)
        with ExitStack() as stack:
            for metric in known.values():
                stack.enter_context(replaced(metric, "discarding", True))
            yield
        for metric in list(ALIVE.values()):
            if id(metric) not in known:  # made within this batch, so it holds only repeats
                metric.reset()

    @contextmanager
    def _refusing_strays(self) -> Iterator[None]:
        """A run that holds no metric keeps its repeats, so its steps must not update one that lives elsewhere."""
        counts = [(metric, metric.update_count) for metric in list(ALIVE.values()) if metric.sync_on_compute]
        yield
        updated = any(metric.update_count > count for metric, count in counts)
        if updated and any(map(pads, self.loop._combined_loader.flattened)) and not self._holds_metrics():
            raise cannot_find_repeats(
                "the step updates a metric that the module does not hold, such as a global one. "
                "Make it an attribute of the module"
            )

    def _end(self, end: Any) -> Any:
        with self.this_run:
            if self.schedules is None and not self.trainer.sanity_checking and _any_repeats(self._make_schedules()):
                raise cannot_find_repeats("the module's first metric was made within a batch. Make it in __init__")
            if _any_repeats(self.schedules):
                for metric in list(ALIVE.values()):
                    self.this_run.enter_context(replaced(metric, "update", _refuse_late_update))
            return end()

    def _make_schedules(self) -> dict[int, Schedule] | None:
        if not self._holds_metrics():
            return None
        combined, epoch = self.loop._combined_loader, self.trainer.fit_loop.epoch_progress.current.processed
        made = [make_schedule(*pair, epoch) for pair in zip(combined.flattened, self.loop._max_batches)]
        schedules = {index: schedule for index, schedule in enumerate(made) if schedule is not None}
        if _any_repeats(schedules):
            module = self.trainer.lightning_module
            if takes_iterator(module.test_step if self.trainer.testing else module.validation_step):
                raise cannot_find_repeats("the sampler repeats samples, and the step takes dataloader_iter")
            if combined._mode != "sequential" and len(made) > 1:
                raise cannot_find_repeats("the sampler repeats samples, and a batch combines several loaders")
        return schedules

    def _copy(self, index: int, loader: Any) -> Any:
        """A loader like this one whose batches can be set. The user's own is left as it is: it may train, too."""
        if index not in self.copies or self.copies[index][0] is not loader:
            twin = copy.copy(loader)
            source = "sampler" if loader.batch_sampler is None else "batch_sampler"
            vars(twin).update({source: _Batches(getattr(loader, source)), "_iterator": None, "in_order": True})
            self.copies[index] = loader, twin
        return self.copies[index][1]

    def _holds_metrics(self) -> bool:
        # All ranks must agree, and a metric that is neither a submodule nor synced may exist on rank 0 alone.
        module = self.trainer.lightning_module
        if any(isinstance(part, TrajectoryMetric) for part in module.modules()):
            return True
        holders = [module, self.trainer.datamodule, *self.trainer.callbacks]
        return any(found.metric.sync_on_compute for holder in holders for found in find_metrics(holder))


class _Batches:
    """A batch sampler that gives the batches it was last given."""

    def __init__(self, original: Any) -> None:
        vars(self).update(getattr(original, "__dict__", {}))  # a step may read its batch_size

    def follow(self, batches: list[Any]) -> None:
        self.batches, self.started = batches, False

    def __iter__(self) -> Iterator[Any]:
        self.started = True
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def _any_repeats(schedules: dict[int, Schedule] | None) -> bool:
    return any(schedule.any_repeats for schedule in (schedules or {}).values())


def takes_iterator(step: Any) -> bool:
    return "dataloader_iter" in inspect.signature(step).parameters


@contextmanager
def replaced(holder: Any, name: str, value: Any) -> Iterator[None]:
    """Give an object another attribute for a while."""
    attributes = vars(holder)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


def _refuse_late_update(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError(
        "This metric is updated after the last batch, where the samples that the sampler repeated to even out the "
        f"ranks can no longer be told from the others. Update it in the step, or else: {WAYS_OUT}"
    )
