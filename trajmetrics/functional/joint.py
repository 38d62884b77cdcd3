"""Metrics of whole scenes, in which mode k of every agent makes up world k."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.forecast.encounters import collided
from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.worlds import Worlds
from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import Counts, check_ks, check_positive
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array


@needs_float64
def compute_joint_minade(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    scene_index: Array | None = None,
    k: Counts = None,
    only_xy: bool = True,
) -> dict[str, Tensor]:
    """The mean average displacement error of a scene's agents in its best world.

    World k is mode k of every agent: `joint_min_ade = min over k of (mean over agents of ade[agent, k])`.

    Args:
        pred_xyz: Predicted positions in metres, `[B, A, K, T, D]`, or `[B, K, T, D]` with `scene_index`.
        gt_xyz: Recorded positions in metres, `[B, A, T, D]` or `[B, T, D]`.
        valid_mask: Like `gt_xyz` without D, true where observed. An agent with no observed step is padding.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        scene_index: Integers `[B]`, the scene of each row. Without it, the input is padded as `[B, A, ...]`.
        k: Keep the k best-scored worlds. A scene whose rows differ in their scores is then NaN.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.

    Returns:
        Metres under `joint_min_ade`: `[B]`, or one for each distinct `scene_index` in ascending order.

    Examples:
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[2.0, 0.0]]], [[[2.0, 0.0]], [[0.0, 0.0]]]])  # each agent has a hit
        >>> compute_joint_minade(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        {'joint_min_ade': tensor([1.])}
    """
    return _per_scene("ade", check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy), scene_index, k)


@needs_float64
def compute_joint_minfde(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    scene_index: Array | None = None,
    k: Counts = None,
    only_xy: bool = True,
) -> dict[str, Tensor]:
    """The mean final displacement error of a scene's agents in its best world.

    World k is mode k of every agent: `joint_min_fde = min over k of (mean over agents of fde[agent, k])`.

    Args:
        pred_xyz: Predicted positions in metres, `[B, A, K, T, D]`, or `[B, K, T, D]` with `scene_index`.
        gt_xyz: Recorded positions in metres, `[B, A, T, D]` or `[B, T, D]`.
        valid_mask: Like `gt_xyz` without D, true where observed. An agent with no observed step is padding.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        scene_index: Integers `[B]`, the scene of each row. Without it, the input is padded as `[B, A, ...]`.
        k: Keep the k best-scored worlds. A scene whose rows differ in their scores is then NaN.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.

    Returns:
        Metres under `joint_min_fde`: `[B]`, or one for each distinct `scene_index` in ascending order.

    Examples:
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[2.0, 0.0]]], [[[2.0, 0.0]], [[0.0, 0.0]]]])  # each agent has a hit
        >>> compute_joint_minfde(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        {'joint_min_fde': tensor([1.])}
    """
    return _per_scene("fde", check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy), scene_index, k)


@needs_float64
def compute_agent_collision_rate(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    scene_index: Array | None = None,
    k: Counts = None,
    threshold: float = 1.0,
    between_steps: bool = False,
) -> dict[str, Tensor]:
    """The share of the kept worlds in which an agent comes too near another predicted one.

    An agent collides in world k if `|pred[agent, k, t] - pred[other, k, t]| < threshold` for some step and some
    other agent of its scene.

    Args:
        pred_xyz: Predicted positions in metres, `[B, A, K, T, D]`, or `[B, K, T, D]` with `scene_index`.
        gt_xyz: `[B, A, T, D]` or `[B, T, D]`. Only its shape is read, to tell agents from modes.
        valid_mask: Like `gt_xyz` without D, true where observed. An agent with no observed step is padding.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        scene_index: Integers `[B]`, the scene of each row. Without it, the input is padded as `[B, A, ...]`.
        k: Keep the k best-scored worlds. A scene whose rows differ in their scores is then NaN.
        threshold: The distance between centres, in metres, below which two agents collide.
        between_steps: Also test the straight moves between steps.

    Returns:
        A share for each agent, `[B, A]` or `[B]`, under `agent_collision_rate`.

    Examples:
        >>> modes = torch.tensor([[[[0.0, 0.0]], [[0.0, 0.0]]], [[[0.5, 0.0]], [[9.0, 0.0]]]])  # they meet in world 0
        >>> compute_agent_collision_rate(modes, torch.zeros(2, 1, 2), scene_index=torch.tensor([0, 0]))
        {'agent_collision_rate': tensor([0.5000, 0.5000])}
    """
    forecast, ks = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits), check_ks(k)
    scenes = check_scene_index(scene_index, forecast.batch_shape, forecast.pred)
    return agent_collisions(forecast, scenes, ks, check_positive("threshold", threshold), between_steps).as_dict()


def joint_minimum(kind: Kind, forecast: Forecast, scene_index: Tensor | None, ks: tuple[int | None, ...]) -> Scores:
    worlds = Worlds(forecast, scene_index, [kind], ranked=ks != (None,))
    return worlds.per_scene([key_name(f"joint_min_{kind}", k) for k in ks], [worlds.best(kind, k)[0] for k in ks])


def agent_collisions(
    forecast: Forecast,
    scene_index: Tensor | None,
    ks: tuple[int | None, ...],
    threshold: float,
    between_steps: bool,
    per_scene: bool = False,
) -> Scores:
    # The predictions stand in for the truth, so that it is their precision that is checked.
    forecast = forecast.changed(
        gt=forecast.pred[:, :1, :1].to(torch.promote_types(forecast.pred.dtype, forecast.gt.dtype))
    )
    worlds = Worlds(forecast, scene_index, [], ranked=ks != (None,))
    kept = torch.arange(forecast.pred.shape[-3], device=forecast.pred.device)[: ks[-1]]
    hits = collided(worlds, kept.expand(len(worlds.sizes), worlds.groups, -1), threshold, between_steps)
    keys, rates = [key_name("agent_collision_rate", k) for k in ks], [hits[..., :k].mean(-1, keepdim=True) for k in ks]
    if per_scene:
        return worlds.per_scene(keys, [worlds.mean(rate) for rate in rates])
    return worlds.per_agent(keys, rates)._replace(faults=worlds.faults | worlds.input_faults)


def _per_scene(kind: Kind, forecast: Forecast, scene_index: Array | None, k: Counts) -> dict[str, Tensor]:
    scenes = check_scene_index(scene_index, forecast.batch_shape, forecast.pred)
    values = joint_minimum(kind, forecast, scenes, check_ks(k)).as_dict()
    if scenes is None:
        return values
    slots = torch.searchsorted(scenes.sort().values, scenes.unique())
    return {key: value[slots] for key, value in values.items()}
