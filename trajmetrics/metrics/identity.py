"""What makes two metrics the same, so that they may share, merge or load each other's state."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import hashlib
import inspect
import types
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

STATE_PREFIX = "tally_"
#: Arguments that change no sum, or that the base class records itself.
_NEUTRAL = {
    *("keys", "settings", "subsets", "error_bars", "quantiles", "flat_keys", "scalar", "device", "process_group"),
    *("sync_on_compute", "dist_sync_fn", "dist_sync_on_step", "distributed_available_fn"),
    *("compute_on_cpu", "compute_with_cache"),
}


def state_name(cls: type, keys: Sequence[str], settings: Mapping[str, Any]) -> str:
    """``MetricCollection`` lets metrics share state if the names match and the first batch gives equal values."""
    identity = repr((cls.__name__, tuple(keys), sorted(settings.items())))
    return STATE_PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:16]


def changed_arguments(cls: type, args: tuple, kwargs: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of the constructor that are neither ``known`` nor at their default, as plain values."""
    bases = [base for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    signatures = [inspect.signature(vars(base)["__init__"]) for base in bases]
    defaults = {name: p.default for signature in reversed(signatures) for name, p in signature.parameters.items()}
    bound = list(signatures[0].bind_partial(None, *args, **kwargs).arguments.items())[1:]
    positional = {name: v for name, v in bound if signatures[0].parameters[name].kind != inspect.Parameter.VAR_KEYWORD}
    passed = {**positional, **kwargs}
    given = {name: _plain(v) for name, v in passed.items() if name not in {*_NEUTRAL, *known}}
    changed = {name: value for name, value in given.items() if name not in defaults or value != _plain(defaults[name])}

    # A user's argument may share its name with a known one, such as time_step, and yet not be passed on.
    users = [s.parameters for base, s in zip(bases, signatures) if not base.__module__.startswith("trajmetrics.")]
    for name in sorted(known.keys() & set().union(*users)):
        value = passed.get(name, defaults[name])
        if value is not inspect.Parameter.empty and _plain(known[name]) not in (own := _plain(value), (own,)):
            changed[f"own_{name}"] = own
    return changed


def _plain(value: Any, depth: int = 6) -> Any:
    """A value whose ``repr`` tells its content, and is the same in every process."""
    inner = partial(_plain, depth=depth - 1)
    if value is None or isinstance(value, (bool, str, bytes)):
        return value
    if isinstance(value, (int, float)):
        return int(value) if float(value).is_integer() else float(value)
    if not depth or isinstance(value, (type, torch.device, torch.distributed.ProcessGroup)):
        return value.__qualname__ if isinstance(value, type) else type(value).__qualname__
    if isinstance(value, torch.nn.Parameter) and value.requires_grad:  # each rank may have drawn its own
        return "Parameter", tuple(value.shape)
    if hasattr(value, "tolist"):
        content = "meta" if getattr(value, "is_meta", False) else value.tolist()
        text = repr(content)
        return inner(content) if len(text) < 200 else hashlib.sha256(text.encode()).hexdigest()[:16]
    if isinstance(value, Mapping):
        return dict(sorted(((str(key), inner(item)) for key, item in value.items()), key=repr))
    if isinstance(value, (Sequence, set, frozenset)):
        return tuple(map(inner, value) if isinstance(value, Sequence) else sorted(map(inner, value), key=repr))
    if isinstance(value, torch.nn.Module):  # its weights may be trained, and differ between runs
        return repr(value)
    if isinstance(value, types.FunctionType):  # lambdas share their name
        cells = []
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that is assigned later
                cells.append(cell.cell_contents)
        return inner((value.__qualname__, value.__code__, value.__defaults__, value.__kwdefaults__, cells))
    if isinstance(value, types.MethodType):
        return value.__qualname__, inner(value.__self__)
    # The repr of these would shorten a tensor, name its device, and list a set in any order.
    if dataclasses.is_dataclass(value):
        return type(value).__qualname__, inner(
            {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        )
    if isinstance(value, (types.SimpleNamespace, argparse.Namespace)):
        return inner(vars(value))
    if isinstance(value, types.CodeType):
        return inner((hashlib.sha256(value.co_code).hexdigest()[:8], value.co_consts, value.co_names))
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if " at 0x" in repr(value):
        return getattr(value, "__qualname__", type(value).__qualname__), inner(getattr(value, "__dict__", None))
    return repr(value)
