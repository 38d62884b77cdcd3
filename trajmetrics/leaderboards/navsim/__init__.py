"""NAVSIM's PDM score (v1.1) and extended PDM score (v2), from its own caches or from plain tensors."""

from trajmetrics.leaderboards.navsim.caches import MetricCaches
from trajmetrics.leaderboards.navsim.metric import NavsimEPDMS, NavsimPDM
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import score_plans, simulate_plans

__all__ = ["MetricCaches", "NavsimEPDMS", "NavsimPDM", "Scene", "score_plans", "simulate_plans"]
