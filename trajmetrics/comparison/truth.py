"""Checksums of each row's ground truth, by which two runs are known to hold the same samples."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.pieces import CPU_PIECE
from trajmetrics._core.tensors import as_tensor

# How the names of those arguments of `update` begin that describe the world, not a model's output.
_TRUTH = ("gt_", "ground_truth_", "prediction_ground_truth_", "object_type", "obstacle", "polygon", "rater_")
_UNKNOWN = -1


def truth_checksums(inputs: Mapping[str, Any], rows: int, only_xy: bool = True) -> Tensor:
    """`[rows, 2]`: of the truth rounded to float32, and of it in float64 unless it came in float32."""
    named = {name: value for name, value in inputs.items() if name.startswith(_TRUTH) and value is not None}
    if "scene" in inputs:
        named |= {name: value for name, value in vars(inputs["scene"]).items() if value is not None}
    tensors = {name: as_tensor(named[name], name).cpu() for name in sorted(named)}
    mask = None if inputs.get("valid_mask") is None else as_tensor(inputs["valid_mask"], "valid_mask").cpu()
    is_narrow = any(tensor.dtype == torch.float32 for tensor in tensors.values())
    columns = [[0] * rows, [_UNKNOWN if is_narrow else 0] * rows]
    for name, tensor in tensors.items():
        step = max(1, CPU_PIECE // max(1, tensor.shape[1:].numel()))
        for piece in (
            slice(start, start + step) for start in range(0, rows if tensor.shape[:1] == (rows,) else 0, step)
        ):
            values = tensor[piece]
            if name == "gt_xyz":  # without what no metric reads
                values = values[..., : 2 if only_xy else None]
                values = values if mask is None else values.where(mask[piece].bool().unsqueeze(-1), torch.nan)
            for sums, dtype in zip(columns, (torch.float32,) if is_narrow else (torch.float32, torch.float64)):
                plain = values.detach().to(dtype).nan_to_num(torch.inf).add_(0.0)  # one NaN, and no -0
                sums[piece] = map(zlib.crc32, plain.unsqueeze(1).contiguous().numpy(), sums[piece])
    return torch.tensor(columns, dtype=torch.int64, device="cpu").t()


def comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The finest checksums that both runs have for all rows."""
    column = 0 if (a[:, 1] == _UNKNOWN).any() or (b[:, 1] == _UNKNOWN).any() else 1
    return a[:, column], b[:, column]
