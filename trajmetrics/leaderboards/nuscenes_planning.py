"""Open-loop planning on nuScenes."""

from __future__ import annotations

from typing import Any

from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.functional.nuscenes_planning import (
    BAD_OBSTACLE,
    COLLISION_KEYS,
    L2_KEYS,
    check_protocol,
    planning_scores,
)
from trajmetrics.metrics.base import TrajectoryMetric


class NuScenesPlanning(TrajectoryMetric):
    """Open-loop L2 error and collision rate: the means of `functional.compute_nuscenes_planning`.

    `update(pred_xyz, gt_xyz, valid_mask=None, *, occupancy=None, boxes=None, boxes_valid=None)` takes that function's
    arguments: paths `[*batch, 6, D]` in metres at 2 Hz, in the protocol's own axes. The keys are `l2` and, given
    obstacles, `collision_rate` (a fraction), each with `/by_t=1.0`, `2.0` and `3.0`, and alone as their mean.

    Args:
        protocol: `"uniad"`, `"stp3"`, `"vad"`, `"sparsedrive"` or `"bevplanner"`. There is no default, because the
            same plans can score twice as much under one as under another.
        **kwargs: The options that all metrics share, such as `subsets` and `error_bars`.

    Examples:
        >>> import torch
        >>> pred = torch.arange(1.0, 7.0).view(1, 6, 1) * torch.tensor([0.0, 1.0])  # errors of 1 to 6 m
        >>> values = NuScenesPlanning("vad")(pred, torch.zeros(1, 6, 2))
        >>> values["l2/by_t=3.0"], values["l2"]
        (tensor(3.5000), tensor(2.5000))
    """

    faults = (BAD_OBSTACLE,)
    stages = True

    def __init__(self, protocol: str, **kwargs: Any) -> None:
        super().__init__(L2_KEYS + COLLISION_KEYS, {"protocol": check_protocol(protocol)}, **kwargs)

    def measure(
        self,
        pred_xyz: Array,
        gt_xyz: Array,
        valid_mask: Array | None = None,
        *,
        occupancy: Array | None = None,
        boxes: Array | None = None,
        boxes_valid: Array | None = None,
    ) -> Scores:
        return planning_scores(self.settings["protocol"], pred_xyz, gt_xyz, valid_mask, occupancy, boxes, boxes_valid)
