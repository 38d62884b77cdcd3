"""Miss rate."""

from __future__ import annotations

from typing import Any, Literal

from torch import Tensor

from trajmetrics._core.forecast.evaluation import Evaluation
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.forecast import check_forecast
from trajmetrics._core.inputs.options import Counts, check_choice, check_positive
from trajmetrics._core.tensors import Array, nan_or_zero

MissAt = Literal["endpoint", "worst"]


def compute_miss_rate(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    threshold: float = 2.0,
    at: MissAt = "endpoint",
    inclusive: bool = False,
    timestep_horizons: Counts = (),
    time_step: float = 0.1,
    only_xy: bool = True,
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """Whether every kept mode is too far from the truth.

    `miss_rate = 1 if min over k of |pred[k, last] - gt[last]| > threshold, else 0`, averaged over the N groups.

    Args:
        pred_xyz: Predicted positions in metres, `[*batch, N, K, T, D]`. N, or N and K, may be left out.
        gt_xyz: Recorded positions in metres, `[*batch, T, D]`.
        valid_mask: `[*batch, T]`, true or nonzero where the truth was observed.
        probs: The modes' probabilities, shaped like `pred_xyz` without T and D.
        logits: Their logits, in place of `probs`.
        k: Keep the k best-scored modes, or the first k without scores. Several give a key each, with `/k=`.
        threshold: In metres.
        at: Judge a mode at the last observed step, as Argoverse does, or at its `"worst"` step, as nuScenes does.
        inclusive: Count exactly `threshold` as a miss too, as nuScenes does.
        timestep_horizons: Steps, counted from 1, that each get a `by_t` key. Those above T are skipped.
        time_step: Seconds between steps. It only names the `by_t` keys.
        only_xy: Read channels 0 and 1 alone. If false, all channels count.
        disable_summary: Leave out the `_std` keys, the spread over N > 1 groups.

    Returns:
        `[*batch]` under `miss_rate`, and under a `by_t` key for each horizon. A NaN prediction gives NaN.

    Examples:
        >>> import torch
        >>> path, truth = torch.tensor([[3.0, 0.0], [1.0, 0.0]]), torch.zeros(2, 2)  # off by 3 m, then by 1 m
        >>> compute_miss_rate(path, truth), compute_miss_rate(path, truth, at="worst")
        ({'miss_rate': tensor(0.)}, {'miss_rate': tensor(1.)})
    """
    rule = check_miss_rule(threshold, at, inclusive)
    evaluation = Evaluation(
        ("miss_rate",),
        k,
        timestep_horizons,
        time_step,
        disable_summary,
        final_names=None,
        endpoints_only=at == "endpoint",
    )
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    return evaluation(lambda errors: miss_rate(errors, **rule), forecast).as_dict()


def check_miss_rule(threshold: float, at: MissAt, inclusive: bool) -> dict[str, Any]:
    at = check_choice("at", at, ("endpoint", "worst"))
    return {"threshold": check_positive("threshold", threshold), "at": at, "inclusive": inclusive}


def miss_rate(errors: Errors, threshold: float, at: MissAt = "endpoint", inclusive: bool = False) -> Tensor:
    return beyond((errors.fde if at == "endpoint" else errors.worst).amin(-2), threshold, inclusive)


def beyond(errors: Tensor, threshold: float, inclusive: bool = False) -> Tensor:
    """1 or 0, and NaN for a NaN error."""
    return nan_or_zero(errors) + (errors >= threshold if inclusive else errors > threshold)
