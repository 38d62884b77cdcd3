"""Trajectory-prediction and planning metrics that give the same number on any number of GPUs."""

from trajmetrics import baselines, distributed, functional, losses
from trajmetrics._core.scores import Scores
from trajmetrics.metrics.base import MetricWarning, TrajectoryMetric
from trajmetrics.metrics.displacement import ADE, FDE, DisplacementMetrics, MinADE, MinFDE

__version__ = "0.1.0"

__all__ = [
    "ADE",
    "FDE",
    "DisplacementMetrics",
    "MetricWarning",
    "MinADE",
    "MinFDE",
    "Scores",
    "TrajectoryMetric",
    "baselines",
    "distributed",
    "functional",
    "losses",
]
