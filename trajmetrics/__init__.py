"""Trajectory-prediction and planning metrics that give the same number however the data is split."""

from trajmetrics import baselines, distributed, functional, leaderboards, losses
from trajmetrics._core.tally.scores import Scores
from trajmetrics.comparison import compare
from trajmetrics.metrics.base import MetricWarning, TrajectoryMetric
from trajmetrics.metrics.brier import BrierMinADE, BrierMinFDE
from trajmetrics.metrics.displacement import ADE, FDE, DisplacementMetrics, MinADE, MinFDE
from trajmetrics.metrics.joint import AgentCollisionRate, JointMinADE, JointMinFDE
from trajmetrics.metrics.likelihood import KDENLL, MixtureNLL
from trajmetrics.metrics.miss import MissRate
from trajmetrics.metrics.planning import CornerDistance, MaxJerk, PDMScore
from trajmetrics.metrics.surroundings import CloseEncounterRate, CollisionRate, OffRoadRate

__version__ = "0.1.0"

__all__ = [
    "ADE",
    "FDE",
    "KDENLL",
    "AgentCollisionRate",
    "BrierMinADE",
    "BrierMinFDE",
    "CloseEncounterRate",
    "CollisionRate",
    "CornerDistance",
    "DisplacementMetrics",
    "JointMinADE",
    "JointMinFDE",
    "MaxJerk",
    "MetricWarning",
    "MinADE",
    "MinFDE",
    "MissRate",
    "MixtureNLL",
    "OffRoadRate",
    "PDMScore",
    "Scores",
    "TrajectoryMetric",
    "baselines",
    "compare",
    "distributed",
    "functional",
    "leaderboards",
    "losses",
]
