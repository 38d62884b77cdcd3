"""Rates of collision, close encounters and leaving the road.

Each is the share of a sample's kept modes that fail: of all modes, or with ``k=1``, of the top one.
"""

from __future__ import annotations

from typing import Any, ClassVar

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.options import Counts, check_ks, check_positive
from trajmetrics._core.inputs.plans import check_size, keep_best, share_of_modes
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.functional.collision import RADIUS, check_obstacles, collisions
from trajmetrics.functional.off_road import check_map, off_road
from trajmetrics.metrics.base import TrajectoryMetric


class ModeShare(TrajectoryMetric):
    key: ClassVar[str]

    def __init__(self, size: tuple[float, float] | None, k: Counts, settings: dict[str, Any], **kwargs: Any) -> None:
        ks, size = check_ks(k), check_size(size)
        options = {"size": size, **settings} | ({} if k is None else {"k": ks})
        super().__init__([key_name(self.key, k) for k in ks], options, **kwargs)
        self.ks, self.size = ks, size


class ObstacleRate(ModeShare):
    def __init__(
        self, radius: float | None, size: tuple[float, float] | None, settings: dict[str, Any], k: Counts, **kwargs: Any
    ) -> None:
        if size is None:
            settings["radius"] = check_positive("radius", RADIUS if radius is None else radius, or_zero=True)
        elif radius is not None:
            raise ValueError("Give a radius or the size of a box, not both.")
        super().__init__(size, k, settings, **kwargs)
        self.distance = settings.get("radius", 0) + settings.get("margin", 0)

    @needs_float64
    def measure(
        self,
        path: Array,
        obstacles: Array,
        valid_mask: Array | None = None,
        *,
        obstacle_mask: Array | None = None,
        probs: Array | None = None,
        logits: Array | None = None,
        scene_index: Array | None = None,
    ) -> Scores:
        plans, obstacles, present = check_obstacles(path, obstacles, obstacle_mask, valid_mask, self.size is not None)
        check_scene_index(scene_index, plans.batch_shape, obstacles)
        plans, poison = keep_best(plans, self.ks[-1], probs, logits)
        flags = collisions(plans, obstacles, present, self.size, self.distance)
        return share_of_modes(self.columns.keys, self.ks, flags, plans, poison)


class CollisionRate(ObstacleRate):
    """``collision_rate`` against logged obstacles: ``functional.has_collision``, or with a ``size``,
    ``functional.has_box_collision``. ``update(path, obstacles, valid_mask=None, *, obstacle_mask, probs, logits)``.
    """

    key = "collision_rate"

    def __init__(
        self, *, radius: float | None = None, size: tuple[float, float] | None = None, k: Counts = None, **kwargs: Any
    ) -> None:
        super().__init__(radius, size, {}, k, **kwargs)


class CloseEncounterRate(ObstacleRate):
    """``close_encounter_rate``: as :class:`CollisionRate`, with ``margin`` metres more. This definition is our own."""

    key = "close_encounter_rate"

    def __init__(
        self,
        *,
        margin: float = 1.0,
        radius: float | None = None,
        size: tuple[float, float] | None = None,
        k: Counts = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(radius, size, {"margin": check_positive("margin", margin, or_zero=True)}, k, **kwargs)


class OffRoadRate(ModeShare):
    """``off_road_rate`` by ``functional.is_off_road``.

    ``update(path, polygons, valid_mask=None, *, polygon_len, probs, logits)``.
    """

    key = "off_road_rate"

    def __init__(self, *, size: tuple[float, float] | None = None, k: Counts = None, **kwargs: Any) -> None:
        super().__init__(size, k, {}, **kwargs)

    @needs_float64
    def measure(
        self,
        path: Array,
        polygons: Array,
        valid_mask: Array | None = None,
        *,
        polygon_len: Array | None = None,
        probs: Array | None = None,
        logits: Array | None = None,
        scene_index: Array | None = None,
    ) -> Scores:
        plans, rings, lengths = check_map(path, polygons, polygon_len, valid_mask, self.size is not None)
        check_scene_index(scene_index, plans.batch_shape, rings)
        plans, poison = keep_best(plans, self.ks[-1], probs, logits)
        return share_of_modes(self.columns.keys, self.ks, off_road(plans, rings, lengths, self.size), plans, poison)
