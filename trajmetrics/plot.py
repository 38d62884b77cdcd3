"""Pictures of single samples, from above. Error curves come from `metric.plot()`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from trajmetrics._core.forecast.distances import last_observed
from trajmetrics._core.inputs.arrays import check_positions
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import check_choice, check_count
from trajmetrics._core.inputs.probabilities import probabilities
from trajmetrics._core.tensors import Array
from trajmetrics.functional import compute_ade, compute_fde, compute_minade, compute_minfde
from trajmetrics.metrics.curves import literal

try:
    import numpy as np
    from matplotlib import pyplot as plt
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('Plots need matplotlib. In a clone of trajmetrics: pip install ".[plot]"') from error

__all__ = ["plot_scene", "plot_worst"]

_ERRORS = {"ade": compute_ade, "fde": compute_fde}
_MINIMA = {"ade": compute_minade, "fde": compute_minfde}


def plot_scene(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    history: Array | None = None,
    probs: Array | None = None,
    logits: Array | None = None,
    select: Literal["ade", "fde"] = "fde",
    ax: Any = None,
) -> tuple[Any, Any]:
    """Draw one sample: its history, its truth with the gaps, the modes shaded by score, and the best mode marked.

    Args:
        pred_xyz: Predicted positions in metres: `[K, T, D]`, `[T, D]` or `[N, K, T, D]`.
        gt_xyz: Recorded positions in metres, `[T, D]`.
        valid_mask: `[T]`, true or nonzero where the truth was observed.
        history: Past positions in metres, `[H, D]`, NaN where not observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        select: The error that the best mode has least of, `"fde"` or `"ade"`.
        ax: The matplotlib axes to draw in. By default a new figure is made.

    Returns:
        The figure and the axes.

    Examples:
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> figure, ax = plot_scene(modes, torch.zeros(2, 2))
        >>> ax.get_title()
        'minFDE 2.00 m'
        >>> plt.close(figure)
    """
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits)
    if forecast.batch_shape:
        raise ValueError(f"plot_scene draws one sample, but the batch is {tuple(forecast.batch_shape)}: index it.")
    past = None if history is None else _histories(history, ())
    modes, truth = _on_host(forecast.pred.flatten(0, -3)), _on_host(forecast.gt.flatten(0, -2))
    observed = None if forecast.mask is None else forecast.mask.bool().flatten().cpu()
    lowest = _lowest_error(_on_host(forecast.pred[0]), truth, observed, select)
    errors = _ERRORS[select](modes, truth, valid_mask=observed)
    shades = torch.ones(len(modes))
    if forecast.scores is not None:
        shades = _on_host(probabilities(forecast.scores, forecast.are_logits), None).flatten()
        if (shades < 0).any():
            raise ValueError("probs is negative: pass raw scores and log-probabilities as logits=.")
        shades = (shades / shades.max()).nan_to_num(0)

    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    if past is not None:
        ax.plot(*past.t(), ".-", color="0.55", markersize=3, label="history")
    for mode, (path, shade) in enumerate(zip(modes, shades.tolist())):
        label = "modes" if mode == shades.argmax() else None
        ax.plot(*path.t(), "o-", markevery=[-1], markersize=4, color="C0", alpha=0.2 + 0.7 * shade, label=label)
    if not errors.isnan().any():
        end = -1 if observed is None else int(last_observed(observed))  # the star is where the FDE is taken
        ax.plot(*modes[errors.argmin()].t(), "*--", markevery=[end], markersize=13, color="C1", label="best mode")
    truth = truth if observed is None else truth.where(observed[:, None], torch.nan)
    ax.plot(*truth.t(), ".-", color="black", markersize=3, linewidth=1, label="truth")
    ax.set(xlabel="x (m)", ylabel="y (m)", title=f"min{select.upper()} {lowest:.2f} m")
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend(fontsize="small")
    return ax.figure, ax


def plot_worst(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    history: Array | None = None,
    probs: Array | None = None,
    logits: Array | None = None,
    select: Literal["ade", "fde"] = "fde",
    count: int = 6,
    ids: Sequence[Any] | Array | None = None,
    ax: Any = None,
) -> tuple[Any, Any]:
    """Draw a grid of `plot_scene` for the samples of a batch whose best mode is worst. NaN comes first.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        history: Past positions in metres, `[*batch, H, D]`, NaN where not observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        select: The error by which modes and samples are ranked, `"fde"` or `"ade"`.
        count: How many samples to show.
        ids: A title for each row of the batch, instead of its index.
        ax: An array of matplotlib axes. Each gets one sample, whatever `count` is.

    Returns:
        The figure and a list of the axes.

    Examples:
        >>> pred = torch.tensor([[[1.0, 0.0]], [[3.0, 4.0]]])  # two samples of one step
        >>> figure, axes = plot_worst(pred, torch.zeros(2, 1, 2), count=1, ids=["near", "far"])
        >>> axes[0].get_title().splitlines()
        ['far', 'minFDE 5.00 m']
        >>> plt.close(figure)
    """
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits)
    batch = forecast.batch_shape
    if not batch or (ids is not None and len(ids) != batch[0]):
        raise ValueError(f"plot_worst needs a batch, and any ids for each of its rows; the batch is {tuple(batch)}.")
    past = None if history is None else _histories(history, batch)
    order = _lowest_error(pred_xyz, gt_xyz, valid_mask, select).flatten().argsort(descending=True, stable=True)
    if forecast.scored is not None:
        order = order[forecast.scored[order]]
    if not len(order):
        raise ValueError("There is nothing to plot: no sample has an observed step.")
    if ax is None:
        count = min(check_count("count", count), len(order))
        columns = min(count, max(3, math.isqrt(count)))
        rows = math.ceil(count / columns)
        ax = plt.subplots(rows, columns, figsize=(4 * columns, 3.4 * rows), layout="constrained")[1]
        order = order[:count]

    names: Any = ids.tolist() if isinstance(ids, Tensor) else ids
    axes = list(plt.cbook.flatten([ax]))
    for sample, panel in zip(order[: len(axes)], axes):
        index = tuple(map(int, np.unravel_index(int(sample), batch)))
        pred, gt = forecast.pred[sample], forecast.gt[sample]
        mask, scores = (t if t is None else t[sample] for t in (forecast.mask, forecast.scores))
        before = None if past is None else past[index]
        scored: dict[str, Any] = {"logits" if forecast.are_logits else "probs": scores}
        mask = None if mask is None else mask.flatten()
        plot_scene(pred, gt.flatten(0, -2), mask, history=before, select=select, ax=panel, **scored)
        name = ", ".join(map(str, index if ids is None else (names[index[0]], *index[1:])))
        panel.set_title(f"{literal(name)}\n{panel.get_title()}", fontsize="medium")
        panel.get_legend().set_visible(panel is axes[0])
    for panel in axes[len(order) :]:
        panel.set_axis_off()
    return axes[0].figure, axes


def _lowest_error(pred_xyz: Array, gt_xyz: Array, valid_mask: Array | None, select: str) -> Tensor:
    minimum = _MINIMA[check_choice("select", select, tuple(_MINIMA))]
    return minimum(pred_xyz, gt_xyz, disable_summary=True, timestep_horizons=(), valid_mask=valid_mask)[f"min_{select}"]


def _histories(history: Array, batch: tuple[int, ...]) -> Tensor:
    past = check_positions(history, "history")
    if past.shape[:-2] != batch or past.shape[-1] < 2:
        raise ValueError(f"history must be [*batch, H, D] with the batch axes {tuple(batch)}, got {tuple(past.shape)}.")
    return _on_host(past)


def _on_host(values: Tensor, channels: int | None = 2) -> Tensor:
    return values[..., :channels].detach().cpu().double()
