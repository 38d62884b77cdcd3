"""Trajectory-prediction and planning metrics that give the same number however the data is split."""

from trajmetrics import baselines, breakdowns, distributed, functional, leaderboards, losses
from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.tally.scores import Scores
from trajmetrics.comparison import compare
from trajmetrics.metrics.base import MetricWarning, TrajectoryMetric
from trajmetrics.metrics.brier import BrierMinADE, BrierMinFDE
from trajmetrics.metrics.displacement import ADE, FDE, DisplacementMetrics, MinADE, MinFDE
from trajmetrics.metrics.forecast import ForecastMetric
from trajmetrics.metrics.heading import MinAHE, MinFHE
from trajmetrics.metrics.joint import AgentCollisionRate, JointMinADE, JointMinFDE
from trajmetrics.metrics.judge import LingoJudge
from trajmetrics.metrics.likelihood import KDENLL, MixtureNLL, PredictiveNLL
from trajmetrics.metrics.miss import MissRate
from trajmetrics.metrics.planning import CornerDistance, MaxJerk, PDMScore
from trajmetrics.metrics.surroundings import CloseEncounterRate, CollisionRate, OffRoadRate
from trajmetrics.scoring import score_files

__version__ = "0.2.0"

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
    "Errors",
    "ForecastMetric",
    "JointMinADE",
    "JointMinFDE",
    "LingoJudge",
    "MaxJerk",
    "MetricWarning",
    "MinADE",
    "MinAHE",
    "MinFDE",
    "MinFHE",
    "MissRate",
    "MixtureNLL",
    "OffRoadRate",
    "PDMScore",
    "PredictiveNLL",
    "Scores",
    "TrajectoryMetric",
    "baselines",
    "breakdowns",
    "compare",
    "distributed",
    "functional",
    "leaderboards",
    "losses",
    "score_files",
]
