"""What NAVSIM's scores need to know about a batch of scenes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data._utils.collate import default_collate_fn_map

from trajmetrics._core.tensors import constants
from trajmetrics.leaderboards.navsim.fields import (
    AGENT_STEPS,
    REQUIRED,
    SHAPES,
    STEPS,
    check_precision,
    exact_tensor,
    from_mapping,
    joined,
)

_V2 = ("history", "human_plan", "red_light")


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
        history: `[S, 4, 11]`: the car's states at -1.5, -1, -0.5 and 0 s, like `initial_state`.
        human_plan: `[S, 8, 3]`: what the driver did in the next 4 s, in the car's frame like a plan. 40 poses at
            10 Hz will do too.
        red_light: `[S, 41, P]`, true where a polygon may not be entered at that step.
        history_time_us: `[S, 4]`, optional: the log's own times of `history`, in whole microseconds.
        reference_progress: `[S]`, read only if there are no `reference_poses`: the reference's progress in metres,
            times its multipliers (`nc * dac`, and in v2 also `ddc * tlc`).

    Examples:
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
        for name, axes in SHAPES.items():
            if fields[name] is None and name not in REQUIRED:
                del fields[name]  # the class has the None, and vars(scene) only tensors
                continue
            fields[name] = tensor = exact_tensor(fields[name], name)
            expected = [sizes.setdefault(axis, n) if type(axis) is str else axis for axis, n in zip(axes, tensor.shape)]
            if tensor.ndim != len(axes) or list(tensor.shape) != expected:
                here = f", here {expected}" if tensor.ndim == len(axes) else ""
                raise ValueError(f"Scene.{name} must be {list(axes)}{here}; got {tuple(tensor.shape)}.")
        lacking = [name for name in _V2 if name not in fields]
        if 0 < len(lacking) < len(_V2):
            raise ValueError(f"A Scene for v2 needs all of {', '.join(_V2)}; this one lacks {', '.join(lacking)}.")
        if self.reference_poses is None and self.reference_progress is None:
            raise ValueError("A Scene needs reference_poses, or reference_progress in their place.")
        if sizes["T"] < self.agent_steps or sizes["M"] < 2:
            raise ValueError(
                f"A Scene needs {self.agent_steps} steps of its objects and 2 points of centerline; "
                f"got {sizes['T']} steps and {sizes['M']} points."
            )
        if sizes.get("H", 8) not in (8, 40):  # nothing else tells the time between its poses
            raise ValueError(
                "Scene.human_plan must end at 4 s and leave out the present: 8 poses at 2 Hz or 40 at 10 Hz; "
                f"got {sizes['H']}."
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
        return {name: getattr(self, name) for name in SHAPES if getattr(self, name) is not None}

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
        return cls(**{name: joined(name, [part[name] for part in parts]) for name in parts[0]})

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
            if missing := [name for name in REQUIRED if name not in scene and name != "polygon_len"]:
                raise ValueError(f"Scene {index} lacks {', '.join(missing)}.")
            try:
                singles.append(Scene(**from_mapping(scene)))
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
