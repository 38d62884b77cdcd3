"""Checks of single arrays."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.tensors import Array, as_tensor, widen


def check_coordinates(value: Array, name: str) -> Tensor:
    """``[..., T, D]`` of any real dtype."""
    positions = as_tensor(value, name, coordinates=True)
    if positions.ndim < 2:
        raise ValueError(f"{name} needs axes for steps and channels, [..., T, D]; got {tuple(positions.shape)}.")
    if positions.dtype.is_complex or positions.dtype == torch.bool:
        raise ValueError(f"{name} must hold real coordinates, got {positions.dtype}.")
    return positions


def check_positions(value: Array, name: str) -> Tensor:
    """Coordinates as floats. Float32 holds integers only up to 2**24, so wide ones become float64."""
    positions = check_coordinates(value, name)
    if positions.dtype.is_floating_point:
        return positions
    return positions.float() if positions.element_size() < 4 else where_float64_exists(positions).double()


def check_truth(value: Array, name: str, pred: Tensor) -> Tensor:
    """Recorded positions in float32 or float64, on the device of ``pred`` unless it lacks their dtype."""
    truth = check_positions(value, name)
    if truth.dtype not in (torch.float32, torch.float64):
        raise ValueError(
            f"{name} is {truth.dtype}, too coarse for 16-bit ground truth to be scored: at 1 km bfloat16 resolves "
            '4 m, and errors read 0. The usual cause is precision="bf16-true" (or "16-true"), which casts the batch. '
            'Use "bf16-mixed", or keep the ground truth in float32 from the dataset on; casting it back does not help.'
        )
    return truth if pred.is_mps and truth.dtype == torch.float64 else as_tensor(truth, name, pred)


def check_shape(value: Array, name: str, shape: tuple[int, ...], rule: str, like: Tensor) -> Tensor:
    tensor = as_tensor(value, name, like)
    if tensor.shape != shape:
        spare = tensor.ndim > len(shape) and tensor.squeeze().shape == tuple(n for n in shape if n != 1)
        hint = " Squeeze its spare axis of size 1." if spare else ""
        raise ValueError(f"{name} must be {rule}: expected {tuple(shape)}, got {tuple(tensor.shape)}.{hint}")
    return tensor


def check_indices(value: Array, name: str, shape: tuple[int, ...], rule: str, like: Tensor) -> Tensor:
    indices = check_shape(value, name, shape, rule, like)
    if indices.numel() and (indices.dtype.is_floating_point or indices.dtype == torch.bool):
        raise ValueError(f"{name} must hold integers, got {indices.dtype}.")
    return indices.long()


def check_scores(probs: Array | None, logits: Array | None, shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    if probs is not None and logits is not None:
        raise ValueError("Give the mode scores as probs= or as logits=, not both.")
    name, scores = ("probs", probs) if logits is None else ("logits", logits)
    if scores is None:
        return None
    return widen(check_shape(scores, name, shape, "shaped like pred_xyz without T and D", like)).contiguous()


def check_scene_index(scene_index: Array | None, batch_shape: tuple[int, ...], like: Tensor) -> Tensor | None:
    if scene_index is None:
        return None
    return check_indices(scene_index, "scene_index", batch_shape[:1], "[B], one scene for each row", like)
