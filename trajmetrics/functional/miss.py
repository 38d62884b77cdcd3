"""Miss rate."""

from __future__ import annotations

from functools import partial
from typing import Literal

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Kind, ModeErrors
from trajmetrics._core.forecast.rules import Rule, RuleSet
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
    rules = RuleSet([missed(threshold, at, inclusive)], k, timestep_horizons, time_step, disable_summary)
    return rules(check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)).as_dict()


def missed(threshold: float, at: MissAt = "endpoint", inclusive: bool = False) -> Rule:
    """The rule behind the key ``miss_rate``."""
    kind: Kind = "fde" if check_choice("at", at, ("endpoint", "worst")) == "endpoint" else "worst"
    return Rule(
        "miss_rate", partial(_missed, kind, check_positive("threshold", threshold), inclusive), kind, kind == "fde"
    )


def beyond(errors: Tensor, threshold: float, inclusive: bool = False) -> Tensor:
    """1 or 0, and NaN for a NaN error."""
    return nan_or_zero(errors) + (errors >= threshold if inclusive else errors > threshold)


def _missed(kind: Kind, threshold: float, inclusive: bool, errors: ModeErrors, k: int | None) -> Tensor:
    return beyond(errors.best(kind, "horizon", k), threshold, inclusive)
