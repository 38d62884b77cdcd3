"""Plans a second, and peak memory, of NAVSIM's scores, beside an earlier release in the same run.

Scenes have 80 objects. Their roads are generated bends of 95 polygons, or with --map the lanes of an Argoverse 2 map.
The official scorer is not on PyPI: its figures were taken separately, on one AMD EPYC core, in scenes of that size.
"""

import dataclasses
import importlib
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import arguments, best_times, extra_memory, milliseconds, print_header, print_row

from trajmetrics.leaderboards.navsim import MetricCaches, Scene, score_plans
from trajmetrics.readers.navsim_cache import CachedScene
from trajmetrics.readers.navsim_pack import write_pack

LANES, LANE_WIDTH, BLOCKS, BLOCK_LENGTH = 4, 3.6, 19, 12.0  # a block and its lanes make five polygons
SIZES = torch.tensor([[4.6, 1.9], [0.7, 0.7], [1.8, 0.6], [0.5, 0.5]], dtype=torch.float64)
TIMES = 0.1 * torch.arange(51, dtype=torch.float64)
SAMPLES = Path(__file__).parent.parent / "tests" / "files" / "navsim" / "v1.1" / "metric_cache"


def along(road, distance, offset):
    """Poses ``[S, ..., 3]`` on bending roads, given the distance along them and the offset to the left."""
    distance, offset = torch.broadcast_tensors(distance, offset)
    x, y, direction, curvature = road.t().reshape(4, -1, *(1,) * (distance.ndim - 1))
    heading, radius = direction + curvature * distance, 1 / curvature - offset
    centre_x, centre_y = x - direction.sin() / curvature, y + direction.cos() / curvature
    return torch.stack([centre_x + radius * heading.sin(), centre_y - radius * heading.cos(), heading], -1)


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(shape, dtype=torch.float64)


def scenes(count, objects=80):
    """Four lanes in pieces, with traffic on them and static objects beside them, at UTM coordinates."""
    bend = uniform(0.001, 0.01, count) * uniform(-1, 1, count).sign()
    road = torch.stack([uniform(3e5, 4e5, count), uniform(4e6, 5e6, count), uniform(-3, 3, count), bend], 1)
    borders = (torch.arange(LANES + 1.0) - 1.5) * LANE_WIDTH
    sides = torch.cat([borders[[0, -1]][None], borders.unfold(0, 2, 1)]).repeat_interleave(10, 1)
    stations = (torch.arange(BLOCKS)[:, None] - 6.3 + torch.linspace(0, 1, 10)) * BLOCK_LENGTH
    rings = along(road, torch.cat([stations, stations.flip(1)], 1)[None, :, None], sides).flatten(1, 2)[..., :2]

    kind = torch.randint(4, (count, objects))
    lane = torch.randint(LANES, kind.shape) - 1
    offset = torch.where(kind == 0, lane * LANE_WIDTH, borders[-(lane % 2)] + uniform(-1, 1, *kind.shape))
    speed, ego_speed = uniform(0, 1, *kind.shape) * torch.tensor([12, 1.5, 5, 0])[kind], uniform(2, 12, count, 1)
    reference = along(road, ego_speed * TIMES[:41], torch.zeros(1))
    return Scene(
        agent_pose=along(road, uniform(-70, 130, *kind.shape, 1) + speed[..., None] * TIMES, offset[..., None]),
        agent_valid=torch.ones(*kind.shape, 51, dtype=torch.bool),
        agent_size=SIZES[kind],
        agent_speed=speed,
        agent_type=kind,
        polygon_xy=rings.contiguous(),
        polygon_len=torch.full(rings.shape[:2], rings.shape[2]),
        polygon_layer=torch.tensor([0, 3, 3, 3, 3]).repeat(count, BLOCKS),
        polygon_on_route=torch.tensor([False, True, True, False, False]).repeat(count, BLOCKS),
        centerline=along(road, torch.linspace(-50, 150, 200)[None], torch.zeros(1))[..., :2],
        initial_state=torch.cat([reference[:, 0], ego_speed, torch.zeros(count, 7)], 1),
        reference_poses=reference,
    )


def scenes_on_map(path, count, objects=80):
    """The car and the traffic follow the lanes of an Argoverse 2 map, which is moved to UTM coordinates."""
    archive = json.loads(path.read_text())
    lanes = {lane["id"]: lane for lane in archive["lane_segments"].values()}

    def points(line):
        return np.array([(point["x"] + 5.8e5, point["y"] + 4.4e6) for point in line])

    def route():
        ids = [list(lanes)[torch.randint(len(lanes), ())]]
        while len(ids) < 8 and (onward := [i for i in lanes[ids[-1]]["successors"] if i in lanes]):
            ids.append(onward[torch.randint(len(onward), ())])
        line = np.concatenate([points(lanes[i]["centerline"])[:-1] for i in ids])
        distance = np.append(0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum())
        return (ids, line, distance) if distance[-1] > 70 else route()

    def follow(line, distance, wanted):
        heading = np.unwrap(np.arctan2(*np.gradient(line, axis=0).T[::-1]))
        return np.stack([np.interp(wanted, distance, values) for values in (*line.T, heading)], -1)

    rings = [points(area["area_boundary"]) for area in archive["drivable_areas"].values()]
    layers, owners = [0] * len(rings), [None] * len(rings)
    for lane in lanes.values():
        for layer in (4, 1) if lane["is_intersection"] else (3,):
            rings.append(points(lane["left_lane_boundary"] + lane["right_lane_boundary"][::-1]))
            layers.append(layer)
            owners.append(lane["id"])

    def scene():
        (ids, *path), ego_speed, kind = route(), float(uniform(2, 12)), torch.randint(4, (objects,))
        speed = uniform(0, 1, objects) * torch.tensor([12, 1.5, 5, 0])[kind]
        poses = np.stack([follow(*route()[1:], uniform(0, 70) + one * TIMES) for one in speed])
        poses[..., :2] += (4 * torch.randn(objects, 1, 2) * (kind > 0).view(-1, 1, 1)).numpy()
        reference = follow(*path, 5 + ego_speed * TIMES[:41])
        return {
            "agent_pose": poses,
            "agent_valid": np.ones((objects, 51), bool),
            "agent_size": SIZES[kind],
            "agent_speed": speed,
            "agent_type": kind,
            "polygon_xy": rings,
            "polygon_layer": layers,
            "polygon_on_route": [owner in ids for owner in owners],
            "centerline": follow(*path, np.arange(0, path[1][-1], 0.5))[:, :2],
            "initial_state": np.concatenate([reference[0], [ego_speed], np.zeros(7)]),
            "reference_poses": reference,
        }

    return Scene.from_ragged([scene() for _ in range(count)])


