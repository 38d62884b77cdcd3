"""The names under which `LogMetrics` logs a key."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any


def full_name(stage: str, key: str) -> str:
    """The stage and the key, less a prefix that only repeats the stage."""
    return f"{stage}/{re.sub(f'^{stage}[/_]', '', key)}"


def name_for_loggers(name: str, loggers: Iterable[Any]) -> str:
    """The nearest name that all of the loggers accept."""
    kinds = {kind.__name__ for logger in loggers for kind in type(logger).__mro__}
    if "WandbLogger" in kinds:  # it sorts and filters only by such names
        return re.sub(r"[^a-zA-Z0-9_]", "_", name)
    if kinds & {"MLFlowLogger", "NeptuneLogger"}:  # neither can hold both `a` and `a/b`, and MLflow rejects "="
        stage, _, key = name.partition("/")
        return f"{stage}/{re.sub(r'[^a-zA-Z0-9_. -]', '_', key)}"
    return name
