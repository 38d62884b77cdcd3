"""Pure tensor functions that return one value for each sample."""

from trajmetrics.functional.brier import compute_brier_minade, compute_brier_minfde
from trajmetrics.functional.displacement import (
    compute_ade,
    compute_fde,
    compute_minade,
    compute_minfde,
    summarize_metric,
)
from trajmetrics.functional.joint import compute_agent_collision_rate, compute_joint_minade, compute_joint_minfde
from trajmetrics.functional.likelihood import compute_kde_nll, compute_mixture_nll
from trajmetrics.functional.miss import compute_miss_rate

__all__ = [
    "compute_ade",
    "compute_agent_collision_rate",
    "compute_brier_minade",
    "compute_brier_minfde",
    "compute_fde",
    "compute_joint_minade",
    "compute_joint_minfde",
    "compute_kde_nll",
    "compute_minade",
    "compute_minfde",
    "compute_miss_rate",
    "compute_mixture_nll",
    "summarize_metric",
]
