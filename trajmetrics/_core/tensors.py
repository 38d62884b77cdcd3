"""Small tensor helpers that never wait for the device."""

from array import array
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import torch
from torch import Tensor

if TYPE_CHECKING:
    import numpy

Array: TypeAlias = "Tensor | numpy.ndarray"
Result = TypeVar("Result")


def cached(function: Callable[..., Result]) -> Callable[..., Result]:
    """``lru_cache``, bypassed under ``torch.compile``, which folds the result into its graph instead."""
    memo = lru_cache(maxsize=1024)(function)

    @wraps(function)
    def lookup(*args: Any) -> Result:
        return function(*args) if torch.compiler.is_compiling() else memo(*args)

    return lookup


def as_tensor(value: Any, name: str, device: torch.device | None = None, coordinates: bool = False) -> Tensor:
    """A tensor as it is; an array or a list as a tensor on ``device``. A list of ``coordinates`` becomes float64."""
    if isinstance(value, Tensor):
        return value
    if type(value).__name__ == "MaskedArray" and value.mask.any():
        raise ValueError(f"{name} is a masked array, whose mask would be lost: pass its .data, and valid_mask.")
    if hasattr(value, "strides") and (not value.flags.writeable or min(value.strides, default=0) < 0):
        value = value.copy()  # torch shares neither read-only nor reversed arrays
    dtype = torch.float64 if coordinates and isinstance(value, list | tuple) else None
    try:
        return torch.as_tensor(value, dtype=dtype, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or a numeric array, got {type(value).__name__}: {error}") from None


def widen(values: Tensor) -> Tensor:
    """Float32 or float64: 16-bit floats and integers become float32."""
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def widest_float(like: Tensor) -> torch.dtype:
    """Float64, except on Apple GPUs, which lack it."""
    return torch.float32 if like.is_mps else torch.float64


def integers(values: tuple[int, ...], like: Tensor) -> Tensor:
    """``values`` as an int64 tensor on the device of ``like``, uploaded once. Do not modify it."""
    if torch.compiler.is_compiling() or type(like) is not Tensor:  # traced tensors must stay out of the cache
        return torch.tensor(values, device=like.device)
    return _upload(values, like.device)


def step_indices(like: Tensor) -> Tensor:
    """0, 1, ... along the last axis of ``like``; kept like :func:`integers`."""
    if torch.compiler.is_compiling() or type(like) is not Tensor:
        return torch.arange(like.shape[-1], device=like.device)
    return _upload(range(like.shape[-1]), like.device)


@lru_cache(maxsize=1024)
def _upload(values: tuple[int, ...] | range, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # autograd may save this tensor later
        return torch.frombuffer(array("q", values), dtype=torch.int64).to(device, non_blocking=True)


def needs_grad(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def nan_or_zero(values: Tensor) -> Tensor:
    """NaN where ``values`` is NaN, else 0. Adding it carries a NaN through a choice or a comparison."""
    return values.detach().clamp(0, 0)


def root(squares: Tensor, many_zeros: bool = False) -> Tensor:
    """The square root of a temporary, with gradient 0 at 0. The CPU's ``sqrt`` is seven times slower on zeros."""
    tiny = torch.finfo(squares.dtype).tiny
    if squares.requires_grad:
        return torch.threshold(squares, tiny, tiny).sqrt() - tiny**0.5
    if many_zeros and squares.is_cpu:
        return torch.threshold_(squares.clamp_min_(tiny).sqrt_(), tiny**0.5, 0)
    return squares.sqrt_()
