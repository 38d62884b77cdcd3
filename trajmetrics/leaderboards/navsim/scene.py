"""What NAVSIM's scores need to know about a batch of scenes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data._utils.collate import default_collate_fn_map

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.tensors import as_tensor, constants

STEPS = 41  # now and 4 s at 10 Hz
AGENT_STEPS = 50  # v1's time to collision looks 0.9 s further
STATIC = 3
INTERSECTION, CAR_PARK, LANE, LANE_CONNECTOR, RED_LIGHT_ONLY = 1, 2, 3, 4, 5
FLOAT32_REACH = 2**17  # metres; from here on float32 resolves no more than 1.6 cm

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
    "history": ("S", 4, 11),
    "human_plan": ("S", "H", 3),
    "red_light": ("S", STEPS, "P"),
    "history_time_us": ("S", 4),
    "reference_progress": ("S",),
}
_REQUIRED = tuple(_SHAPES)[:11]
_V2 = ("history", "human_plan", "red_light")
_COORDINATES = ("agent_pose", "polygon_xy", "centerline", "initial_state", "reference_poses")
_REALS = (*_COORDINATES, "agent_size", "agent_speed", "history", "human_plan", "reference_progress")
_FLAGS = ("agent_valid", "polygon_on_route", "red_light")


@dataclasses.dataclass(eq=False)
class Scene:
    """S padded scenes, each in the frame of its map. `MetricCaches` reads them from NAVSIM's caches.

    A scene with `history`, `human_plan` and `red_light` is scored by v2's rules, and one without by v1.1's. Keep map
    coordinates in float64: float32 is refused from 131,072 m on, since at UTM size it resolves only 0.25 m.
    `default_collate`, `pin_memory` and `torch.load` accept scenes.

    Attributes:
        agent_pose: `[S, A, T, 3]`: box centre and heading at 10 Hz from now on. T is at least 50, or 41 for v2.
        agent_valid: `[S, A, T]`, true where the object is present.
        agent_size: `[S, A, 2]`: length and width in metres.
        agent_speed: `[S, A]`: the speed when it was first seen, in m/s.
        agent_type: `[S, A]`: 0 vehicle, 1 pedestrian, 2 bicycle, 3 static, -1 padding.
        polygon_xy: `[S, P, V, 2]`: rings, open or closed. A ring reaches a hole by going to it, round it, and back
            along the same edge.
        polygon_len: `[S, P]`: the vertices in use; 0 for padding.
        polygon_layer: `[S, P]`: 0 road block, 1 intersection, 2 car park, 3 lane, 4 lane connector, 5 an area that
            only `red_light` refers to, -1 padding.
        polygon_on_route: `[S, P]`, for lanes and connectors.
        centerline: `[S, M, 2]`: the route's, padded with its last point or NaN.
        initial_state: `[S, 11]`: the rear axle's x, y, heading; vx, vy, ax, ay in the car's frame; steering
            angle and rate; yaw rate and acceleration.
        reference_poses: `[S, 41, 3]`: the reference planner's rear-axle path at 10 Hz, before the rollout.
            Unlike a plan, it is in the frame of the scene.
        history: `[S, 4, 11]`: the car's states at -1.5, -1, -0.5 and 0 s.
        human_plan: `[S, 8, 3]`: what the driver did in the next 4 s, in the car's frame like a plan.
        red_light: `[S, 41, P]`, true where a polygon may not be entered at that step.
        history_time_us: `[S, 4]`, optional: the log's own times of `history`, in whole microseconds.
        reference_progress: `[S]`, read only if there are no `reference_poses`: the reference's progress in metres,
            times its multipliers (`nc * dac`, and in v2 also `ddc * tlc`).

    Example:
        >>> road = [(-20, -4), (90, -4), (90, 4), (-20, 4)]
        >>> scene = Scene.from_ragged([{
        ...     "agent_pose": [], "agent_valid": [], "agent_size": [], "agent_speed": [], "agent_type": [],
        ...     "polygon_xy": [road, road], "polygon_layer": [0, 3], "polygon_on_route": [False, True],
        ...     "centerline": [(-20, 0), (90, 0)], "initial_state": [0, 0, 0, 5] + [0] * 7, "reference_progress": 20,
        ... }])
        >>> len(Scene.stack([scene, scene])), scene.version
        (2, 1)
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
    reference_poses: Tensor | None = None
    history: Tensor | None = None
    human_plan: Tensor | None = None
    red_light: Tensor | None = None
    history_time_us: Tensor | None = None
    reference_progress: Tensor | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        sizes: dict[Any, int] = {}
        for name, axes in _SHAPES.items():
            if fields[name] is None and name not in _REQUIRED:
                del fields[name]  # the class has the None, and vars(scene) only tensors
                continue
            fields[name] = tensor = _exact_tensor(fields[name], name)
            expected = [sizes.setdefault(axis, n) if type(axis) is str else axis for axis, n in zip(axes, tensor.shape)]
            if tensor.ndim != len(axes) or list(tensor.shape) != expected:
                here = f", here {expected}" if tensor.ndim == len(axes) else ""
                raise ValueError(f"Scene.{name} must be {list(axes)}{here}; got {tuple(tensor.shape)}.")
        lacking = [name for name in _V2 if name not in fields]
        if 0 < len(lacking) < len(_V2):
            raise ValueError(f"A Scene for v2 needs all of {', '.join(_V2)}; this one lacks {', '.join(lacking)}.")
        if self.reference_poses is None and self.reference_progress is None:
            raise ValueError("A Scene needs reference_poses, or reference_progress in their place.")
        if sizes["T"] < self.agent_steps or sizes["M"] < 2 or not sizes.get("H", 1):
            raise ValueError(
                f"A Scene needs {self.agent_steps} steps of its objects, 2 points of centerline and no empty "
                f"human_plan; got {sizes['T']} steps and {sizes['M']} points."
            )

    @property
    def version(self) -> int:
        """Whose rules apply: 1 or 2."""
        return 1 if self.history is None else 2

    @property
    def agent_steps(self) -> int:
        """How many steps of the objects those rules read."""
        return AGENT_STEPS if self.history is None else STEPS

    def __len__(self) -> int:
        return len(self.initial_state)

    def __getitem__(self, scenes: Any) -> Scene:
        """The scenes at an index, slice or mask; still with the axis S."""
        rows = [int(scenes)] if isinstance(scenes, int) or getattr(scenes, "ndim", 1) == 0 else scenes
        return Scene(**{name: tensor[rows] for name, tensor in self._tensors().items()})

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Scene:
        """The scenes on a device. Apple's GPUs have no float64, so for them those fields stay where they are."""
        to_apple = torch.device(device).type == "mps"
        moved = {
            name: t if to_apple and t.dtype == torch.float64 else t.to(device=device, non_blocking=non_blocking)
            for name, t in self._tensors().items()
        }
        return Scene(**moved)

    def pin_memory(self) -> Scene:
        """The scenes in pinned memory; a `DataLoader` calls this."""
        return Scene(**{name: tensor.pin_memory() for name, tensor in self._tensors().items()})

    def _tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in _SHAPES if getattr(self, name) is not None}

    @classmethod
    def stack(cls, scenes: Sequence[Scene]) -> Scene:
        """Pad scenes of different sizes and join them along S. Each may itself hold several."""
        scenes = list(scenes)
        if not scenes or not all(isinstance(scene, Scene) for scene in scenes):
            raise ValueError("Scene.stack takes a list of at least one Scene; for dicts there is Scene.from_ragged.")
        parts = [_for_joining(scene, index) for index, scene in enumerate(scenes)]
        for index, part in enumerate(parts):
            if different := sorted(part.keys() ^ parts[0].keys()):
                raise ValueError(f"Scenes 0 and {index} cannot share a batch: only one has {', '.join(different)}.")
        if len({part["human_plan"].shape[1] for part in parts if "human_plan" in part}) > 1:
            raise ValueError("The scenes cannot share a batch: their human_plan differ in length.")
        return cls(**{name: _joined(name, [part[name] for part in parts]) for name in parts[0]})

    @classmethod
    def from_ragged(cls, scenes: Sequence[Mapping[str, Any]]) -> Scene:
        """Build a batch from scenes of different sizes, in float64.

        Each is a mapping of the fields without the axis S, as lists, arrays or tensors; other keys are not read.
        Its `polygon_xy` is a list of rings `[V, 2]` of any length. Padded rings need their `polygon_len`.
        """
        if not scenes or not all(isinstance(scene, Mapping) for scene in scenes):
            raise ValueError("from_ragged takes a list with a dict for each scene, and at least one.")
        singles = []
        for index, scene in enumerate(scenes):
            if missing := [name for name in _REQUIRED if name not in scene and name != "polygon_len"]:
                raise ValueError(f"Scene {index} lacks {', '.join(missing)}.")
            try:
                singles.append(_single(scene))
            except (RuntimeError, TypeError, ValueError) as error:
                raise ValueError(f"Scene {index}: {error}") from None
        return cls.stack(singles)


