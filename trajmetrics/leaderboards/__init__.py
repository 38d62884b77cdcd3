"""Each benchmark's own numbers, as Metrics whose defaults are that benchmark's conventions."""

from trajmetrics.leaderboards.argoverse import Argoverse, ArgoverseMultiWorld
from trajmetrics.leaderboards.eth_ucy import EthUcy
from trajmetrics.leaderboards.navsim import NavsimEPDMS, NavsimPDM
from trajmetrics.leaderboards.nuscenes import NuScenes
from trajmetrics.leaderboards.nuscenes_planning import NuScenesPlanning
from trajmetrics.leaderboards.waymo import WaymoMotion
from trajmetrics.leaderboards.waymo_e2e import WaymoE2E

__all__ = [
    "Argoverse",
    "ArgoverseMultiWorld",
    "EthUcy",
    "NavsimEPDMS",
    "NavsimPDM",
    "NuScenes",
    "NuScenesPlanning",
    "WaymoE2E",
    "WaymoMotion",
]
