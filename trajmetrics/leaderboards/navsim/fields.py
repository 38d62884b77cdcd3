"""The fields of a `Scene`: their shapes and codes, and converting and padding them without loss."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.inputs.values import FAR
from trajmetrics._core.tensors import as_tensor

STEPS = 41  # now and 4 s at 10 Hz
AGENT_STEPS = 50  # v1's time to collision looks 0.9 s further
STATIC = 3
INTERSECTION, CAR_PARK, LANE, LANE_CONNECTOR, RED_LIGHT_ONLY = 1, 2, 3, 4, 5

SHAPES = {
    "agent_pose": ("S", "A", "T", 3),
    "agent_valid": ("S", "A", "T"),
    "agent_size": ("S", "A", 2),
    "agent_speed": ("S", "A"),
    "agent_type": ("S", "A"),
    "polygon_xy": ("S", "P", "V", 2),
    "polygon_len": ("S", "P"),
    "polygon_layer": ("S", "P"),
    "polygon_on_route": ("S", "P"),
    "centerline": ("S", "M", 2),
    "initial_state": ("S", 11),
    "reference_poses": ("S", STEPS, 3),
    "history": ("S", 4, 11),
    "human_plan": ("S", "H", 3),
    "red_light": ("S", STEPS, "P"),
    "history_time_us": ("S", 4),
    "reference_progress": ("S",),
}
REQUIRED = tuple(SHAPES)[:11]
_COORDINATES = ("agent_pose", "polygon_xy", "centerline", "initial_state", "reference_poses")
_REALS = (*_COORDINATES, "agent_size", "agent_speed", "history", "human_plan", "reference_progress")
_FLAGS = ("agent_valid", "polygon_on_route", "red_light")


def check_precision(coordinates: Mapping[str, Tensor], initial_state: Tensor, owner: str = "Scene.") -> None:
    """Refuse float32 far from the origin. This must happen before the values are widened, which hides the loss."""
    narrow = [name for name, tensor in coordinates.items() if tensor.dtype == torch.float32 and tensor.numel()]
    narrow = [name for name in narrow if name in _COORDINATES]
    if narrow and (initial_state[..., :2].abs() >= FAR).any():
        raise ValueError(
            f"{owner}{narrow[0]} is float32 at map coordinates of {FAR:,.0f} m or more, where it has lost "
            "centimetres or more. Build the scene in float64 from the start, or subtract the car's position first."
        )


def exact_tensor(value: Any, name: str) -> Tensor:
    """Lists and integers become float64 where the field is real. Arrays keep their precision, even inside lists."""
    if isinstance(value, Tensor) and value.dtype in (torch.float64, torch.float32):
        return value
    if isinstance(value, (list, tuple)) and _holds_arrays(value):
        return torch.stack([exact_tensor(part, name) for part in value])
    if isinstance(value, (int, float)) and name in _REALS:
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    tensor = as_tensor(value, name, coordinates=name in _REALS)
    if name in (*_COORDINATES, "history") and tensor.dtype in (torch.float16, torch.bfloat16):
        raise ValueError(f'Scene.{name} is {tensor.dtype}, too coarse to score. Use "bf16-mixed", not "bf16-true".')
    return where_float64_exists(tensor).double() if name in _REALS and not tensor.is_floating_point() else tensor


def _holds_arrays(value: Any) -> bool:
    return _holds_arrays(value[0]) if isinstance(value, (list, tuple)) and value else hasattr(value, "dtype")


def from_mapping(scene: Mapping[str, Any]) -> dict[str, Tensor]:
    """The fields of one scene, with the axis S and in float64, from a mapping whose rings are ragged or padded."""
    names = [name for name in SHAPES if name != "polygon_xy" and scene.get(name) is not None]
    fields = {name: exact_tensor(scene[name], name) for name in names}
    rings = [exact_tensor(ring, "polygon_xy") for ring in scene["polygon_xy"]]
    if odd := [tuple(ring.shape) for ring in rings if ring.numel() and ring.shape[1:] != (2,)]:
        raise ValueError(f"each ring of polygon_xy must be [V, 2], with only x and y; got {odd[0]}.")
    narrowest = min((ring for ring in rings if len(ring)), key=Tensor.element_size, default=torch.zeros(0))
    check_precision({**fields, "polygon_xy": narrowest}, fields["initial_state"])

    lengths = [len(ring) for ring in rings]
    if "polygon_len" in fields:
        used = fields["polygon_len"].long().tolist()
        if len(used) != len(rings) or any(n > length for n, length in zip(used, lengths)):
            raise ValueError("polygon_len must give the vertices in use for each ring of polygon_xy.")
    elif any(len(ring) > 3 and not ring[-2:].any() and ring.any() for ring in rings):
        raise ValueError("a ring of polygon_xy ends in zeros. If they are padding, give polygon_len too.")
    like = fields["initial_state"]
    fields.setdefault("polygon_len", like.new_tensor(lengths, dtype=torch.int64))
    rings = [where_float64_exists(ring).double().reshape(len(ring), 2) for ring in rings]
    fields["polygon_xy"] = pad_sequence(rings, batch_first=True) if rings else like.new_zeros(0, 1, 2)
    if not len(fields["agent_type"]):  # an empty list has no further axes
        for name, shape in {"agent_pose": (AGENT_STEPS, 3), "agent_valid": (AGENT_STEPS,), "agent_size": (2,)}.items():
            fields[name] = like.new_zeros(0, *shape)
    dtypes = dict.fromkeys(_REALS, torch.float64) | dict.fromkeys(_FLAGS, torch.bool)
    fields = {name: where_float64_exists(t).to(dtypes.get(name, torch.int64))[None] for name, t in fields.items()}
    xy, lengths_used = fields["polygon_xy"], fields["polygon_len"].to(fields["polygon_xy"].device)
    last = torch.arange(xy.shape[2], device=xy.device).minimum((lengths_used - 1).clamp_min(0).unsqueeze(-1))
    return {**fields, "polygon_xy": xy.gather(2, last.unsqueeze(-1).expand_as(xy))}


def joined(name: str, parts: list[Tensor]) -> Tensor:
    """Lines and rings are padded with their last point, which adds nothing even if it is taken for a vertex."""
    shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts))]
    if all(list(part.shape[1:]) == shape for part in parts):
        return torch.cat(parts)
    is_code = name in ("agent_type", "polygon_layer")
    dtype = torch.int64 if is_code else functools.reduce(torch.promote_types, {part.dtype for part in parts})
    batch, start = parts[0].new_full((sum(map(len, parts)), *shape), -1 if is_code else 0, dtype=dtype), 0
    for part in parts:
        region = (slice(start, start + len(part)), *map(slice, part.shape[1:]))
        batch[region] = part
        if name in ("polygon_xy", "centerline") and 0 < part.shape[-2] < shape[-2]:
            batch[(*region[:-2], slice(part.shape[-2], None))] = part[..., -1:, :]
        start += len(part)
    return batch