default_collate_fn_map[Scene] = lambda batch, *, collate_fn_map=None: Scene.stack(batch)
if hasattr(torch.serialization, "add_safe_globals"):  # before torch 2.4, a default torch.load accepts anything
    torch.serialization.add_safe_globals([Scene])


def objects_present(scene: Scene) -> Tensor:
    """Booleans `[S, A, scene.agent_steps]`."""
    return scene.agent_valid[:, :, : scene.agent_steps].bool() & (scene.agent_type >= 0).unsqueeze(-1)


def history_times(scene: Scene) -> Tensor:
    """`[S, 4]` in microseconds."""
    if scene.history_time_us is not None:
        return scene.history_time_us.long()
    return constants((-1_500_000, -1_000_000, -500_000, 0), scene.initial_state).repeat(len(scene), 1)


def check_precision(coordinates: Mapping[str, Tensor], initial_state: Tensor, owner: str = "Scene.") -> None:
    """Refuse float32 far from the origin. This must happen before the values are widened, which hides the loss."""
    narrow = [name for name, tensor in coordinates.items() if tensor.dtype == torch.float32 and tensor.numel()]
    narrow = [name for name in narrow if name in _COORDINATES]
    if narrow and (initial_state[..., :2].abs() >= FLOAT32_REACH).any():
        raise ValueError(
            f"{owner}{narrow[0]} is float32 at map coordinates of {FLOAT32_REACH:,} m or more, where it has lost "
            "centimetres or more. Build the scene in float64 from the start, or subtract the car's position first."
        )


