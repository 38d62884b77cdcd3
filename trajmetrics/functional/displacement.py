"""Average and final displacement errors."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from trajmetrics._core.forecast.groups import mean_and_std
from trajmetrics._core.forecast.mode_errors import Kind, ModeErrors, work_size
from trajmetrics._core.forecast.rules import Rule, RuleSet
from trajmetrics._core.inputs.arrays import check_coordinates
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import DEFAULT_HORIZONS, Counts, Select, check_count, check_select
from trajmetrics._core.pieces import in_pieces
from trajmetrics._core.tensors import Array, as_tensor, widen


def compute_ade(
    pred_xyz: Array,
    gt_xyz: Array,
    timestep_horizon: int | None = None,
    only_xy: bool = True,
    *,
    valid_mask: Array | None = None,
) -> Tensor:
    """Each mode's mean distance to the truth over the observed steps.

    Args:
        pred_xyz: Predicted positions in metres, ``[*batch, N, K, T, D]``; N, or N and K, may be left out.
        gt_xyz: Recorded positions, ``[*batch, T, D]``.
        timestep_horizon: Read only the first so many steps. Above T is an error.
        only_xy: Read channels 0 and 1 alone.
        valid_mask: ``[*batch, T]``, true or nonzero where the truth was observed.

    Returns:
        Metres, shaped like ``pred_xyz`` without T and D. NaN where no step was observed.

    Example:
        >>> compute_ade(torch.tensor([[[1.0, 0.0], [3.0, 4.0]]]), torch.zeros(2, 2))
        tensor([3.])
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
    """Each mode's distance to the truth at the last observed step, or at step ``timestep_horizon``.

    Arguments and shape are those of :func:`compute_ade`. NaN where that step was not observed.

    Example:
        >>> compute_fde(torch.tensor([[[1.0, 0.0], [3.0, 4.0]]]), torch.zeros(2, 2))
        tensor([5.])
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
    """The ADE of the best of K modes, averaged over the N groups.

    Args:
        pred_xyz, gt_xyz, only_xy, valid_mask: As in :func:`compute_ade`.
        disable_summary: Leave out the ``_std`` keys, the spread over N > 1 groups.
        timestep_horizons: Steps, counted from 1, that each get a ``by_t`` key. Those above T are skipped.
        time_step: Seconds between steps, for the key names.
        probs, logits: Mode scores, shaped like ``pred_xyz`` without T and D. Give one at most.
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each.
        select: ``"ade"`` (the default) or ``"fde"`` choose the best mode once; ``"horizon"`` for each key anew.

    Returns:
        Metres, ``[*batch]`` for each key. NaN where the value does not exist.

    Example:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])
        >>> compute_minade(modes, torch.zeros(2, 2), timestep_horizons=[1])
        {'min_ade': tensor(1.5000), 'min_ade/by_t=0.1': tensor(0.)}
    """
    rules = RuleSet([best_mode("ade", select)], k, timestep_horizons, time_step, disable_summary)
    return rules(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)).as_dict()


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
    """The FDE of the best of K modes. As :func:`compute_minade`, but ``select`` defaults to ``"horizon"``."""
    rules = RuleSet([best_mode("fde", select)], k, timestep_horizons, time_step, disable_summary)
    return rules(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)).as_dict()


def summarize_metric(metric: Mapping[str, Array], disable_summary: bool = False) -> dict[str, Tensor]:
    """``{key: [B, N]}`` to the mean over the N groups and, if N > 1, ``key_std``: their population deviation."""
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


def average_mode(kind: Kind) -> Rule:
    """The rule behind the keys ``ade`` and ``fde``."""
    return Rule(kind, partial(_average, kind), kind, endpoints_only=kind == "fde")


def best_mode(kind: Kind, select: Select | None = None) -> Rule:
    """The rule behind the keys ``min_ade`` and ``min_fde``."""
    select = check_select(select) or ("ade" if kind == "ade" else "horizon")
    return Rule(f"min_{kind}", partial(_best, kind, select), kind, endpoints_only="ade" not in (kind, select))


def _average(kind: Kind, errors: ModeErrors, k: int | None) -> Tensor:
    return errors.average(kind, k)


def _best(kind: Kind, select: Select, errors: ModeErrors, k: int | None) -> Tensor:
    return errors.best(kind, select, k)


def _per_mode(
    kind: Kind, pred_xyz: Array, gt_xyz: Array, horizon: int | None, only_xy: bool, valid_mask: Array | None
) -> Tensor:
    pred_xyz = check_coordinates(pred_xyz, "pred_xyz")
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, only_xy=only_xy)
    if horizon is not None:
        horizon = check_count("timestep_horizon", horizon)
        if horizon > pred_xyz.shape[-2]:
            raise ValueError(f"timestep_horizon={horizon} is beyond the T={pred_xyz.shape[-2]} steps of the input.")
        forecast = forecast.cut(horizon - 1 if kind == "fde" else 0, horizon)
    return _mode_errors(forecast, kind).view(pred_xyz.shape[:-2])


def _mode_errors(forecast: Forecast, kind: Kind) -> Tensor:
    """``[*batch, *modes, 1]``: each mode's error over the whole path; NaN where nothing was observed."""

    def measure(*tensors: Tensor) -> tuple[Tensor]:
        errors = ModeErrors(forecast.with_tensors(*tensors))
        table, support = errors.table(kind), errors.support(kind)
        return (table if support is None else table.where(support.bool(), torch.nan),)

    return in_pieces(measure, forecast.tensors, forecast.batch_ndim, work_size(forecast, kind == "fde"))[0]
