"""Rates of collision, close encounters and leaving the road.

Each is the share of a sample's kept modes that fail: of all modes, or with ``k=1``, of the top one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.inputs.arrays import check_scene_index
from trajmetrics._core.inputs.options import Counts, check_ks, check_positive
from trajmetrics._core.inputs.plans import check_size, keep_best, share_of_modes
from trajmetrics._core.tally.keys import key_name
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import Array
from trajmetrics.functional.collision import RADIUS, check_obstacles, collisions
from trajmetrics.functional.off_road import check_lengths, check_map, off_road
from trajmetrics.metrics.base import TrajectoryMetric


class ModeShare(TrajectoryMetric):
    key: ClassVar[str]
    stages = True

    def __init__(self, size: tuple[float, float] | None, k: Counts, settings: dict[str, Any], **options: Any) -> None:
        ks, size = check_ks(k), check_size(size)
        shown = {"size": size, **settings} | ({} if k is None else {"k": ks})
        super().__init__([key_name(self.key, k) for k in ks], shown, **options)
        self.ks, self.size = ks, size


class ObstacleRate(ModeShare):
    def __init__(
        self,
        radius: float | None,
        size: tuple[float, float] | None,
        settings: dict[str, Any],
        k: Counts,
        **options: Any,
    ) -> None:
        if size is None:
            settings["radius"] = check_positive("radius", RADIUS if radius is None else radius, or_zero=True)
        elif radius is not None:
            raise ValueError("Give a radius or the size of a box, not both.")
        super().__init__(size, k, settings, **options)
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
        self.check_k((1, *plans.mode_shape)[-1], self.ks)
        plans, poison = keep_best(plans, self.ks[-1], probs, logits)
        flags = collisions(plans, obstacles, present, self.size, self.distance)
        return share_of_modes(self.columns.keys, self.ks, flags, plans, poison)


class CollisionRate(ObstacleRate):
    """`collision_rate`: the share of a sample's kept modes that meet a logged obstacle at the same step.

    `update(path, obstacles, valid_mask=None, *, obstacle_mask=None, probs=None, logits=None)` takes paths
    `[*batch, (K), T, 2]` and obstacles `[*batch, T, M, 2]` in metres. An obstacle that is NaN is absent.

    Args:
        radius: The distance between centres below which a path collides; by default 1.5 m.
        size: Test oriented boxes instead, the planned one of this length and width. A path then holds x, y and
            heading, and an obstacle x, y, heading, length and width.
        k: Keep the k best-scored modes. Several give a key each.
        **options: Those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[[4.0, 0.0]], [[4.0, 3.0]]]])  # [1 sample, 2 modes, 1 step, 2]
        >>> CollisionRate()(modes, torch.tensor([[[[5.0, 0.0]]]]))
        {'collision_rate': tensor(0.5000)}
    """

    key = "collision_rate"

    def __init__(
        self, *, radius: float | None = None, size: tuple[float, float] | None = None, k: Counts = None, **options: Any
    ) -> None:
        super().__init__(radius, size, {}, k, **options)


class CloseEncounterRate(ObstacleRate):
    """`close_encounter_rate`: as `CollisionRate`, with `margin` metres more. This definition is our own.

    Examples:
        >>> import torch
        >>> CloseEncounterRate(margin=1.0)(torch.tensor([[[3.0, 0.0]]]), torch.tensor([[[[5.0, 0.0]]]]))
        {'close_encounter_rate': tensor(1.)}
    """

    key = "close_encounter_rate"

    def __init__(
        self,
        *,
        margin: float = 1.0,
        radius: float | None = None,
        size: tuple[float, float] | None = None,
        k: Counts = None,
        **options: Any,
    ) -> None:
        super().__init__(radius, size, {"margin": check_positive("margin", margin, or_zero=True)}, k, **options)


class OffRoadRate(ModeShare):
    """`off_road_rate`: the share of a sample's kept modes that lie, at some step, in no drivable polygon.

    `update(path, polygons, valid_mask=None, *, polygon_len=None, probs=None, logits=None)` takes paths
    `[*batch, (K), T, 2]` and rings `[*batch, P, V, 2]`, as `functional.is_off_road` does.

    Args:
        size: Test the corners of a box of this length and width. Channel 2 of a path is then its heading.
        k: Keep the k best-scored modes. Several give a key each.
        **options: Those of `TrajectoryMetric`.

    Examples:
        >>> import torch
        >>> road = torch.tensor([[[[0.0, -2.0], [9.0, -2.0], [9.0, 2.0], [0.0, 2.0]]]])
        >>> OffRoadRate()(torch.tensor([[[[4.0, 0.0]], [[4.0, 3.0]]]]), road)
        {'off_road_rate': tensor(0.5000)}
    """

    key = "off_road_rate"

    def __init__(self, *, size: tuple[float, float] | None = None, k: Counts = None, **options: Any) -> None:
        super().__init__(size, k, {}, **options)

    def check_values(self, inputs: Mapping[Any, Any]) -> None:
        if inputs.get("polygon_len") is not None:
            check_lengths(inputs["polygon_len"], inputs.get("polygons", inputs.get(1)).shape[-2])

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
        self.check_k((1, *plans.mode_shape)[-1], self.ks)
        plans, poison = keep_best(plans, self.ks[-1], probs, logits)
        return share_of_modes(self.columns.keys, self.ks, off_road(plans, rings, lengths, self.size), plans, poison)
