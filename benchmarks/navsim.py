"""Plans a second, and peak memory, of NAVSIM's PDM score in scenes with 80 objects and 95 polygons.

The official scorer is not on PyPI. Its figures were taken separately, on one AMD EPYC core, in scenes of that size.
"""

from functools import partial

import torch
from timing import arguments, best_times, extra_memory, print_header, print_row

from trajmetrics.leaderboards.navsim import NavsimPDM, Scene

LANES, LANE_WIDTH, BLOCKS, BLOCK_LENGTH = 4, 3.6, 19, 12.0  # a block and its lanes make five polygons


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
    times = 0.1 * torch.arange(51)
    reference = along(road, ego_speed * times[:41], torch.zeros(1))
    return Scene(
        agent_pose=along(road, uniform(-70, 130, *kind.shape, 1) + speed[..., None] * times, offset[..., None]),
        agent_valid=torch.ones(*kind.shape, 51, dtype=torch.bool),
        agent_size=torch.tensor([[4.6, 1.9], [0.7, 0.7], [1.8, 0.6], [0.5, 0.5]])[kind],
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


def plans(scene, count):
    """A fan of arcs at many accelerations, as a planner's vocabulary is."""
    shape = (len(scene), count, 1)
    speed = scene.initial_state[:, 3, None, None] + uniform(-2.5, 2, *shape) * 0.5 * torch.arange(1, 9)
    strides = 0.5 * speed.clamp_min(0)
    heading = (0.015 * torch.randn(shape) * strides).cumsum(-1)
    return torch.stack(
        [(strides * heading.cos()).cumsum(-1), (strides * heading.sin()).cumsum(-1), heading], -1
    ).float()


def main():
    args = arguments(__doc__)
    print_header("Scenes x plans", "plans/s", "goal", "official, plans/s", "ratio", "extra memory, MB", "mean PDMS")
    for count, per_scene, goal, official in [
        (1, 1, "-", 51),
        (256, 1, "1,000", 51),
        (64, 8, "-", 250),
        (16, 64, "-", 400),
        (2, 4096, "4,000", 400),
        (32, 8192, "under 2 GB", 400),
    ]:
        name = f"{count} x {per_scene}"
        if args.only not in name:
            continue
        scene, metric = scenes(count), NavsimPDM().to(args.device)
        update = partial(metric.update, plans(scene, per_scene).to(args.device), scene.to(args.device))
        memory = extra_memory(update, args.device)
        rate = count * per_scene / best_times(update, rounds=1 if per_scene > 4096 else 5)[0]
        score = f"{metric.compute()['pdms']:.2f}"
        print_row(name, f"{rate:,.0f}", goal, official, f"{rate / official:.1f}x", f"{memory / 1e6:.0f}", score)


if __name__ == "__main__":
    main()
