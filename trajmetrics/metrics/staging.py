"""Small batches cost what their fixed overhead costs, so they wait in a buffer and are scored together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.tensors import upload

BUFFER_BYTES = 2**22
FEWEST_BATCHES = 3  # of fewer, the copy costs more than it saves


class Stage:
    """Takes batches that differ from one which was scored only in their number of rows, and so need no check."""

    def __init__(self) -> None:
        self.layout: list[Any] | None = None
        self.views: dict[int | str, tuple[Any, ...]] = {}
        self.buffers: dict[int | str, Tensor] = {}
        self.capacity = 0
        self.ends: list[int] = []  # the row after each waiting batch

    def expect(self, inputs: dict[int | str, Any], needed_parts: Callable[[Any], dict[Any, Any]]) -> None:
        """From now on, take batches like ``inputs``. ``needed_parts`` may index a part of each."""
        layout, rows = describe(inputs)
        if layout != self.layout and rows:
            views = needed_parts(inputs)
            needed = {name: t[views.get(name, ...)] for name, t in inputs.items() if t is not None}
            self.capacity = BUFFER_BYTES * rows // max(1, sum(t.numel() * t.element_size() for t in needed.values()))
            self.layout, self.views, self.buffers = layout, views, {}

    def fits(self, inputs: dict[int | str, Any]) -> int:
        """The number of rows if the batch can wait; otherwise 0."""
        layout, rows = describe(inputs)
        return rows if layout == self.layout and rows * FEWEST_BATCHES <= self.capacity else 0

    def add(self, inputs: dict[int | str, Any], rows: int) -> bool:
        """Copy a batch that fits, if there is room."""
        start = self.ends[-1] if self.ends else 0
        stop = start + rows
        if stop > self.capacity or len(self.ends) >= 2**12:
            return False
        for name, value in inputs.items():
            if value is not None:
                value = value[self.views[name]] if name in self.views else value
                if name not in self.buffers:
                    with torch.inference_mode(False):  # or it could not be written to outside
                        self.buffers[name] = value.new_empty(self.capacity, *value.shape[1:])
                self.buffers[name][start:stop] = value
        self.ends.append(stop)
        return True

    @contextmanager
    def emptied(self) -> Iterator[dict[Any, Any]]:
        """The waiting batches as one. If their scoring fails, as on Ctrl-C, they go on waiting."""
        assert self.layout is not None
        ends, buffers = self.ends, self.buffers
        inputs: dict[Any, Any] = {
            name: buffers[name][: ends[-1]] if name in buffers else None for name, *_ in self.layout
        }
        if inputs.get("scene_index") is not None:
            inputs["scene_index"] = _kept_apart(inputs["scene_index"], ends)
        self.ends = []
        try:
            yield inputs
        except BaseException:
            self.ends = ends
            raise


def describe(inputs: dict[int | str, Any]) -> tuple[list[Any] | None, int]:
    """All that a check can see of a batch but its number of rows, and that number; or None, if it has no rows."""
    layout: list[Any] = []
    rows = None
    for name, value in inputs.items():
        if value is None:
            layout.append((name,))
            continue
        shape = value.shape if isinstance(value, Tensor) else ()
        if not shape or (rows is not None and shape[0] != rows):
            return None, 0
        rows = shape[0]
        layout.append((name, shape[1:], value.dtype, value.device, 0 in (s := value.stride()) and s))
    return layout, rows or 0


def _kept_apart(scene_index: Tensor, ends: list[int]) -> Tensor:
    """Each batch numbers its scenes by itself. A negative index stays, to be reported."""
    index = scene_index.long()
    rows = torch.arange(len(index), device=index.device)
    batch = torch.searchsorted(upload(ends, index), rows, right=True)
    return torch.searchsorted(index.sort().values, index).add(batch, alpha=len(index)).where(index >= 0, index)
