"""What the PDM score needs to know about a batch of scenes."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trajmetrics._core.tensors import as_tensor
from trajmetrics.metrics.base import MetricWarning

STEPS = 41  # now and 4 s at 10 Hz
AGENT_STEPS = 50  # the time to collision looks 0.9 s further
STATIC = 3
INTERSECTION, CAR_PARK, LANE, LANE_CONNECTOR = 1, 2, 3, 4

_SHAPES = {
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
}
_COORDINATES = ("agent_pose", "polygon_xy", "centerline", "initial_state", "reference_poses")


@dataclasses.dataclass(eq=False)
class Scene:
    """S padded scenes, all in one frame each. Keep map coordinates in float64: at UTM size float32 resolves 0.25 m.

    Attributes:
        agent_pose: ``[S, A, T, 3]``: box centre and heading at 10 Hz from now on, T of at least 50.
        agent_valid: ``[S, A, T]``, true where the object is present.
        agent_size: ``[S, A, 2]``: length and width.
        agent_speed: ``[S, A]``: the speed when it was first seen.
        agent_type: ``[S, A]``: 0 vehicle, 1 pedestrian, 2 bicycle, 3 static, -1 padding.
        polygon_xy: ``[S, P, V, 2]``: open rings without holes.
        polygon_len: ``[S, P]``: the vertices in use; 0 for padding.
        polygon_layer: ``[S, P]``: 0 road block, 1 intersection, 2 car park, 3 lane, 4 lane connector, -1 padding.
        polygon_on_route: ``[S, P]``, for lanes and connectors.
        centerline: ``[S, M, 2]``: the route's, padded with its last point or NaN.
        initial_state: ``[S, 11]``: the rear axle's x, y, heading; vx, vy, ax, ay in the car's frame; steering
            angle and rate; yaw rate and acceleration.
        reference_poses: ``[S, 41, 3]``: the reference planner's rear-axle path at 10 Hz, before the rollout.
            Unlike a plan, it is in the frame of the scene.
    """

    agent_pose: Tensor
    agent_valid: Tensor
    agent_size: Tensor
    agent_speed: Tensor
    agent_type: Tensor
    polygon_xy: Tensor
    polygon_len: Tensor
    polygon_layer: Tensor
    polygon_on_route: Tensor
    centerline: Tensor
    initial_state: Tensor
    reference_poses: Tensor

    def __post_init__(self) -> None:
        sizes: dict[Any, int] = {}
        for name, axes in _SHAPES.items():
            tensor = _exact_tensor(getattr(self, name), name)
            setattr(self, name, tensor)
            expected = tuple(sizes.get(axis, axis) for axis in axes)
            if tensor.ndim != len(axes) or any(isinstance(e, int) and e != n for e, n in zip(expected, tensor.shape)):
                raise ValueError(
                    f"Scene.{name} must be {list(axes)}, here {list(expected)}; got {tuple(tensor.shape)}."
                )
            sizes.update({axis: n for axis, n in zip(axes, tensor.shape) if isinstance(axis, str)})
            if name in _COORDINATES and tensor.dtype in (torch.float16, torch.bfloat16):
                raise ValueError(
                    f'Scene.{name} is {tensor.dtype}, too coarse to score. Use "bf16-mixed", not "bf16-true".'
                )
        if sizes["T"] < AGENT_STEPS or sizes["M"] < 2:
            raise ValueError(
                f"A Scene needs {AGENT_STEPS} steps of its objects and 2 points of centerline, "
                f"got {sizes['T']} and {sizes['M']}."
            )

    def __len__(self) -> int:
        return len(self.initial_state)

    def __getitem__(self, scenes: Any) -> Scene:
        """The scenes at an index, slice or mask; still with the axis S."""
        rows = [int(scenes)] if isinstance(scenes, int) or getattr(scenes, "ndim", 1) == 0 else scenes
        return Scene(**{name: tensor[rows] for name, tensor in vars(self).items()})

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Scene:
        return Scene(**{name: t.to(device=device, non_blocking=non_blocking) for name, t in vars(self).items()})

    @classmethod
    def from_ragged(cls, scenes: Sequence[Mapping[str, Any]]) -> Scene:
        """Pad scenes of different sizes into one batch, in float64.

        Each is a mapping of the fields without the axis S, as lists, arrays or tensors. Its ``polygon_xy`` is a list
        of rings ``[V, 2]`` of any length, so ``polygon_len`` is not read, nor is any other key.
        """
        names = [name for name in _SHAPES if name != "polygon_len"]
        if not scenes or not all(isinstance(scene, Mapping) for scene in scenes):
            raise ValueError("from_ragged takes a list with a dict for each scene, and at least one.")
        for index, scene in enumerate(scenes):
            if missing := [name for name in names if name not in scene]:
                raise ValueError(f"Scene {index} lacks {', '.join(missing)}.")
        singles = [_single(index, {name: scene[name] for name in names}) for index, scene in enumerate(scenes)]
        vertices = max(single.polygon_xy.shape[2] for single in singles)
        fields = {}
        for name in _SHAPES:
            parts = [getattr(single, name)[0] for single in singles]
            if name == "polygon_xy":
                parts = [torch.nn.functional.pad(part, (0, 0, 0, vertices - part.shape[1])) for part in parts]
            elif name in ("agent_pose", "agent_valid"):
                parts = [part[:, :AGENT_STEPS] for part in parts]
            padding = {"agent_type": -1, "polygon_layer": -1, "centerline": torch.nan}.get(name, 0)
            fields[name] = pad_sequence(parts, batch_first=True, padding_value=padding)
        return cls(**fields)


def objects_present(scene: Scene) -> Tensor:
    """Booleans ``[S, A, 50]``."""
    return scene.agent_valid[:, :, :AGENT_STEPS].bool() & (scene.agent_type >= 0).unsqueeze(-1)


def check_values(scene: Scene) -> None:
    """Refuse what would be scored wrongly. This reads values from the device."""
    present = objects_present(scene)
    seen, start = present.any(-1), scene.reference_poses[:, 0, :2] - scene.initial_state[:, :2]
    limits = {"agent_type": STATIC, "polygon_layer": LANE_CONNECTOR, "polygon_len": scene.polygon_xy.shape[2]}
    codes = {name: getattr(scene, name).long() for name in limits}

    def not_finite(values: Tensor) -> Tensor:
        return ~values.sum(-1).isfinite()

    faults = {
        **{
            f"{n} is out of range, below -1 or above {top}": (codes[n] < -1) | (codes[n] > top)
            for n, top in limits.items()
        },
        "agent_pose is not finite where agent_valid is true": not_finite(scene.agent_pose[:, :, :AGENT_STEPS])
        & present,
        "agent_size is not finite": not_finite(scene.agent_size) & seen,
        "agent_speed is NaN for a road user": scene.agent_speed.isnan() & seen & (scene.agent_type != STATIC),
        "centerline does not begin with two finite points": not_finite(scene.centerline[:, :2]),
        "initial_state is not finite": not_finite(scene.initial_state),
        "reference_poses is not finite": not_finite(scene.reference_poses),
        "reference_poses starts over 100 m from the car: give it in the frame of the scene": start.abs() > 100,
    }
    for (fault, marks), found in zip(faults.items(), torch.stack([m.any() for m in faults.values()]).tolist()):
        if found:
            raise ValueError(f"Scene.{fault} (first in scene {int(marks.nonzero()[0, 0])}).")
    _warn_if_coarse([getattr(scene, name) for name in _COORDINATES], scene.initial_state)


def _warn_if_coarse(coordinates: Sequence[Tensor], initial_state: Tensor) -> None:
    if any(t.dtype == torch.float32 and t.numel() for t in coordinates) and (initial_state[..., :2].abs() > 1e5).any():
        message = "The scene is in float32 at map coordinates over 100 km, where it has lost centimetres or more."
        warnings.warn(f"{message} Build it in float64.", MetricWarning, stacklevel=2)


def _exact_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, (list, tuple)) and value and len(getattr(value[0], "shape", ())):
        return torch.stack([as_tensor(part, name) for part in value])
    return as_tensor(value, name, coordinates=name in (*_COORDINATES, "agent_size", "agent_speed"))


def _single(index: int, scene: Mapping[str, Any]) -> Scene:
    try:
        rings = [_exact_tensor(ring, "polygon_xy") for ring in scene["polygon_xy"]]
        fields = {name: _exact_tensor(value, name) for name, value in scene.items() if name != "polygon_xy"}
        given = [*rings, *(fields[name] for name in _COORDINATES if name in fields)]
        fields["polygon_xy"] = (
            pad_sequence([r.double() for r in rings], batch_first=True) if rings else torch.zeros(0, 1, 2)
        )
        fields["polygon_len"] = torch.tensor([len(ring) for ring in rings])
        if not len(fields["agent_type"]):  # an empty list has no further axes
            fields |= {"agent_pose": torch.zeros(0, AGENT_STEPS, 3), "agent_valid": torch.zeros(0, AGENT_STEPS)}
            fields["agent_size"] = torch.zeros(0, 2)
        checked = Scene(**{name: tensor[None] for name, tensor in fields.items()})
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"Scene {index}: {error}") from None
    _warn_if_coarse(given, checked.initial_state)
    dtypes = dict.fromkeys(("agent_type", "polygon_len", "polygon_layer"), torch.int64)
    dtypes |= dict.fromkeys(("agent_valid", "polygon_on_route"), torch.bool)
    return Scene(**{name: tensor.to(dtypes.get(name, torch.float64)) for name, tensor in vars(checked).items()})
