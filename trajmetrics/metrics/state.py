"""The life of a metric's state in torchmetrics. Every use of a private torchmetrics name is in this file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torchmetrics import Metric

from trajmetrics._core.tensors import is_compiling
from trajmetrics.metrics import ranks
from trajmetrics.metrics.identity import STATE_PREFIX
from trajmetrics.metrics.staging import Stage

#: Every metric of this process by its id, so that the sampler's repeats can be kept from it wherever it is held.
ALIVE: WeakValueDictionary[int, ExactState] = WeakValueDictionary()


class ExactState(Metric):
    """An int64 table, and the batches that wait to be added to it.

    States whose name begins with ``STATE_PREFIX`` are no plain attributes, so that reading one can score those first.
    """

    is_differentiable: bool | None = False
    full_state_update: bool | None = False
    #: While this is true, batches are checked and ``forward`` returns their values, but the state does not change.
    discarding = False

    def __init__(self, state_name: str, former_name: str, table: Tensor, **torchmetrics_kwargs: Any) -> None:
        vars(self).update(_states={}, _stage=Stage())
        super().__init__(**torchmetrics_kwargs)
        if self.dist_sync_on_step:
            raise ValueError("dist_sync_on_step is not supported: forward runs no collective. Call compute instead.")
        self._dtype = torch.float32  # an idle rank's list state is sent in this dtype
        self._device = table.device  # before torch 2.3, torchmetrics does not see the default device
        self.state_name, self._former_name = state_name, former_name
        self._ranks_are_equal = False  # at the last sync
        self.add_state(state_name, table, dist_reduce_fx="sum")
        ALIVE[id(self)] = self

    def _score_staged(self) -> None:
        raise NotImplementedError

    def _picked(self, values: Any) -> Any:
        raise NotImplementedError

    def batch_values(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    @property
    def table(self) -> Tensor:
        """The sums so far."""
        if self._stage.ends:
            self._score_staged()
        return self._states[self.state_name]

    @property
    def _has_other_states(self) -> bool:
        return len(self._defaults) > len(self._states)

    @property
    def _holds_equal_ranks(self) -> bool:
        """Whether the state is now the sum of several ranks that all had the same table."""
        return self._is_synced and self._ranks_are_equal

    def _refuse_if_synced(self) -> None:
        if self._is_synced:
            raise RuntimeError("The metric is synced, so this batch would be lost: call unsync() first.")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """`update`, and return this batch's own values on this rank. A key without a scored sample is NaN."""
        if is_compiling():
            return torch._dynamo.disable(ExactState.forward)(self, *args, **kwargs)
        if self.discarding:
            with self._undone():
                values = self.batch_values(*args, **kwargs)
        else:
            values = self.batch_values(*args, **kwargs)
        vars(self)["_forward_cache"] = values = self._picked(values)  # Lightning logs this on each step
        return values

    def compute_all(self) -> dict[str, Tensor]:
        """`compute`, but always the whole dict, even if `scalar` was given."""
        self._score_staged()
        was_synced = self._is_synced
        self.sync(should_sync=self.sync_on_compute and not was_synced)
        try:
            return self._compute_here()
        finally:
            self.unsync(should_unsync=self._is_synced and not was_synced)

    def reset(self) -> None:
        """Forget all samples."""
        self._stage.ends, self._stage.buffers = [], {}
        super().reset()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the samples of another metric of the same class and options, from any device."""
        if isinstance(incoming_state, ExactState):
            if incoming_state.state_name != self.state_name:
                raise ValueError(f"Cannot merge the state of {incoming_state!r} into {self!r}: their options differ.")
            incoming_state = incoming_state.metric_state
        if isinstance(incoming_state, dict):
            incoming_state = {name: self._own(name, state) for name, state in incoming_state.items()}
        super().merge_state(incoming_state)

    def sync(self, dist_sync_fn: Callable | None = None, *args: Any, **kwargs: Any) -> None:
        super().sync(dist_sync_fn or self.dist_sync_fn or self._exchange, *args, **kwargs)

    def _sync_dist(self, *args: Any, **kwargs: Any) -> None:
        for name, state in self._states.items():
            if isinstance(state, list) and not state:  # before torch 2.1, torchmetrics lets an idle rank skip its turn
                self._states[name] = [torch.zeros(0, dtype=torch.float32, device=self.device)]
        super()._sync_dist(*args, **kwargs)

    def _exchange(self, state: Tensor, group: Any = None) -> list[Tensor]:
        if state is not self.table:
            return ranks.gather(state, group)
        claims = [self.state_name, str(state[:5].tolist())]  # the sums, and with error bars the inputs' checksum
        total, (same_metric, same_table), count = ranks.sum_over_ranks(state, claims, group)
        if not same_metric:
            raise ValueError(
                f"This rank computes {self!r} while another computes a different metric, or has other options. "
                "Compute the same metrics in the same order on every rank."
            )
        vars(self)["_ranks_are_equal"] = count > 1 and same_table
        return [total]

    def _wrap_update(self, update: Callable) -> Callable:
        attributes = vars(self)

        @functools.wraps(update)
        def counted(*args: Any, **kwargs: Any) -> None:
            if is_compiling():  # in the caller's graph, the counter would recompile it on every batch
                return torch._dynamo.disable(counted)(*args, **kwargs)
            if self.discarding:
                with self._undone():
                    return counted(*args, **kwargs)
            with torch.set_grad_enabled(False):
                update(*args, **kwargs)
            attributes["_update_count"] += 1

        return counted

    def _wrap_compute(self, compute: Callable) -> Callable:
        # Unlike the stock wrapper: no cache (one rank would skip the collective), and no warning on an idle rank.
        vars(self)["_compute_here"] = compute
        return functools.wraps(compute)(lambda: self._picked(self.compute_all()))

    @contextmanager
    def _undone(self) -> Iterator[None]:
        states = {name: s.clone() if isinstance(s, Tensor) else list(s) for name, s in self.metric_state.items()}
        counters = {"_update_count": self._update_count, "discarding": True}
        self.discarding = False
        try:
            yield
        finally:
            self._stage.ends = []
            for name, value in {**states, **counters}.items():
                setattr(self, name, value)

    def _apply(self, fn: Callable, *args: Any, **kwargs: Any) -> ExactState:
        """Follow a parent to its device, but never to its dtype."""
        torch.nn.Module._apply(self, fn)
        now = self._states[self.state_name].device
        device = fn(torch.zeros(1, device=now)).device
        if not device == now == self._device:
            self._score_staged()
            vars(self).update(_device=device, _stage=Stage())
            for name, default in self._defaults.items():
                self._defaults[name] = self._own(name, default)
                setattr(self, name, self._own(name, getattr(self, name)))
        return self

    def _own(self, name: str, state: Any) -> Any:
        """``state`` on this metric's device. A list state that was saved while synced is one tensor."""
        if isinstance(state, list) or isinstance(self._defaults.get(name), list):
            return [self._own("", part) for part in (state if isinstance(state, list) else [state])]
        if not isinstance(state, Tensor):
            return state
        if state.is_meta:
            return torch.zeros(state.shape, dtype=state.dtype, device=self.device)
        return state.to(self.device)

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        destination = super().state_dict(destination, prefix, keep_vars)
        if self._persistent[self.state_name] and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["saved_by"] = repr(self)
        return destination

    def _load_from_state_dict(self, state_dict: dict, prefix: str, metadata: dict, *others: Any) -> None:
        saved = [key for key in state_dict if key.startswith(prefix + STATE_PREFIX) and "." not in key[len(prefix) :]]
        if prefix + self._former_name in saved and "saved_by" not in metadata:  # 0.1.0 left some arguments out
            state_dict.update({key.replace(self._former_name, self.state_name): state_dict.pop(key) for key in saved})
        elif saved and prefix + self.state_name not in saved and others[0]:
            source = metadata.get("saved_by", "another class, or with other options")
            others[-1].append(
                f"The state {saved[0]} was saved by {source}, "
                f"and cannot be loaded into {self!r}. Build the metric as it was then, or remove that entry."
            )
        for name in self._defaults:
            if prefix + name in state_dict:
                state_dict[prefix + name] = self._own(name, state_dict[prefix + name])
        super()._load_from_state_dict(state_dict, prefix, metadata, *others)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_states", ()):
            return super().__getattr__(name)
        self._score_staged()
        return self._states[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and vars(self).get(name, self) is not value and "_stage" in vars(self):
            self._score_staged()  # waiting batches belong to the old state, and the old options
        if not name.startswith(STATE_PREFIX):
            super().__setattr__(name, value)
        elif name.startswith(self.state_name):
            self._states[name] = list(value) if isinstance(value, list) else value  # twins must not share a list
        else:
            raise ValueError(f"{self!r} cannot take another metric's state: remove it from compute_groups.")

    def __getstate__(self) -> dict[str, Any]:
        self._score_staged()
        state = super().__getstate__()
        del state["_compute_here"]
        state.pop("discarding", None)  # or a copy made during a repeated batch would discard for ever
        return {**state, "_states": dict(self._states), "_stage": Stage()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        ALIVE[id(self)] = self

    def __getnewargs__(self) -> tuple:
        return ()

    def __hash__(self) -> int:
        return id(self)  # the stock hash reads the state, and PyTorch hashes modules whenever it lists them
