"""The car against the objects: at-fault collisions and time to collision."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from trajmetrics._core.geometry.boxes import TOUCH, Boxes, separation
from trajmetrics._core.pieces import piece_size
from trajmetrics.leaderboards.navsim.ego import HALF_LENGTH, Ego
from trajmetrics.leaderboards.navsim.road import Areas
from trajmetrics.leaderboards.navsim.rollout import DT
from trajmetrics.leaderboards.navsim.scene import AGENT_STEPS, STATIC, STEPS, Scene, objects_present

LOOK_AHEADS = range(0, 10, 3)  # in steps; 0 is the collision itself
STOPPED, MOVING = 0.05, 0.005  # m/s: for blame, and for the time to collision


def collision_scores(ego: Ego, areas: Areas, scene: Scene) -> tuple[Tensor, Tensor]:
    """NC (1, 0.5 or 0) and TTC (1 or 0), each ``[S, K]``. Each object is judged once, at its first hit."""
    scenes, plans, _ = ego.x.shape
    count = scene.agent_type.shape[1]
    objects, present = _objects(scene)
    state, seen, look_ahead = _hits(ego, objects, present)

    car, other = ego.take(state), Boxes(*(values.take(seen) for values in objects))
    agent = seen // (AGENT_STEPS * count) * count + seen % count
    forward, left = car.box()._replace(x=car.x, y=car.y).local(other.x, other.y)  # bearings start at the rear axle
    cone = math.cos(math.radians(30)) * torch.hypot(forward, left)
    ahead, behind = forward > cone, forward < -cone
    astray = (areas.multiple_lanes | areas.off_road).take(state)

    static = scene.agent_type.take(agent) == STATIC
    standing = static | (scene.agent_speed.double().take(agent) <= STOPPED)
    head_on = separation(car.box(HALF_LENGTH, half_length=0.0), other) <= TOUCH
    at_fault = (car.speed > STOPPED) & (standing | (~behind & (head_on | astray)))
    too_close = ahead | (~behind & (astray | areas.in_intersection.take(state)))

    pair, moment = state // STEPS * count + seen % count, state % STEPS * AGENT_STEPS + look_ahead

    def worst_first_hit(counted: Tensor, penalty: Tensor) -> Tensor:
        first = moment.new_full((scenes * plans * count,), STEPS * AGENT_STEPS)
        first.scatter_reduce_(0, pair[counted], moment[counted], "amin")
        penalty = penalty * (counted & (moment == first[pair]))
        return penalty.new_zeros(scenes * plans).scatter_reduce_(0, state // STEPS, penalty, "amax").view(scenes, plans)

    no_collision = 1 - worst_first_hit(look_ahead == 0, at_fault * (1 - static.double() / 2))
    return no_collision, 1 - worst_first_hit(car.speed >= MOVING, too_close.double())


def _objects(scene: Scene) -> tuple[Boxes, Tensor]:
    """Boxes and presence, all ``[S, 50, A]``."""
    x, y, heading = scene.agent_pose[:, :, :AGENT_STEPS].permute(3, 0, 2, 1).double().contiguous()
    half_length, half_width = (
        (scene.agent_size.double().abs() / 2).movedim(-1, 0).unsqueeze(2).expand(2, *x.shape).contiguous()
    )
    return Boxes(x, y, heading.cos(), heading.sin(), half_length, half_width), objects_present(scene).mT.contiguous()


def _hits(ego: Ego, objects: Boxes, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Every overlap: flat indices into the car's ``[S, K, 41]`` and the objects' ``[S, 50, A]``, and the look-ahead."""
    plans, count = ego.x.shape[1], present.shape[2]
    # Cull by the bounding boxes of all that the car and each object cover over one look-ahead.
    sweep = ego.speed * (DT * LOOK_AHEADS[-1] / 2)
    car_bounds = ego.box(sweep, HALF_LENGTH + sweep).bounds()
    object_bounds = objects.bounds().masked_fill_(~present, torch.inf)
    swept = object_bounds[:, :, :STEPS]
    for steps in LOOK_AHEADS[1:]:
        swept = torch.minimum(swept, object_bounds[:, :, steps : steps + STEPS])
    near = swept[0, :, None] <= (1e-6 - car_bounds[2, ..., None])
    for side in (1, 2, 3):
        near &= swept[side, :, None] <= (1e-6 - car_bounds[side - 2, ..., None])

    look_aheads = torch.arange(0, LOOK_AHEADS.stop, LOOK_AHEADS.step, device=near.device).unsqueeze(1)
    found = []
    for pairs in near.flatten().nonzero()[:, 0].split(max(1, piece_size(near) // 32)):
        state = pairs // count
        seen = (state // (plans * STEPS) * AGENT_STEPS + state % STEPS + look_aheads) * count + pairs % count
        car = ego.take(state)
        gaps = separation(car.box(car.speed * DT * look_aheads), Boxes(*(values.take(seen) for values in objects)))
        which, pair = ((gaps <= TOUCH) & present.take(seen)).nonzero(as_tuple=True)
        found.append(torch.stack([state[pair], seen[which, pair], which * LOOK_AHEADS.step]))
    state, seen, look_ahead = torch.cat(found, 1)
    return state, seen, look_ahead
