"""Mode scores as probabilities, for the metrics that need more than their order."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from trajmetrics._core.inputs.forecast import Forecast

Demand = Literal["unit range", "any scale", "sum to one"]

BAD_PROBS: dict[Demand, str] = {
    "unit range": "probs outside [0, 1], or NaN scores (pass raw scores and log-probabilities as logits=)",
    "any scale": "probs that are negative, not finite or all 0 (pass raw scores and log-probabilities as logits=)",
    "sum to one": "probs outside [0, 1] or that do not sum to 1 (pass raw scores and log-probabilities as logits=)",
}


def with_scores(forecast: Forecast, needed_by: str) -> Forecast:
    """Refuse a forecast of several modes without scores. A single mode is certain."""
    if forecast.scores is not None:
        return forecast
    if forecast.pred.shape[2] > 1:
        raise ValueError(f"{needed_by} needs the scores of the {forecast.pred.shape[2]} modes: pass probs= or logits=.")
    return forecast.changed(scores=forecast.gt.new_ones(forecast.pred.shape[:3]))


def probabilities(scores: Tensor | None, are_logits: bool) -> Tensor:
    """``[..., K]``, unchecked."""
    assert scores is not None
    return scores.softmax(-1) if are_logits else scores


def bad_probabilities(scores: Tensor | None, are_logits: bool, demand: Demand) -> Tensor:
    """Booleans ``[...]``: where the scores ``[..., K]`` do not meet the demand."""
    assert scores is not None
    if are_logits:
        return ~scores.amax(-1).isfinite()
    if demand == "unit range":
        return ~((scores * (1 - scores)).amin(-1) >= 0)
    total = scores.sum(-1)
    # A bfloat16 softmax is off by up to 0.004.
    fits = (total > 0) & (total < torch.inf) if demand == "any scale" else (total - 1).abs() < 0.01
    return ~(fits & (scores.amin(-1) >= 0))


def brier_penalty(kept: Tensor, winner: Tensor, renormalise: bool) -> Tensor:
    """``(1 - p)**2`` of the ``winner`` ``[..., 1]`` among the ``kept`` probabilities ``[..., k]``."""
    probability = kept.gather(-1, winner)
    return (1 - (probability / kept.sum(-1, keepdim=True) if renormalise else probability)).square()
