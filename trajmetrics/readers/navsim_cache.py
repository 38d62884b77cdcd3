"""NAVSIM's metric caches, of v1.1 and v2: one compressed pickle for each scene, read without nuPlan or Shapely."""

from __future__ import annotations

import filecmp
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trajmetrics.readers.errors import FileError, naming
from trajmetrics.readers.folders import files_at
from trajmetrics.readers.pickles import Record, load_pickle

STAND_INS = {
    "navsim.*": Record,
    "nuplan.*": Record,
    "pathlib.*": Record,
    "train_metric_chache.MetricCache": Record,  # of some training code, so spelt
    "shapely.io.from_wkb": lambda data: data,
}
STEPS = 41
_OBJECT_STEPS = {1: 50, 2: 41}
# From nuPlan's TrackedObjectType and SemanticMapLayer.
_AGENT_TYPES = {0: 0, 1: 1, 2: 2, 3: 3, 4: 3, 5: 3, 6: 3, 7: 0}
_LAYERS = {17: 0, 5: 0, 1: 1, 15: 2, 0: 3, 11: 4}
_RED_LIGHT_ONLY = 5
_BOX_HEADER = struct.pack("<BIII", 1, 3, 1, 5)  # little-endian, a polygon, one ring, five points
_BOX = np.dtype([("header", "V13"), ("points", "<f8", (5, 2))])


class CachedScene(NamedTuple):
    """One scene.

    Attributes:
        arrays: The fields of a `Scene` without the axis S, except that `polygon_xy` is `[vertices, 2]`, ring after
            ring, `red_light` is `[P, 41]`, and `reference_progress` is `[1]`.
        log: The name of the log; empty for v1.1.
        time_us: The present, in microseconds.
    """

    arrays: dict[str, np.ndarray]
    log: str
    time_us: int

    def padded(self) -> dict[str, np.ndarray]:
        """The fields of a `Scene` without the axis S. Each ring is padded with its last vertex."""
        arrays = dict(self.arrays)
        vertices, lengths = arrays["polygon_xy"], arrays["polygon_len"]
        longest, repeats = int(lengths.max(initial=1)), np.ones(len(vertices), np.int64)
        repeats[lengths.cumsum() - 1] += longest - lengths
        arrays["polygon_xy"] = vertices.repeat(repeats, 0).reshape(len(lengths), longest, 2)
        if "red_light" in arrays:
            arrays["red_light"] = arrays["red_light"].T
        if "reference_progress" in arrays:
            arrays["reference_progress"] = arrays["reference_progress"].reshape(())
        return arrays


class CacheFolder:
    """The caches at any depth of a folder. Its index is not read, since the paths in it go stale when it is moved."""

    def __init__(self, root: Path) -> None:
        found: dict[str, Path] = {}
        for path in files_at(root.absolute(), r"metric_cache\.pkl", "metric_cache.pkl, and is not a pack"):
            first = found.setdefault(path.parent.name, path)
            if first != path and not filecmp.cmp(first, path, shallow=False):
                raise FileError(f"{root}: the scene {path.parent.name} has two different caches, {first} and {path}")
        self.tokens = sorted(found)
        self._paths = [str(found[token]) for token in self.tokens]

    def read(self, position: int) -> CachedScene:
        return read_cache(self._paths[position])

    def place(self, position: int) -> str:
        """The folder of the scene's log."""
        return str(Path(self._paths[position]).parent.parent.parent)