def for_v2(scene):
    """With a steady past, a human's plan, and a red light on a fifth of the route's lanes for the first 2 s."""
    red = scene.polygon_on_route & (scene.polygon_layer > 2) & (torch.rand(scene.polygon_layer.shape) < 0.2)
    return dataclasses.replace(
        scene,
        history=scene.initial_state[:, None].repeat(1, 4, 1),
        human_plan=plans(scene, 1)[:, 0],
        red_light=red[:, None] & (TIMES[:41, None] < 2),
    )


def plans(scene, count):
    """A fan of arcs at many accelerations, as a planner's vocabulary is."""
    shape = (len(scene), count, 1)
    speed = scene.initial_state[:, 3, None, None] + uniform(-2.5, 2, *shape) * 0.5 * torch.arange(1, 9)
    strides = 0.5 * speed.clamp_min(0)
    heading = (0.015 * torch.randn(shape) * strides).cumsum(-1)
    return torch.stack(
        [(strides * heading.cos()).cumsum(-1), (strides * heading.sin()).cumsum(-1), heading], -1
    ).float()


def release_at(folder):
    """The NAVSIM module of another copy of trajmetrics, loaded beside this one."""

    def unload():
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "trajmetrics"}

    ours = unload()
    sys.path.insert(0, str(folder))
    module = importlib.import_module("trajmetrics.leaderboards.navsim")
    sys.path.pop(0)
    unload()
    sys.modules.update(ours)
    return module


def scoring(args, make_scenes):
    earlier = args.baseline and release_at(args.baseline)
    print_header(
        *("Scenes x plans", "PDMS, plans/s", "times the baseline", "times the official scorer"),
        *("EPDMS, time against PDMS", "extra memory, MB", "mean PDMS"),
    )
    sizes = [(1, 1, 51), (256, 1, 51), (16, 8, 250), (16, 64, 400), (2, 4096, 400), (1, 16384, 400)]
    for count, per_scene, official in sizes:
        name = f"{count} x {per_scene}"
        if args.only not in name:
            continue
        scene = make_scenes(count)
        plan, extended = plans(scene, per_scene).to(args.device), for_v2(scene).to(args.device)
        scene = scene.to(args.device)
        calls = [partial(score_plans, plan, scene), partial(score_plans, plan, extended)]
        values = calls[0]()
        if earlier:
            calls.append(partial(earlier.score_plans, plan, earlier.Scene(**vars(scene))))
            torch.testing.assert_close(values, calls[2](), rtol=0, atol=1e-6)
        ours, v2, *baseline = best_times(*calls, rounds=3 if per_scene > 1000 else 9)
        rate = count * per_scene / ours
        print_row(
            *(name, f"{rate:,.0f}", f"{baseline[0] / ours:.1f}x" if baseline else "-", f"{rate / official:.0f}x"),
            *(f"{v2 / ours:.2f}x", f"{extra_memory(calls[0], args.device) / 1e6:.0f}", f"{values['pdms'].mean():.2f}"),
        )


def loading(args, make_scenes):
    scene, scenes = make_scenes(16), []
    for row in range(len(scene)):
        arrays = {name: values[row].numpy() for name, values in vars(scene).items()}
        arrays["polygon_xy"] = np.concatenate([xy[:n] for xy, n in zip(arrays["polygon_xy"], arrays["polygon_len"])])
        scenes.append((f"{row:016x}", CachedScene(arrays, "", 0)))
    with tempfile.TemporaryDirectory() as folder:
        write_pack(scenes, Path(folder, "pack"))
        pack, caches, plan = MetricCaches(Path(folder, "pack")), MetricCaches(SAMPLES), plans(scene, 8).to(args.device)
        cached, packed, step = best_times(
            lambda: caches[0], lambda: pack[0], lambda: score_plans(plan, pack.batch(pack.tokens))
        )
    print_header("Loading", "measured", "goal")
    print_row("a small scene from a cache, ms", milliseconds(cached), "-")
    print_row("a scene from a pack, ms", milliseconds(packed), 0.2)
    print_row("a step of 16 x 8 from a pack, plans/s", f"{128 / step:,.0f}", "5,000")


def main():
    args = arguments(
        __doc__,
        baseline={"type": Path, "help": "a folder with an earlier release's trajmetrics/ in it"},
        map={"type": Path, "help": "an Argoverse 2 log_map_archive_*.json"},
    )
    make_scenes = partial(scenes_on_map, args.map) if args.map else scenes
    scoring(args, make_scenes)
    if args.only in "loading":
        print()
        loading(args, make_scenes)


if __name__ == "__main__":
    main()
