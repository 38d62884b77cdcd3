"""Small tensor helpers that never wait for the device."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, lru_cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar, Union

import torch
from torch import Tensor

if TYPE_CHECKING:
    import numpy

Array = Union[Tensor, "numpy.ndarray"]
Result = TypeVar("Result")

# The public name came with torch 2.3, and the private one warns since.
is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling


def cached(function: Callable[..., Result]) -> Callable[..., Result]:
    """``lru_cache``, bypassed under ``torch.compile``, which folds the result into its graph instead."""
    memo = lru_cache(maxsize=1024)(function)

    @wraps(function)
    def lookup(*args: Any) -> Result:
        return function(*args) if is_compiling() else memo(*args)

    return lookup


if TYPE_CHECKING:
    lazy = cached_property
else:

    class lazy(cached_property):
        """Without the lock that it has before Python 3.12, which ``torch.compile`` cannot trace."""

        def __init__(self, function: Callable) -> None:
            super().__init__(function)
            self.lock = nullcontext()


def as_tensor(value: Any, name: str, like: Tensor | None = None, coordinates: bool = False) -> Tensor:
    """A tensor, array or list as a tensor, on the device of ``like``. A list of ``coordinates`` becomes float64."""
    if not isinstance(value, Tensor):
        value = _from_array(value, name, torch.float64 if coordinates and isinstance(value, (list, tuple)) else None)
    return value if like is None or value.device == like.device else to_device_of(like, value)


def _from_array(value: Any, name: str, dtype: torch.dtype | None) -> Tensor:
    if type(value).__name__ == "MaskedArray" and value.mask.any():
        raise ValueError(f"{name} is a masked array, whose mask would be lost: pass its .data, and valid_mask.")
    if hasattr(value, "strides") and (not value.flags.writeable or min(value.strides, default=0) < 0):
        value = value.copy()  # torch shares neither read-only nor reversed arrays
    if not getattr(getattr(value, "dtype", None), "isnative", True):
        value = value.astype(value.dtype.newbyteorder("="))
    if getattr(getattr(value, "dtype", None), "kind", "") == "u" and value.itemsize > 1:
        value = value.astype(f"i{min(8, 2 * value.itemsize)}")  # torch can do next to nothing with these
    try:
        return torch.as_tensor(value, dtype=dtype, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or a numeric array, got {type(value).__name__}: {error}") from None


def to_device_of(like: Tensor, values: Tensor) -> Tensor:
    """Apple's GPUs have no float64, so there it becomes float32."""
    return (values.float() if like.is_mps and values.dtype == torch.float64 else values).to(like.device)


def widen(values: Tensor) -> Tensor:
    """Float32 or float64: 16-bit floats and integers become float32."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def constants(values: tuple[float, ...] | range, like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """``values`` as a tensor on the device of ``like``, uploaded once. Do not modify it."""
    if is_compiling() or type(like) is not Tensor:  # traced tensors must stay out of the cache
        return torch.tensor(values, dtype=dtype, device=like.device)
    return _upload_once(values, dtype, like.device, like.is_mps)


def upload(values: Sequence[int], like: Tensor) -> Tensor:
    """As :func:`constants`, for integers that are needed only once."""
    return _upload(values, torch.int64, like.device, like.is_mps)


def step_indices(like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """0, 1, ... along the last axis of ``like``; kept like :func:`constants`."""
    if is_compiling() or type(like) is not Tensor:
        return torch.arange(like.shape[-1], dtype=dtype, device=like.device)
    return constants(range(like.shape[-1]), like, dtype)


def _upload(values: Sequence[float], dtype: torch.dtype, device: torch.device, wait: bool) -> Tensor:
    # Apple's GPUs must be waited for: they may read the source after it was freed.
    with torch.inference_mode(False):  # autograd may save this tensor later
        return torch.frombuffer(array("d", values), dtype=torch.float64).to(dtype).to(device, non_blocking=not wait)


_upload_once = lru_cache(maxsize=1024)(_upload)


def needs_grad(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def nan_or_zero(values: Tensor) -> Tensor:
    """NaN where ``values`` is NaN, else 0. Adding it carries a NaN through a choice or a comparison."""
    return values.detach().clamp(0, 0)


def root(squares: Tensor) -> Tensor:
    """The square root of a temporary, with gradient 0 at 0."""
    if squares.requires_grad:
        tiny = torch.finfo(squares.dtype).tiny
        return torch.threshold(squares, tiny, tiny).sqrt() - tiny**0.5
    return squares.sqrt_()
