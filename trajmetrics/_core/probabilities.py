"""Mode scores as probabilities, for the metrics that need more than their order."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from trajmetrics._core.inputs import Forecast

Demand: TypeAlias = Literal["unit range", "any scale", "sum to one"]

BAD_PROBS: dict[Demand, str] = {
    "unit range": "probs outside [0, 1], or NaN scores (pass raw scores and log-probabilities as logits=)",
    "any scale": "probs that are negative, not finite or all 0 (pass raw scores and log-probabilities as logits=)",
    "sum to one": "probs outside [0, 1] or that do not sum to 1 (pass raw scores and log-probabilities as logits=)",
}


def with_scores(forecast: Forecast, needed_by: str) -> Forecast:
    """Refuse a forecast of several modes without scores. A single mode is certain."""
    if forecast.scores is not None:
        return forecast
    if forecast.pred.shape[-3] > 1:
        raise ValueError(
            f"{needed_by} needs the scores of the {forecast.pred.shape[-3]} modes: pass probs= or logits=."
        )
    return forecast._replace(scores=forecast.gt.new_ones(forecast.pred.shape[:-2]))


def probabilities(scores: Tensor | None, are_logits: bool, demand: Demand) -> Tensor:
    """``[..., K]``; NaN for all modes of a sample that does not meet the demand."""
    assert scores is not None
    if are_logits:
        return scores.softmax(-1)
    usable = scores.amin(-1, keepdim=True) >= 0
    if demand == "any scale":
        total = scores.sum(-1, keepdim=True)
        usable &= (total > 0) & (total < torch.inf)
    elif demand == "unit range":
        usable &= scores.amax(-1, keepdim=True) <= 1
    else:
        usable &= (scores.sum(-1, keepdim=True) - 1).abs() < 0.01  # a bfloat16 softmax is off by up to 0.004
    return scores.where(usable, torch.nan)


def probability_faults(forecast: Forecast, demand: Demand) -> dict[str, Tensor]:
    bad = probabilities(forecast.scores, forecast.are_logits, demand)[..., 0].isnan()
    bad, scored = bad.any(-1) if forecast.has_group_axis else bad, forecast.scored
    return {BAD_PROBS[demand]: bad if scored is None else bad & scored}


def brier_penalty(kept: Tensor, winner: Tensor, renormalise: bool) -> Tensor:
    """``(1 - p)**2`` of the ``winner`` ``[..., 1]`` among the ``kept`` probabilities ``[..., k]``."""
    probability = kept.gather(-1, winner)
    return (1 - (probability / kept.sum(-1, keepdim=True) if renormalise else probability)).square()
