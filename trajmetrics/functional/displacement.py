"""Average and final displacement errors."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation, mode_tables
from trajmetrics._core.forecast.groups import mean_and_std
from trajmetrics._core.forecast.mode_errors import Errors, Kind
from trajmetrics._core.forecast.modes import lowest, of_mode
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import DEFAULT_HORIZONS, Counts, Select, check_count, check_select
from trajmetrics._core.inputs.values import not_a_mask
from trajmetrics._core.tensors import Array, as_tensor, nan_or_zero, widen


def min_ade(errors: Errors, select: Select | None = None) -> Tensor:
    """`[S, N, H]`. By default the mode with the lowest ADE over the whole path serves every horizon."""
    if select == "fde" and errors.modes > 1:
        return errors.ade_of_nearest
    if select == "horizon" or errors.modes == 1 or not errors.horizons:
        return lowest(errors.ade)
    least, best = errors.ade[..., 0].min(-1, keepdim=True)
    return of_mode(errors.ade, best) + nan_or_zero(least)  # a choice that read a NaN spoils every horizon


def min_fde(errors: Errors, select: Select | None = None) -> Tensor:
    """`[S, N, H]`. By default the nearest mode is chosen again at each horizon."""
    if select in (None, "horizon") or errors.modes == 1:
        return lowest(errors.fde)
    least, best = (errors.ade if select == "ade" else errors.fde)[..., 0].min(-1, keepdim=True)
    return of_mode(errors.fde, best) + nan_or_zero(errors.fde.sum(-2) + least)


def compute_ade(
    pred_xyz: Array,
    gt_xyz: Array,
    timestep_horizon: int | None = None,
    only_xy: bool = True,
    *,
    valid_mask: Array | None = None,
) -> Tensor:
    """Each mode's average displacement error: its mean distance to the truth.

    `ade[k] = mean over t of |pred[k, t] - gt[t]|`, over the observed steps.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        timestep_horizon: Read only the first so many steps. A horizon above T is an error.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.

    Returns:
        Metres, shaped like `pred_xyz` without T and D. NaN where no step was observed.

    Examples:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> compute_ade(modes, torch.zeros(2, 2))
        tensor([1.5000, 2.0000])
    """
    return _per_mode("ade", pred_xyz, gt_xyz, timestep_horizon, only_xy, valid_mask)


def compute_fde(
    pred_xyz: Array,
    gt_xyz: Array,
    timestep_horizon: int | None = None,
    only_xy: bool = True,
    *,
    valid_mask: Array | None = None,
) -> Tensor:
    """Each mode's final displacement error: its distance to the truth at the end.

    `fde[k] = |pred[k, last] - gt[last]|`, where `last` is the last observed step.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        timestep_horizon: Read this step instead, counted from 1. A horizon above T is an error.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.

    Returns:
        Metres, shaped like `pred_xyz` without T and D. NaN where that step was not observed.

    Examples:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> compute_fde(modes, torch.zeros(2, 2))
        tensor([3., 2.])
    """
    return _per_mode("fde", pred_xyz, gt_xyz, timestep_horizon, only_xy, valid_mask)


def compute_minade(
    pred_xyz: Array,
    gt_xyz: Array,
    disable_summary: bool = False,
    timestep_horizons: Counts = DEFAULT_HORIZONS,
    only_xy: bool = True,
    time_step: float = 0.1,
    *,
    valid_mask: Array | None = None,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    select: Select | None = None,
) -> dict[str, Tensor]:
    """The average displacement error of the best of K modes.

    `min_ade = min over k of (mean over t of |pred[k, t] - gt[t]|)`, averaged over the N groups.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        disable_summary: Leave out the `_std` keys, the spread over N > 1 groups.
        timestep_horizons: Steps, counted from 1, that each get a `by_t` key. Those above T are skipped.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        time_step: Seconds between steps. It only names the `by_t` keys.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each, with `/k=`.
        select: Which mode is best. `"ade"`, the default, and `"fde"` choose once, by that error over the whole path.
            `"horizon"` chooses again for each key.

    Returns:
        Metres `[*batch]` under `min_ade`, `min_ade/by_t=3.0` and so on. NaN where the value does not exist.

    Examples:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> compute_minade(modes, torch.zeros(2, 2), timestep_horizons=[1])
        {'min_ade': tensor(1.5000), 'min_ade/by_t=0.1': tensor(0.)}
    """
    evaluation = Evaluation(("min_ade",), k, timestep_horizons, time_step, disable_summary)
    forecast, select = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy), check_select(select)
    return evaluation(lambda errors: min_ade(errors, select), forecast).as_dict()


def compute_minfde(
    pred_xyz: Array,
    gt_xyz: Array,
    disable_summary: bool = False,
    timestep_horizons: Counts = DEFAULT_HORIZONS,
    only_xy: bool = True,
    time_step: float = 0.1,
    *,
    valid_mask: Array | None = None,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    select: Select | None = None,
) -> dict[str, Tensor]:
    """The final displacement error of the best of K modes.

    `min_fde = min over k of |pred[k, last] - gt[last]|`, averaged over the N groups. `last` is the last observed step.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        disable_summary: Leave out the `_std` keys, the spread over N > 1 groups.
        timestep_horizons: Steps, counted from 1, that each get a `by_t` key. Those above T are skipped.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        time_step: Seconds between steps. It only names the `by_t` keys.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each, with `/k=`.
        select: Which mode is best. `"horizon"`, the default, chooses again for each key. `"ade"` and `"fde"` choose
            once, by that error over the whole path.

    Returns:
        Metres `[*batch]` under `min_fde`, `min_fde/by_t=3.0` and so on. NaN where the value does not exist.

    Examples:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> compute_minfde(modes, torch.zeros(2, 2), timestep_horizons=[1])
        {'min_fde': tensor(2.), 'min_fde/by_t=0.1': tensor(0.)}
    """
    names, endpoints_only = ("min_fde",), check_select(select) != "ade"
    evaluation = Evaluation(
        names, k, timestep_horizons, time_step, disable_summary, final_names=names, endpoints_only=endpoints_only
    )
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    return evaluation(lambda errors: min_fde(errors, select), forecast).as_dict()


def summarize_metric(metric: Mapping[str, Array], disable_summary: bool = False) -> dict[str, Tensor]:
    """The mean and the spread of each sample's values over its N groups.

    The spread is the population standard deviation, `sqrt(mean over n of (value[n] - mean)**2)`.

    Args:
        metric: Values `[B, N]` under any keys.
        disable_summary: Leave out the spread.

    Returns:
        The means `[B]` under the same keys and, if N > 1, the spreads `[B]` under `<key>_std`.

    Examples:
        >>> summarize_metric({"ade": torch.tensor([[1.0, 3.0]])})
        {'ade': tensor([2.]), 'ade_std': tensor([1.])}
    """
    summary = {}
    for key, value in metric.items():
        groups = widen(as_tensor(value, key))
        if groups.ndim != 2 or not groups.shape[1]:
            raise ValueError(f"summarize_metric takes [B, N] with N >= 1, but {key!r} is {tuple(groups.shape)}.")
        if disable_summary or groups.shape[1] == 1:
            summary[key] = groups.mean(1)
        else:
            summary[key], summary[f"{key}_std"] = mean_and_std(groups, 1)
    return summary


def _per_mode(
    kind: Kind, pred_xyz: Array, gt_xyz: Array, horizon: int | None, only_xy: bool, valid_mask: Array | None
) -> Tensor:
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, only_xy=only_xy)
    pred, gt, mask = forecast.pred, forecast.gt, forecast.mask
    if horizon is not None:
        horizon = check_count("timestep_horizon", horizon)
        if horizon > pred.shape[3]:
            raise ValueError(f"timestep_horizon={horizon} is beyond the T={pred.shape[3]} steps of the input.")
        steps = slice(horizon - 1 if kind == "fde" else 0, horizon)
        forecast = forecast.with_tensors(
            pred[:, :, :, steps], gt[:, :, :, steps], None if mask is None else mask[..., steps], None
        )
    (table,), scored, faults = mode_tables(forecast, [kind])
    for unusable in {**faults, **not_a_mask(mask), **({} if scored is None else {"unobserved": ~scored})}.values():
        table = table.masked_fill(unusable.view(-1, 1, 1), torch.nan)
    return table.view((*forecast.batch_shape, *forecast.mode_shape))