def read_cache(path: Path | str) -> CachedScene:
    """The scene in one `metric_cache.pkl`."""
    cache = load_pickle(path, STAND_INS)
    with naming(path):
        if type(cache).__name__ != "MetricCache":
            raise ValueError(f"it holds a {type(cache).__name__}, not one of NAVSIM's metric caches")
        version = 2 if hasattr(cache, "scene_type") else 1
        if version == 2 and cache.scene_type.args[0] != 0:
            raise ValueError(
                "it is a scene of the second stage, whose reactive traffic needs nuPlan's lane graph; "
                "only logged scenes can be scored"
            )
        stored, steps = cache.observation._occupancy_maps, _OBJECT_STEPS[version]
        maps = [stored[index].args for index in cache.observation._global_to_local_idcs[:steps] if index < len(stored)]
        if len(maps) < steps:
            raise ValueError(f"it has objects for {len(maps)} steps, and {steps} are needed")
        arrays = {
            **_objects(cache.observation, maps),
            **_polygons(cache, maps if version == 2 else None),
            **_reference(cache),
            "centerline": _centerline(cache.centerline),
            "initial_state": np.array(_state(cache.ego_state), np.float64),
        }
        if version == 2:
            arrays |= _past_and_human(cache)
        return CachedScene(arrays, str(getattr(cache, "log_name", "")), int(cache.ego_state._time_point.time_us))


def four_seconds(trajectory: Any) -> np.ndarray:
    """The poses `[n, 3]` of one of NAVSIM's `Trajectory` objects that divide the next 4 s evenly."""
    poses, interval = np.array(trajectory.poses, np.float64), float(trajectory.trajectory_sampling.interval_length)
    count = round(4 / interval) if interval >= 0.01 else 0
    if poses.ndim != 2 or poses.shape[1] != 3 or len(poses) < count or not abs(count * interval - 4) < 1e-6:
        raise ValueError(f"a plan needs poses (n, 3) up to 4 s, got {poses.shape} at intervals of {interval:g} s")
    return poses[:count]


def _rear_axle(state: Any) -> list[float]:
    centre, back = state._car_footprint._center, float(state._dynamic_car_state._rear_axle_to_center_dist)
    heading = float(centre.heading)
    return [float(centre.x) - back * math.cos(heading), float(centre.y) - back * math.sin(heading), heading]


def _state(state: Any) -> list[float]:
    motion = state._dynamic_car_state
    velocity, acceleration = motion._rear_axle_velocity_2d, motion._rear_axle_acceleration_2d
    steering = [state._tire_steering_angle, motion._tire_steering_rate]
    turning = [motion._angular_velocity, motion._angular_acceleration]
    return [*_rear_axle(state), velocity._x, velocity._y, acceleration._x, acceleration._y, *steering, *turning]


def _reference(cache: Any) -> dict[str, np.ndarray]:
    if hasattr(cache, "pdm_progress"):
        return {"reference_progress": np.array(cache.pdm_progress, np.float64).reshape(1)}
    states = cache.trajectory.args[0][:STEPS]
    times = np.diff([state._time_point.time_us for state in states])
    if len(states) < STEPS or np.abs(times - 100_000).max() > 1000:
        raise ValueError(f"its reference needs {STEPS} states at 10 Hz")
    return {"reference_poses": np.array([_rear_axle(state) for state in states])}


def _past_and_human(cache: Any) -> dict[str, np.ndarray]:
    past = cache.past_human_trajectory.args[0]
    return {
        "history": np.array([_state(state) for state in past], np.float64),
        "history_time_us": np.array([state._time_point.time_us for state in past], np.int64),
        "human_plan": four_seconds(cache.human_trajectory),
    }


def _centerline(line: Any) -> np.ndarray:
    if isinstance(line, bytes):
        return _lines_of_wkb(line)[0][0]
    return np.array([(point.x, point.y) for point in line.args[0]], np.float64)


