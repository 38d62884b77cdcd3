"""minADE, minFDE and the speed-scaled match."""

from __future__ import annotations

import torch
from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.tensors import constants, nan_or_zero
from trajmetrics.leaderboards.waymo.inputs import Config, Groups


def minimum_errors(groups: Groups, config: Config) -> list[tuple[Tensor, Tensor]]:
    """For ADE and FDE: the value ``[G, H]`` of the best mode, and whether all members have one."""
    sampled = config.sampled_steps
    forecast = check_forecast(groups.pred, groups.track[:, :, sampled, :2].contiguous(), groups.valid[:, :, sampled])
    errors = Errors(forecast, tuple(step + 1 for step in config.measurement_steps))
    present, shape = groups.present[:, :, None, None], groups.present.shape
    results = []
    for table, support in ((errors.ade, errors.steps_observed), (errors.fde, errors.end_observed)):
        assert support is not None
        joint = table[:, 0, :, 1:].unflatten(0, shape).where(present, 0).sum(1) / present.sum(1)
        results.append((joint.amin(1), support[:, 0, 0, 1:].unflatten(0, shape).bool().all(1)))
    return results


def matches(groups: Groups, config: Config) -> Tensor:
    """``[G, K, H]``: 1 if every member of the mode ends inside its box around the truth, else 0; NaN stays NaN."""
    steps = constants(config.measurement_steps, groups.pred)
    truth = groups.track[:, :, config.sampled_steps].index_select(2, steps).double().unsqueeze(2)
    points = groups.pred.index_select(3, steps).double()
    dx, dy = points[..., 0] - truth[..., 0], points[..., 1] - truth[..., 1]
    cos, sin = truth[..., 4].cos(), truth[..., 4].sin()

    # The official settings are float32, and the speed is read even from an invalid step.
    lateral, longitudinal, (slow, fast), (least, most) = (
        constants(values, points, torch.float32).double()
        for values in (
            config.lateral_miss_thresholds,
            config.longitudinal_miss_thresholds,
            config.speed_bounds,
            config.speed_scales,
        )
    )
    speed = without_nan_padding(groups, config.track_history_samples)[..., 5:].double().square().sum(-1).sqrt()
    scale = (least + (most - least) * ((speed - slow) / (fast - slow)).clamp(0, 1))[:, :, None, None]
    excess = torch.maximum(
        (dx * cos + dy * sin).abs() / scale - longitudinal, (dy * cos - dx * sin).abs() / scale - lateral
    ).amax(1)
    return nan_or_zero(excess) + (excess <= 0)


def without_nan_padding(groups: Groups, steps: int | slice) -> Tensor:
    """The members' states, with NaN at invalid steps as the 0 that the dataset's Scenario records hold there."""
    states = groups.track[:, :, steps]
    return states.masked_fill(states.isnan() & ~groups.valid[:, :, steps, None], 0)
