"""Finding our metrics in a module: among its submodules, and in the plain containers and objects that it holds."""

from __future__ import annotations

import inspect
import weakref
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric, MetricCollection, MetricTracker

from trajmetrics.metrics.base import TrajectoryMetric

# Beyond these limits lies data, which is too slow to search. Submodules are searched without limit.
_MAX_ENTRIES = 1000
_MAX_DEPTH = 4
_LEAVES: tuple[type, ...] = (Tensor, str, int, float, type(None), *weakref.ProxyTypes)
_NOT_SEARCHED = {*vars(nn.Module()), "_trainer", "trainer", "_fabric", "_hparams", "_hparams_initial"}


class Found(NamedTuple):
    """One of our metrics, with its attribute path and what collections put around its keys."""

    path: str
    prefix: str
    postfix: str
    metric: TrajectoryMetric
    wrapped: bool  # in a wrapper, such as Running, which manages it


def find_metrics(holder: Any) -> list[Found]:
    """Each metric once for each set of names that it has, in an order that is the same on all ranks."""
    found: dict[tuple, Found] = {}
    searched: dict[tuple[int, bool], int] = {}  # at which depth

    def search(value: Any, path: str, depth: int, wrapped: bool, prefix: str = "", postfix: str = "") -> None:
        if isinstance(value, TrajectoryMetric):
            # A collection that is nested in another leaves its prefix and postfix on its members.
            prefix += getattr(value, "prefix", None) or ""
            postfix = (getattr(value, "postfix", None) or "") + postfix
            found.setdefault((id(value), prefix, postfix, wrapped), Found(path, prefix, postfix, value, wrapped))
        elif depth < searched.get((id(value), wrapped), _MAX_DEPTH + 1):
            searched[id(value), wrapped] = depth
            wrapped = wrapped or isinstance(value, (Metric, MetricTracker))
            affixes = (value.prefix or "", value.postfix or "") if isinstance(value, MetricCollection) else ()
            for step, part in _parts(value):
                search(part, path + step, 0 if isinstance(part, nn.Module) else depth + 1, wrapped, *affixes)

    search(holder, "self", 0, False)
    return list(found.values())


def _parts(value: Any) -> list[tuple[str, Any]]:
    """What `value` holds, each with the step that leads to it in a path."""
    parts: list[tuple[str, Any]] = []
    if isinstance(value, (dict, list, tuple)):
        if len(value) <= _MAX_ENTRIES:
            entries = list(value.items() if isinstance(value, dict) else enumerate(value))
            parts = [(f"[{key!r}]" if isinstance(key, (str, int)) else "[...]", part) for key, part in entries]
    elif not (isinstance(value, (type, Dataset, DataLoader)) or inspect.ismodule(value) or inspect.isroutine(value)):
        children = value.named_children() if isinstance(value, nn.Module) else ()
        attributes = [*children, *getattr(value, "__dict__", {}).items()]
        parts = [(f".{name}", part) for name, part in attributes if name not in _NOT_SEARCHED]
    return [(step, part) for step, part in parts if not issubclass(type(part), _LEAVES)]
