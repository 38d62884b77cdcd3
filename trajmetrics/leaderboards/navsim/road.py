"""The car against the map: drivable area, lanes, driving direction, traffic lights and progress."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.geometry.boxes import TOUCH, Boxes, separation
from trajmetrics._core.geometry.grid import Points, candidate_pairs, meets
from trajmetrics._core.geometry.polygons import Outlines, containing
from trajmetrics._core.geometry.polylines import arc_length, near_line
from trajmetrics._core.pieces import piece_size
from trajmetrics._core.tensors import constants, step_indices
from trajmetrics.leaderboards.navsim.ego import AXLE_TO_CENTRE, HALF_LENGTH, HALF_WIDTH, Ego, Frame
from trajmetrics.leaderboards.navsim.fields import CAR_PARK, INTERSECTION, LANE, LANE_CONNECTOR
from trajmetrics.leaderboards.navsim.scene import Scene

CAR_RADIUS = math.hypot(HALF_LENGTH, HALF_WIDTH) + 1e-6
LANE_DEVIATION, LANE_KEEPING_STEPS = 0.5, 20
DETAILED_MAP = 2**13  # vertices, from which it pays to pass over whole polygons first


class Road:
    """Where the cars `[41, S, K]` are on their maps. Each question reads only the polygons that it needs."""

    def __init__(self, ego: Ego, scene: Scene, frame: Frame) -> None:
        self.ego, self.scene, self.frame = ego, scene, frame
        self.scenes = torch.arange(len(scene), device=ego.x.device).unsqueeze(1)
        lowest = [ego.x.amin((0, 2)), ego.y.amin((0, 2)), -ego.x.amax((0, 2)), -ego.y.amax((0, 2))]
        self.centres = Points(ego.x, ego.y, self.scenes, torch.stack(lowest))
        self.bounds = self.centres.bounds - CAR_RADIUS
        self.lanes = (scene.polygon_layer == LANE) | (scene.polygon_layer == LANE_CONNECTOR)
        self.centerline = frame.local(*scene.centerline.double().unbind(-1))
        self.off_road, self.off_route, self.in_intersection = self._areas()

    def _areas(self) -> tuple[Tensor, Tensor, Tensor]:
        """`[41, S, K]`: a corner is off the road; the centre is off the route; for v2, it is in an intersection.

        One search answers all: to it, the route's lanes of scene s and the centres are a scene of their own, S + s.
        """
        layer, count, (x, y) = self.scene.polygon_layer, len(self.scene), self.ego.box().corners()
        shifts = (0, 0, 0, 0, count, 0)[: 5 if self.scene.version == 1 else 6]
        x, y = (torch.cat([ends, *[at[None]] * (len(shifts) - 4)]) for ends, at in ((x, self.ego.x), (y, self.ego.y)))
        scene = self.scenes + constants(shifts, x).view(-1, 1, 1, 1)
        drivable, route = (layer >= 0) & (layer <= CAR_PARK), self.lanes & self.scene.polygon_on_route.bool()
        outlines = self._outlines(drivable | route, self.bounds)
        outlines.scene.add_(route.flatten().index_select(0, outlines.polygon), alpha=count)
        points = Points(x, y, scene, torch.cat([self.bounds, self.centres.bounds], 1))
        point, polygon = containing(points, outlines, with_boundary=False)
        inside = route.new_zeros(6, *self.ego.x.shape)
        if self.scene.version == 2:  # for the last row, only intersections count
            elsewhere = (layer != INTERSECTION).flatten().index_select(0, polygon)
            point = point[~(elsewhere & (point >= 5 * self.ego.x.numel()))]
        inside.view(-1).index_fill_(0, point, True)
        first, second, third, fourth, on_route, in_intersection = inside.unbind()
        return ~(first & second & third & fourth), ~on_route, in_intersection

    def lanes_at(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """For flat indices into `[41, S, K]`: is the car in several lanes, and is its rear axle in an intersection?"""
        car, (_, scenes, plans), layer = self.ego.take(state), self.ego.x.shape, self.scene.polygon_layer
        (x, y), axle = car.box().corners(), car.box(-AXLE_TO_CENTRE)
        x, y = torch.cat([x, axle.x[None]]), torch.cat([y, axle.y[None]])
        scene, lowest = state // plans % scenes, torch.stack([x, y, -x, -y]).amin(1)
        bounds = x.new_full((4, scenes), torch.inf).scatter_reduce_(1, scene.expand(4, -1), lowest, "amin")
        outlines = self._outlines((self.lanes | (layer == INTERSECTION)) & (bounds[0, :, None] < torch.inf), bounds)
        point, polygon = containing(Points(x, y, scene, bounds), outlines, with_boundary=False)
        which, is_corner, is_lane = point % len(state), point < 4 * len(state), self.lanes.take(polygon)
        held, corners = (which * layer.numel() + polygon)[is_corner & is_lane].unique(return_counts=True)
        # A lane that holds all four corners outweighs any number of others.
        votes = torch.where(corners == 4, -layer.numel(), 1)
        several = torch.zeros_like(state).scatter_add_(0, held // layer.numel(), votes) > 1
        return several, torch.zeros_like(several).index_fill_(0, which[~(is_corner | is_lane)], True)

    def driving_direction(self) -> Tensor:
        """1, 0.5 or 0 by the longest distance driven off the route's lanes within a second, `[S, K]`."""
        astray = self.off_route & ~self.in_intersection
        moves = torch.hypot(self.ego.x.diff(dim=0), self.ego.y.diff(dim=0)).mul_(astray[1:])
        longest = moves.unfold(0, 11, 1).movedim(-1, 0).sum(0).amax(0)
        return ((longest < 2).double() + (longest < 6)) / 2

    def progress(self) -> Tensor:
        """Metres gained along the centreline, `[S, K]`; never negative. All plans of a scene start at one place."""
        x, y = (torch.cat([values[0, :, :1], values[-1]], 1) for values in (self.ego.x, self.ego.y))
        arcs = arc_length(x, y, *self.centerline)
        return (arcs[:, 1:] - arcs[:, :1]).clamp_min_(0)

    def keeps_lane(self) -> Tensor:
        """`[S, K]`: never far from the centreline for 2 s on end. Steps in an intersection neither count nor reset."""
        near, counted = near_line(self.centres, *self.centerline, LANE_DEVIATION), ~self.in_intersection
        away = (counted & ~near).cumsum(0, dtype=torch.int16)
        return (away - (away * (counted & near)).cummax(0).values).amax(0) < LANE_KEEPING_STEPS

    def runs_red_light(self, red_light: Tensor) -> Tensor:
        """`[S, K]`: the box meets a polygon while it is red, so it has its centre in it or touches an edge."""
        _, scenes, plans = self.ego.x.shape
        red = red_light.bool().transpose(0, 1).flatten(1)
        outlines = self._outlines(red.any(0).view(scenes, -1), self.bounds)
        runs = red.new_zeros(scenes * plans)
        if not len(outlines.x):
            return runs.view(scenes, plans)
        state, polygon = containing(self.centres, outlines, with_boundary=False)
        runs[state[red[state // len(runs), polygon]] % len(runs)] = True

        x, y, following = outlines.x, outlines.y, outlines.following()
        run_x, run_y = x[following] - x, y[following] - y
        heading, half_length = run_y.atan2(run_x), torch.hypot(run_x, run_y) / 2
        edges = Boxes(x + run_x / 2, y + run_y / 2, heading.cos(), heading.sin(), half_length, torch.zeros_like(x))
        around = edges.bounds() - CAR_RADIUS
        kept = meets(around, outlines.scene, self.centres.bounds).nonzero()[:, 0]
        open_plans = (~runs).nonzero()[:, 0]
        cars = Ego(*(values.flatten(1).index_select(1, open_plans) for values in self.ego))
        centres = Points(cars.x, cars.y, open_plans // plans, self.centres.bounds)
        for state, edge in candidate_pairs(centres, around[:, kept], outlines.scene[kept]):
            edge = kept.index_select(0, edge)
            gaps = separation(cars.take(state).box(), Boxes(*(values.index_select(0, edge) for values in edges)))
            state, edge = state[gaps <= TOUCH], edge[gaps <= TOUCH]
            runs[open_plans[state[red[state // len(open_plans), outlines.polygon[edge]]] % len(open_plans)]] = True
        return runs.view(scenes, plans)

    def _outlines(self, chosen: Tensor, bounds: Tensor) -> Outlines:
        """The `chosen` polygons `[S, P]`, in the car's frame. Those outside `bounds` `[4, S]` may be left out."""
        rings = self.scene.polygon_xy
        if rings.shape[1:3].numel() > DETAILED_MAP:
            chosen = self._in_bounds(chosen, bounds)
        lengths = self.scene.polygon_len.clamp_min(0) * chosen
        x, y, polygon, scene = Outlines.of(rings, lengths)
        if len(x) < lengths.sum():  # it left out NaN, which is padding only at a ring's end
            unset, used = rings.sum(-1).isnan(), step_indices(rings[..., 0]) < lengths.unsqueeze(-1)
            if (unset[..., :-1] & (used & ~unset)[..., 1:]).any():
                raise ValueError("Scene.polygon_xy has NaN before the last vertex of a ring.")
        if not math.isfinite(x.sum() + y.sum()):
            raise ValueError("Scene.polygon_xy has an infinite vertex within polygon_len.")
        return Outlines(*self.frame.local(x, y, scene), polygon, scene)

    def _in_bounds(self, chosen: Tensor, bounds: Tensor) -> Tensor:
        """By each ring's bounding box, padding included."""
        rings, polygon = self.scene.polygon_xy.flatten(0, 1), chosen.flatten().nonzero()[:, 0]
        size, scene = max(1, piece_size(rings) // (16 * rings.shape[1])), polygon // chosen.shape[1]
        pieces = (rings.index_select(0, piece).permute(2, 0, 1).contiguous() for piece in polygon.split(size))
        low, high = torch.cat([torch.stack([xy.amin(-1), xy.amax(-1)]) for xy in pieces], -1).double()
        middle = (low + high) / 2
        x, y = self.frame.local(middle[0], middle[1], scene)
        boxes = Boxes(x, y, self.frame.cos[scene], self.frame.sin[scene], *((high - low) * 0.501 + 1e-6))
        near = meets(boxes.bounds().nan_to_num_(-1e300), scene, bounds)
        return chosen.new_zeros(chosen.numel()).index_put_((polygon,), near).view(chosen.shape)
