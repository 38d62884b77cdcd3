"""The Waymo Open Motion Dataset's motion and interaction challenges."""

from trajmetrics.leaderboards.waymo.metric import WaymoMotion

__all__ = ["WaymoMotion"]
