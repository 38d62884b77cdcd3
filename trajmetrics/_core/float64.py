"""Work that needs float64, which Apple's GPUs lack: for their tensors it is done on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from torch import Tensor
from torch.utils._pytree import tree_map

from trajmetrics._core.tensors import to_device_of

Function = TypeVar("Function", bound=Callable[..., Any])


def where_float64_exists(values: Tensor) -> Tensor:
    return values.cpu() if values.is_mps else values


def needs_float64(function: Function) -> Function:
    """If an argument is on an Apple GPU, call ``function`` on the CPU and move its result back."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        on_apple = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor) and value.is_mps]
        if not on_apple:
            return function(*args, **kwargs)
        args, kwargs = tree_map(lambda v: v.cpu() if isinstance(v, Tensor) else v, (args, kwargs))
        result = function(*args, **kwargs)
        return tree_map(lambda v: to_device_of(on_apple[0], v) if isinstance(v, Tensor) else v, result)

    return cast(Function, call)
