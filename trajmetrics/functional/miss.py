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
    """``miss_rate``: 1 if every kept mode is more than ``threshold`` metres off, else 0.

    Args:
        at: Judge a mode at the last observed step (Argoverse) or at its ``"worst"`` step (nuScenes).
        inclusive: Exactly ``threshold`` is a miss too (nuScenes).

    The other arguments and the result are those of :func:`compute_minade`.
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
