"""The car against the objects: at-fault collisions and time to collision."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from trajmetrics._core.geometry.boxes import TOUCH, Boxes, separation
from trajmetrics._core.pieces import piece_size
from trajmetrics._core.tensors import constants
from trajmetrics.leaderboards.navsim.ego import AXLE_TO_CENTRE, HALF_LENGTH, Ego, Frame
from trajmetrics.leaderboards.navsim.fields import AGENT_STEPS, STATIC, STEPS
from trajmetrics.leaderboards.navsim.road import Road
from trajmetrics.leaderboards.navsim.rollout import DT
from trajmetrics.leaderboards.navsim.scene import Scene, objects_present

LOOK_AHEADS = (0, 3, 6, 9)  # in steps; 0 is the collision itself
STOPPED, MOVING = 0.05, 0.005  # m/s: for blame, and for the time to collision
MARGIN = 0.01  # metres; more than float32 loses in the bounding boxes
# A moment is a step times 16, plus a look-ahead.
NEVER = 16 * STEPS


def collision_scores(road: Road) -> Tensor:
    """`[2, S, K]`: NC (1, 0.5 or 0) and TTC (1 or 0). For each, an object is judged once, at its first hit."""
    ego, scene = road.ego, road.scene
    _, scenes, plans = ego.x.shape
    sweep = ego.speed * (DT * LOOK_AHEADS[-1] / 2)
    swept = ego.box(sweep, HALF_LENGTH + sweep).bounds().float().sub_(MARGIN)  # all that a car covers in a look-ahead
    reached = swept.amin(-1)
    agents, objects = _objects_in_reach(scene, road.frame, reached.amin(1))
    agent_scene = agents // max(1, scene.agent_type.shape[1])
    first = _first_hits(ego, swept, reached, objects, agent_scene)
    if scene.version == 2:  # it removes what overlaps the car at the start, and looks no further than 4 s
        first[1].masked_fill_(first[1] >= 16 * (STEPS - LOOK_AHEADS[-1]), NEVER)
        first.masked_fill_(first[0] == 0, NEVER)

    scores = ego.x.new_ones(2 * scenes * plans)
    for_ttc, agent, plan = (first < NEVER).nonzero(as_tuple=True)
    if len(plan):
        moment, plan = first[for_ttc, agent, plan], agent_scene[agent] * plans + plan
        step = moment >> 4
        other = _take(objects, agent * AGENT_STEPS + step + (moment & 15))
        score = _judge(road, step * (scenes * plans) + plan, other, agents[agent], for_ttc.bool())
        scores.scatter_reduce_(0, for_ttc * (scenes * plans) + plan, score, "amin")
    return scores.view(2, scenes, plans)


def _judge(road: Road, state: Tensor, other: Boxes, agent: Tensor, for_ttc: Tensor) -> Tensor:
    """The score that each first hit leaves."""
    car, scene = road.ego.take(state), road.scene
    forward, left = car.box(-AXLE_TO_CENTRE).local(other.x, other.y)  # bearings start at the rear axle
    cone = math.cos(math.radians(30)) * torch.hypot(forward, left)
    ahead, not_behind = forward > cone, forward >= -cone
    static = scene.agent_type.take(agent) == STATIC
    standing = static | (scene.agent_speed.take(agent).double() <= STOPPED)
    head_on = separation(car.box(HALF_LENGTH, half_length=0.0), other) <= TOUCH
    counts = for_ttc | (car.speed > STOPPED)
    at_fault = ahead.where(for_ttc, standing | (not_behind & head_on)) | (not_behind & road.off_road.take(state))

    sideways = (counts & not_behind & ~at_fault).nonzero()[:, 0]
    if len(sideways):  # only these few need the lanes
        several_lanes, in_intersection = road.lanes_at(state[sideways])
        at_fault[sideways] = several_lanes | (in_intersection & for_ttc[sideways])
    return 1 - (counts & at_fault) * (1 - (static & ~for_ttc).double() / 2)


def _objects_in_reach(scene: Scene, frame: Frame, bounds: Tensor) -> tuple[Tensor, Boxes]:
    """The objects that ever meet `bounds` `[4, S]`: flat indices into `[S, A]`, and boxes `[n, 50]`, NaN if absent."""
    present = objects_present(scene)
    x, y, heading = scene.agent_pose[:, :, : present.shape[-1]].double().unbind(-1)
    x, y = frame.local(x, y)
    x.masked_fill_(~present, torch.nan)
    low_x, low_y, high_x, high_y = bounds.double()[..., None, None]
    outside = (x - x.clamp(low_x, -high_x)).square_().add_((y - y.clamp(low_y, -high_y)).square_())
    halves = scene.agent_size.double().abs() / 2
    agents = (outside.nan_to_num_(torch.inf).amin(-1) <= halves.square().sum(-1)).flatten().nonzero()[:, 0]

    poses = torch.stack([values.flatten(0, 1).index_select(0, agents) for values in (x, y, heading)])
    poses[2] -= frame.heading.index_select(0, agents // max(1, x.shape[1])).unsqueeze(1)
    x, y, heading = pad(poses, (0, AGENT_STEPS - poses.shape[-1]), value=torch.nan)
    half_length, half_width = halves.flatten(0, 1).index_select(0, agents).t()[..., None].repeat(1, 1, AGENT_STEPS)
    return agents, Boxes(x, y, heading.cos(), heading.sin(), half_length, half_width)


def _first_hits(ego: Ego, swept: Tensor, reached: Tensor, objects: Boxes, agent_scene: Tensor) -> Tensor:
    """`[2, n, K]`: the moment of each object's first contact with each plan, and of its first hit while looking ahead.

    Bounding boxes narrow the search twice: to the steps where an object is near any plan, then to the plans.
    """
    _, scenes, plans = ego.x.shape
    bounds = objects.bounds().float().nan_to_num_(torch.inf).roll(2, 0)
    passed = torch.stack([bounds[..., ahead : ahead + STEPS] for ahead in LOOK_AHEADS]).amin(0)
    agent, step = ((passed + reached.mT.index_select(1, agent_scene)).amax(0) <= 0).nonzero(as_tuple=True)
    rows, seen, passed = step * scenes + agent_scene[agent], agent * AGENT_STEPS + step, passed[:, agent, step, None]

    # How long before NEVER each hit comes, and 0 for none: the CPU is far quicker with floats than with booleans.
    lead = ego.x.new_zeros(2, len(agent_scene) * plans)
    look_aheads, swept = constants(LOOK_AHEADS, agent).unsqueeze(1), swept.flatten(1, 2)
    leads, steps_ahead = (NEVER - 16 * step).double(), look_aheads.double()
    size = max(1, piece_size(agent) // (4 * plans))
    for start in range(0, len(agent), size):
        piece = slice(start, start + size)
        near = swept.index_select(1, rows[piece]).add_(passed[:, piece]).amax(0) <= 0
        for pairs in near.nonzero().split(max(1, piece_size(agent) // 64)):
            entry, plan = pairs.t().contiguous()
            row, at, who, left = (values[piece].index_select(0, entry) for values in (rows, seen, agent, leads))
            car, pair = ego.take(plan.add(row, alpha=plans)), plan.add(who, alpha=plans)
            gaps = separation(car.box(car.speed * (DT * steps_ahead)), _take(objects, at + look_aheads))
            hits = gaps.le_(TOUCH).mul_(left - steps_ahead)
            lead[0].scatter_reduce_(0, pair, hits[0], "amax")
            lead[1].scatter_reduce_(0, pair, hits.amax(0).mul_(car.speed.ge_(MOVING)), "amax")
    return (NEVER - lead).long().view(2, len(agent_scene), plans)


def _take(boxes: Boxes, flat_index: Tensor) -> Boxes:
    return Boxes(*(values.flatten().index_select(0, flat_index.flatten()).view_as(flat_index) for values in boxes))
