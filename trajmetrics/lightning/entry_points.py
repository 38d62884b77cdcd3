"""The `callbacks_factory` entry points, through which every Trainer leaves out the sampler's repeats."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from trajmetrics.lightning.repeats import RepeatHooks


@functools.cache
def _callback_class(package: str) -> type:
    class SkipRepeats(RepeatHooks, importlib.import_module(package).Callback):  # type: ignore[misc]
        def __reduce__(self) -> tuple:  # ddp_spawn pickles the Trainer
            return _callback, (package,)

    return SkipRepeats


def _callback(package: str) -> Any:
    return _callback_class(package)()


def for_lightning() -> Any:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> Any:
    return _callback("pytorch_lightning")