def _objects(observation: Any, maps: Sequence[Any]) -> dict[str, np.ndarray]:
    """Only a box's corners are stored for each step: front left, rear left, rear right, front right."""
    tokens = dict.fromkeys(token for step in maps for token in step[0])
    skipped = set(observation._collided_track_ids)
    kept = [token for token in tokens if observation._red_light_token not in token and token not in skipped]
    rows = {token: row for row, token in enumerate(kept)}
    places, boxes = [], []
    for step, (names, shapes, *_) in enumerate(maps):
        for name, shape in zip(names, shapes):
            if name in rows:
                places.append(rows[name] * len(maps) + step)
                boxes.append(shape)
    if all(len(box) == _BOX.itemsize and box.startswith(_BOX_HEADER) for box in boxes):
        corners = np.frombuffer(b"".join(boxes), _BOX)["points"][:, :4]
    else:
        corners = np.stack([_ring(box) for box in boxes]).reshape(len(boxes), 4, 2)
    front = corners[:, 0] - corners[:, 1]
    pose, valid = np.zeros((len(kept) * len(maps), 3)), np.zeros(len(kept) * len(maps), bool)
    pose[places], valid[places] = np.column_stack([corners.mean(1), np.arctan2(front[:, 1], front[:, 0])]), True

    objects = [observation._unique_objects[token] for token in kept]
    speeds = [math.hypot(o._velocity._x, o._velocity._y) if hasattr(o, "_velocity") else 0.0 for o in objects]
    return {
        "agent_pose": pose.reshape(len(kept), len(maps), 3),
        "agent_valid": valid.reshape(len(kept), len(maps)),
        "agent_size": np.array([(o._box._length, o._box._width) for o in objects], np.float64).reshape(-1, 2),
        "agent_speed": np.array(speeds, np.float64),
        "agent_type": np.array([_AGENT_TYPES[o._tracked_object_type.args[0]] for o in objects], np.int64),
    }


def _polygons(cache: Any, maps_with_lights: Sequence[Any] | None) -> dict[str, np.ndarray]:
    route = set(cache.route_lane_ids)
    polygons = [
        (shape, _LAYERS[layer.args[0]], token in route)
        for token, layer, shape in zip(*cache.drivable_area_map.args[:3])
        if layer.args[0] in _LAYERS  # no rule reads another layer
    ]
    arrays = {}
    if maps_with_lights is not None:
        rows, red = {shape: row for row, (shape, _, _) in enumerate(polygons)}, []
        for step, (names, shapes, *_) in enumerate(maps_with_lights):
            for shape in (s for name, s in zip(names, shapes) if name.startswith(cache.observation._red_light_token)):
                if shape not in rows:
                    rows[shape] = len(polygons)
                    polygons.append((shape, _RED_LIGHT_ONLY, False))
                red.append(rows[shape] * STEPS + step)
        arrays["red_light"] = np.zeros((len(polygons), STEPS), bool)
        arrays["red_light"].flat[red] = True
    rings = [_ring(shape) for shape, _, _ in polygons]
    return arrays | {
        "polygon_xy": np.concatenate([np.zeros((0, 2)), *rings]),
        "polygon_len": np.array([len(ring) for ring in rings], np.int64),
        "polygon_layer": np.array([layer for _, layer, _ in polygons], np.int64),
        "polygon_on_route": np.array([on_route for _, _, on_route in polygons], bool),
    }


def _ring(shape: bytes) -> np.ndarray:
    """One ring: round the outline, then from its first point to each hole or further part, round that, and back."""
    rings = [ring for ring in _lines_of_wkb(shape)[0] if len(ring)]
    if not rings:
        return np.zeros((1, 2))
    outline, *others = rings
    return np.concatenate([outline, *(part for ring in others for part in (ring, outline[:1]))])[:-1]


def _lines_of_wkb(data: bytes, at: int = 0) -> tuple[list[np.ndarray], int]:
    """The points `[n, 2]` of a line, or of each closed ring of polygons, in well-known binary; and where it ends."""
    order = "<" if data[at] else ">"
    code, count = struct.unpack_from(f"{order}II", data, at + 1)
    kind, channels = (code & 0x7FFFFFFF) % 1000, 3 if code >> 31 or code // 1000 == 1 else 2
    lines, at = [], at + (5 if kind == 2 else 9)
    if kind not in (2, 3, 6) or code & 0x7FFFFFFF >= 2000:
        raise ValueError(f"it holds a shape of type {code}, which is neither a line nor polygons")
    for _ in range(1 if kind == 2 else count):
        if kind == 6:
            rings, at = _lines_of_wkb(data, at)
            lines += rings
        else:
            (points,) = struct.unpack_from(f"{order}I", data, at)
            values = np.frombuffer(data, f"{order}f8", points * channels, at + 4)
            lines.append(values.reshape(points, channels)[:, :2].astype(np.float64))
            at += 4 + values.nbytes
    return lines, at
