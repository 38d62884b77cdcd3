"""NAVSIM v1's PDM score, from plain tensors."""

from trajmetrics.leaderboards.navsim.metric import NavsimPDM
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import score_plans

__all__ = ["NavsimPDM", "Scene", "score_plans"]
