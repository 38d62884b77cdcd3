"""Displacement errors plus a penalty for the low probability of the best mode."""

from __future__ import annotations

from functools import partial

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Kind, ModeErrors
from trajmetrics._core.forecast.rules import Rule, RuleSet
from trajmetrics._core.inputs.forecast import Forecast, check_forecast
from trajmetrics._core.inputs.options import Counts
from trajmetrics._core.inputs.probabilities import brier_penalty, mark_bad_probabilities, probabilities, with_scores
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array


def compute_brier_minfde(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    renormalise: bool = False,
    only_xy: bool = True,
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """``brier_min_fde``: the lowest FDE plus ``(1 - p)**2``, where p is that mode's probability.

    Args:
        renormalise: Divide the kept modes' probabilities by their sum, as Argoverse does. Otherwise they are used
            as given, and one outside [0, 1] gives NaN.

    The other arguments and the result are those of :func:`compute_minade`. Of equal modes, the likelier is the best.
    """
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    rules = RuleSet([brier("fde", renormalise)], k, disable_summary=disable_summary)
    return brier_scores(rules, forecast, renormalise).as_dict()


def compute_brier_minade(
    pred_xyz: Array,
    gt_xyz: Array,
    valid_mask: Array | None = None,
    *,
    probs: Array | None = None,
    logits: Array | None = None,
    k: Counts = None,
    renormalise: bool = False,
    only_xy: bool = True,
    disable_summary: bool = False,
) -> dict[str, Tensor]:
    """``brier_min_ade``: as :func:`compute_brier_minfde`, with the ADE of that same lowest-FDE mode."""
    forecast = check_forecast(pred_xyz, gt_xyz, valid_mask, probs, logits, only_xy)
    rules = RuleSet([brier("ade", renormalise)], k, disable_summary=disable_summary)
    return brier_scores(rules, forecast, renormalise).as_dict()


def brier(kind: Kind, renormalise: bool) -> Rule:
    """The rule behind the keys ``brier_min_ade`` and ``brier_min_fde``. It does not check the probabilities."""
    return Rule(f"brier_min_{kind}", partial(_brier, kind, renormalise), kind, kind == "fde", likelier_wins=True)


def brier_scores(rules: RuleSet, forecast: Forecast, renormalise: bool) -> Scores:
    forecast = with_scores(forecast, rules.names[0])
    return mark_bad_probabilities(rules(forecast), forecast, "any scale" if renormalise else "unit range")


def _brier(kind: Kind, renormalise: bool, errors: ModeErrors, k: int | None) -> Tensor:
    best, forecast = errors.best(kind, "fde", k), errors.forecast

    def penalty() -> Tensor:
        probs = probabilities(forecast.scores, forecast.are_logits).to(best.dtype)
        kept = probs if errors.order is None else probs.gather(-1, errors.order[..., :k])
        return brier_penalty(kept, errors.winner("fde", k)[1], renormalise)

    return best + errors.shared(("brier penalty", k), penalty)
