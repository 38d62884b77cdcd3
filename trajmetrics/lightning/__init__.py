"""The Lightning callbacks, for the `lightning` and `pytorch_lightning` packages."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trajmetrics.lightning.callback import KeepRepeats, LogMetrics

__all__ = ["KeepRepeats", "LogMetrics"]


def __getattr__(name: str) -> Any:
    # Every Trainer imports this folder for the entry points. The callbacks would make it import the other package too.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("trajmetrics.lightning.callback"), name)
