"""Each benchmark's own numbers, as Metrics whose defaults are that benchmark's conventions."""

from trajmetrics.leaderboards.argoverse import Argoverse, ArgoverseMultiWorld
from trajmetrics.leaderboards.eth_ucy import EthUcy
from trajmetrics.leaderboards.navsim import NavsimPDM
from trajmetrics.leaderboards.nuscenes import NuScenes
from trajmetrics.leaderboards.waymo import WaymoMotion

__all__ = ["Argoverse", "ArgoverseMultiWorld", "EthUcy", "NavsimPDM", "NuScenes", "WaymoMotion"]
