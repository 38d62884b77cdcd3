"""Pure tensor functions that return one value for each sample."""

from trajmetrics.functional.brier import compute_brier_minade, compute_brier_minfde
from trajmetrics.functional.collision import has_box_collision, has_collision
from trajmetrics.functional.comfort import max_jerk
from trajmetrics.functional.corners import compute_grouped_corner_distance
from trajmetrics.functional.displacement import (
    compute_ade,
    compute_fde,
    compute_minade,
    compute_minfde,
    summarize_metric,
)
from trajmetrics.functional.drift import open_vs_closed_loop
from trajmetrics.functional.heading import compute_heading_errors
from trajmetrics.functional.joint import compute_agent_collision_rate, compute_joint_minade, compute_joint_minfde
from trajmetrics.functional.likelihood import compute_kde_nll, compute_mixture_nll
from trajmetrics.functional.miss import compute_miss_rate
from trajmetrics.functional.nuscenes_planning import compute_nuscenes_planning
from trajmetrics.functional.off_road import is_off_road
from trajmetrics.functional.pdm import pdm_score
from trajmetrics.functional.predictive import compute_predictive_nll
from trajmetrics.functional.rater_feedback import compute_rater_feedback

__all__ = [
    "compute_ade",
    "compute_agent_collision_rate",
    "compute_brier_minade",
    "compute_brier_minfde",
    "compute_fde",
    "compute_grouped_corner_distance",
    "compute_heading_errors",
    "compute_joint_minade",
    "compute_joint_minfde",
    "compute_kde_nll",
    "compute_minade",
    "compute_minfde",
    "compute_miss_rate",
    "compute_mixture_nll",
    "compute_nuscenes_planning",
    "compute_predictive_nll",
    "compute_rater_feedback",
    "has_box_collision",
    "has_collision",
    "is_off_road",
    "max_jerk",
    "open_vs_closed_loop",
    "pdm_score",
    "summarize_metric",
]
