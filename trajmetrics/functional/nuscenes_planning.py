"""nuScenes' open-loop L2 error and collision rate, as each of five papers defines them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import distances
from trajmetrics._core.inputs.arrays import check_positions, check_shape, check_truth
from trajmetrics._core.inputs.options import check_choice
from trajmetrics._core.inputs.values import far_from_origin, not_a_mask
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array, as_tensor, constants, widen
from trajmetrics.functional.footprints import COARSE_GRID, FINE_GRID, box_hits, turned_hits, upright_hits

STEPS, TIME_STEP, HORIZONS = 6, 0.5, (2, 4, 6)
L2_KEYS, COLLISION_KEYS = (
    (name, *(key_name(name, seconds=steps * TIME_STEP) for steps in HORIZONS)) for name in ("l2", "collision_rate")
)
BAD_OBSTACLE = "NaN or inf in a box that is present, or in the occupancy under the ego (mask padding with boxes_valid)"

OverTime = Literal["at", "mean", "any"]


class Protocol(NamedTuple):
    l2: OverTime
    collision: OverTime
    keeps_incomplete: bool
    hits: Callable[..., Tensor]
    grid: int | None  # the side of the occupancy grid; None for boxes


PROTOCOLS = {
    "uniad": Protocol("at", "at", True, partial(upright_hits, signs=(1, 1), first_row=97), COARSE_GRID),
    "stp3": Protocol("mean", "mean", False, partial(upright_hits, signs=(-1, 1), first_row=97), COARSE_GRID),
    "vad": Protocol("mean", "mean", False, partial(upright_hits, signs=(1, -1), first_row=96), COARSE_GRID),
    "sparsedrive": Protocol("mean", "mean", False, box_hits, None),
    "bevplanner": Protocol("mean", "any", False, turned_hits, FINE_GRID),
}


def compute_nuscenes_planning(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    protocol: str,
    occupancy: Array | None = None,
    boxes: Array | None = None,
    boxes_valid: Array | None = None,
) -> dict[str, Tensor]:
    """The L2 error and the collisions of each plan, by one of nuScenes' open-loop protocols.

    At each step, `l2` is the planar distance to the logged position, and a collision is counted if the planned
    footprint meets an obstacle and the logged one does not. `"uniad"` reports the step at the horizon, and the others
    the mean of the steps up to it, except that `"bevplanner"` asks whether any of those steps collides.

    Args:
        pred_xyz: One plan for each sample, `[*batch, 6, D]`, in metres at 0.5 to 3 s. x points right and y forward;
            for `"bevplanner"`, x points forward and y left. Further channels are ignored.
        gt_xyz: The logged path, `[*batch, 6, D]`.
        valid_mask: True where the log has that step, `[*batch, 6]`. `"uniad"` counts a missing step as an error of 0
            and still tests the plan for a collision there. The others drop the sample.
        protocol: `"uniad"`, `"stp3"`, `"vad"`, `"sparsedrive"` or `"bevplanner"`.
        occupancy: The protocol's own grid, nonzero where occupied: `[*batch, 6, 200, 200]`, or for `"bevplanner"`
            `[*batch, 6, 1000, 1000]`.
        boxes: For `"sparsedrive"`, `[*batch, 6, A, 5]`: x, y, heading in radians, length and width.
        boxes_valid: True where a box is present, `[*batch, 6, A]`. Without it, a box with a NaN centre is absent.
            A box of size 0 always is.

    Returns:
        `l2` in metres and, given obstacles, `collision_rate` as a fraction, each `[*batch]`: with `/by_t=1.0`, `2.0`
        and `3.0`, and alone as the mean of those three. A dropped sample is NaN. `l2` is differentiable.

    Examples:
        >>> gt = torch.zeros(6, 2)
        >>> pred = torch.arange(1.0, 7.0)[:, None] * torch.tensor([0.0, 1.0])  # errors of 1 to 6 m
        >>> [compute_nuscenes_planning(pred, gt, protocol=name)["l2/by_t=3.0"] for name in ("uniad", "stp3")]
        [tensor(6.), tensor(3.5000)]
    """
    return planning_scores(
        check_protocol(protocol), pred_xyz, gt_xyz, valid_mask, occupancy, boxes, boxes_valid
    ).as_dict()


def check_protocol(protocol: str) -> str:
    return check_choice("protocol", protocol, tuple(PROTOCOLS))


def planning_scores(
    protocol: str,
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None,
    occupancy: Array | None,
    boxes: Array | None,
    boxes_valid: Array | None,
) -> Scores:
    rules = PROTOCOLS[protocol]
    pred, gt = _check_paths(pred_xyz, gt_xyz)
    obstacles = _check_obstacles(protocol, occupancy, boxes, boxes_valid, gt)
    mask = valid_mask
    if mask is not None:
        mask = check_shape(mask, "valid_mask", gt.shape[:-1], "[*batch, 6], like gt_xyz without D", gt)
    batch = gt.shape[:-2]
    rows = [t if t is None else t.reshape(batch.numel(), *t.shape[len(batch) :]) for t in (pred, gt, mask, *obstacles)]
    return _scores(rules, *rows).shaped(batch)  # type: ignore[arg-type]


def _scores(rules: Protocol, pred: Tensor, gt: Tensor, mask: Tensor | None, *obstacles: Tensor | None) -> Scores:
    """For one axis of samples."""
    observed, exists = None if mask is None else mask.bool(), None
    if observed is not None:
        gt = gt.where(observed.unsqueeze(-1), 0)  # UniAD tests the origin in place of a missing step
        exists = None if rules.keeps_incomplete else observed.all(-1, keepdim=True)
    refusals = far_from_origin(gt, exists) | not_a_mask(mask)
    dtype = torch.promote_types(pred.dtype, gt.dtype)
    pred, gt = pred.to(dtype), gt.to(dtype)
    l2 = _by_horizon(distances(pred, gt, 2, observed), rules.l2)
    if not obstacles:
        return Scores(L2_KEYS, l2, exists).refusing(refusals)

    paths = torch.stack([pred.detach(), gt.detach()], -2)
    assert obstacles[0] is not None
    tests = {COARSE_GRID: 32, FINE_GRID: 738, None: 4 * obstacles[0].shape[-2]}[rules.grid]  # for each waypoint
    with torch.no_grad():
        (hits,) = in_pieces(lambda *piece: [rules.hits(*piece)], [paths, *obstacles], 1, paths.numel() * tests)
    planned, logged = hits.unbind(-1)
    values = torch.cat([l2, _by_horizon(planned * (1 - logged), rules.collision)], -1)
    bad = (hits.flatten(1).sum(1).isnan() & paths.flatten(1).sum(1).isfinite()).unsqueeze(-1)
    scores = Scores(L2_KEYS + COLLISION_KEYS, values, exists, {BAD_OBSTACLE: bad if exists is None else bad & exists})
    for fault, marks in not_a_mask(obstacles[1] if rules.grid is None else None).items():
        refusals[fault] = refusals.get(fault, marks) | marks
    return scores.refusing(refusals)


def _by_horizon(steps: Tensor, rule: OverTime) -> Tensor:
    """From `[..., 6]` to `[..., 4]`: the mean over the horizons, then each horizon."""
    first, second = steps[..., 0::2], steps[..., 1::2]  # the two steps of each second
    if rule == "at":
        values = second
    else:
        join = torch.add if rule == "mean" else torch.maximum
        one, two, three = join(first, second).unbind(-1)
        two = join(one, two)
        values = torch.stack([one, two, join(two, three)], -1)
        values = values / constants(HORIZONS, values, values.dtype) if rule == "mean" else values
    one, two, three = values.unbind(-1)
    return torch.stack([(one + two + three) / 3, one, two, three], -1)


def _check_paths(pred_xyz: Array, gt_xyz: Array) -> tuple[Tensor, Tensor]:
    """x and y of both."""
    pred = check_positions(pred_xyz, "pred_xyz")
    gt = check_truth(gt_xyz, "gt_xyz", pred)
    shapes = f"got pred_xyz {tuple(pred.shape)} and gt_xyz {tuple(gt.shape)}"
    if pred.shape[:-1] == (*gt.shape[:-2], 1, STEPS):
        pred = pred.squeeze(-3)
    if pred.shape[:-1] != gt.shape[:-1] or gt.shape[-2] != STEPS or min(pred.shape[-1], gt.shape[-1]) < 2:
        hint = ""
        if pred.ndim > gt.ndim:
            hint = " If pred_xyz holds several modes, pick the one that the planner would drive."
        elif STEPS + 1 in (pred.shape[-2], gt.shape[-2]):
            hint = " If the present is the first step, slice it off: [..., 1:, :]."
        raise ValueError(
            "pred_xyz and gt_xyz must both be [*batch, 6, D]: x and y of one path at 0.5, 1.0 ... 3.0 s, with the "
            f"same batch axes; {shapes}.{hint}"
        )
    return widen(as_tensor(pred, "pred_xyz", gt)[..., :2]), gt[..., :2]


def _check_obstacles(
    protocol: str, occupancy: Array | None, boxes: Array | None, boxes_valid: Array | None, gt: Tensor
) -> list[Tensor | None]:
    """What the protocol's test takes after the paths; nothing if no obstacles were given."""
    side, steps = PROTOCOLS[protocol].grid, gt.shape[:-1]
    if side is not None:
        if boxes is not None or boxes_valid is not None:
            raise ValueError(
                f"The {protocol!r} protocol takes occupancy=, not boxes: its grids fatten each box, so exact boxes "
                "give other numbers. 'sparsedrive' is the protocol that tests boxes."
            )
        rule = f"[*batch, 6, {side}, {side}] for {protocol!r}, one grid for each future step and none for the present"
        return [] if occupancy is None else [check_shape(occupancy, "occupancy", (*steps, side, side), rule, gt)]
    if occupancy is not None:
        raise ValueError(f"The {protocol!r} protocol takes boxes=, not occupancy: it tests exact rectangles.")
    if boxes is None:
        if boxes_valid is not None:
            raise ValueError("boxes_valid was given without boxes.")
        return []
    boxes = check_truth(boxes, "boxes", gt)
    if boxes.shape[:-2] != steps or boxes.shape[-1] != 5:
        raise ValueError(
            "boxes must be [*batch, 6, A, 5], steps before objects, with x, y, heading, length and width; "
            f"got {tuple(boxes.shape)} for gt_xyz with the batch axes {tuple(steps[:-1])}."
        )
    if boxes_valid is None:
        return [boxes, None]
    return [boxes, check_shape(boxes_valid, "boxes_valid", boxes.shape[:-1], "[*batch, 6, A]", gt)]