def _exact_tensor(value: Any, name: str) -> Tensor:
    """Lists and integers become float64 where the field is real. Arrays keep their precision, even inside lists."""
    if isinstance(value, Tensor) and value.dtype in (torch.float64, torch.float32):
        return value
    if isinstance(value, (list, tuple)) and _holds_arrays(value):
        return torch.stack([_exact_tensor(part, name) for part in value])
    if isinstance(value, (int, float)) and name in _REALS:
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    tensor = as_tensor(value, name, coordinates=name in _REALS)
    if name in _COORDINATES and tensor.dtype in (torch.float16, torch.bfloat16):
        raise ValueError(f'Scene.{name} is {tensor.dtype}, too coarse to score. Use "bf16-mixed", not "bf16-true".')
    return where_float64_exists(tensor).double() if name in _REALS and not tensor.is_floating_point() else tensor


def _holds_arrays(value: Any) -> bool:
    return _holds_arrays(value[0]) if isinstance(value, (list, tuple)) and value else hasattr(value, "dtype")


def _single(scene: Mapping[str, Any]) -> Scene:
    names = [name for name in _SHAPES if name != "polygon_xy" and scene.get(name) is not None]
    fields = {name: _exact_tensor(scene[name], name) for name in names}
    rings = [_exact_tensor(ring, "polygon_xy") for ring in scene["polygon_xy"]]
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
    return Scene(**{**fields, "polygon_xy": xy.gather(2, last.unsqueeze(-1).expand_as(xy))})


def _for_joining(scene: Scene, index: int) -> dict[str, Tensor]:
    fields = scene._tensors()
    check_precision(fields, scene.initial_state, f"Scene {index}: ")
    if scene.agent_valid.shape[2] > scene.agent_steps:
        for name in ("agent_pose", "agent_valid"):
            fields[name] = fields[name][:, :, : scene.agent_steps]
    if scene.reference_poses is not None:
        fields.pop("reference_progress", None)
    if scene.version == 2:
        fields["history_time_us"] = history_times(scene)
    return fields


def _joined(name: str, parts: list[Tensor]) -> Tensor:
    """Lines and rings are padded with their last point, which adds nothing even if it is taken for a vertex."""
    shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts))]
    if all(list(part.shape[1:]) == shape for part in parts):
        return torch.cat(parts)
    is_code = name in ("agent_type", "polygon_layer")
    dtype = torch.int64 if is_code else functools.reduce(torch.promote_types, {part.dtype for part in parts})
    joined, start = parts[0].new_full((sum(map(len, parts)), *shape), -1 if is_code else 0, dtype=dtype), 0
    for part in parts:
        region = (slice(start, start + len(part)), *map(slice, part.shape[1:]))
        joined[region] = part
        if name in ("polygon_xy", "centerline") and 0 < part.shape[-2] < shape[-2]:
            joined[(*region[:-2], slice(part.shape[-2], None))] = part[..., -1:, :]
        start += len(part)
    return joined
