"""The challenge's settings, and the official op's tensors checked and reduced to the groups that are scored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.inputs.arrays import check_indices, check_positions, check_shape, check_truth
from trajmetrics._core.inputs.options import check_count, check_positive
from trajmetrics._core.inputs.values import FAR_FROM_ORIGIN, NOT_A_MASK, far_from_origin, not_a_mask
from trajmetrics._core.tensors import Array, widen

TYPES = ("vehicle", "pedestrian", "cyclist")  # 1, 2 and 3; 0 is unset and 4 is other


@dataclass(frozen=True)
class Config:
    """The fields of the official ``MotionMetricsConfig``, with the challenge's values."""

    track_steps_per_second: int = 10
    prediction_steps_per_second: int = 2
    track_history_samples: int = 10
    track_future_samples: int = 80
    max_predictions: int = 6
    measurement_steps: tuple[int, ...] = (5, 9, 15)  # indices into the prediction, from 0
    lateral_miss_thresholds: tuple[float, ...] = (1.0, 1.8, 3.0)
    longitudinal_miss_thresholds: tuple[float, ...] = (2.0, 3.6, 6.0)
    speed_bounds: tuple[float, ...] = (1.4, 11.0)
    speed_scales: tuple[float, ...] = (0.5, 1.0)

    def __post_init__(self) -> None:
        for name, default in vars(Config).items():
            if name in self.__dataclass_fields__:
                object.__setattr__(self, name, _checked(name, getattr(self, name), isinstance(default, tuple)))
        if self.track_steps_per_second % self.prediction_steps_per_second or self.track_future_samples % self.stride:
            raise ValueError("The track rate over the prediction rate must be whole, and divide track_future_samples.")
        steps = self.measurement_steps
        if self.points < 2 or not steps or len(set(steps)) < len(steps) or max(steps) >= self.points:
            raise ValueError(f"measurement_steps must be distinct indices into {self.points} points (at least 2).")
        if not len(steps) == len(self.lateral_miss_thresholds) == len(self.longitudinal_miss_thresholds):
            raise ValueError("Give one lateral and one longitudinal miss threshold for each of the measurement_steps.")
        if len(self.speed_bounds) != 2 or len(self.speed_scales) != 2 or self.speed_bounds[0] >= self.speed_bounds[1]:
            raise ValueError("speed_bounds must be (lower, upper) with lower < upper, and speed_scales a pair.")

    @property
    def stride(self) -> int:
        return self.track_steps_per_second // self.prediction_steps_per_second

    @property
    def points(self) -> int:
        return self.track_future_samples // self.stride

    @property
    def sampled_steps(self) -> slice:
        """The track steps that the predicted points are compared with."""
        return slice(self.track_history_samples + self.stride, None, self.stride)


def _checked(name: str, value: object, several: bool) -> object:
    if several:
        if not hasattr(value, "__iter__"):
            raise ValueError(f"{name} must be a sequence, got {value!r}.")
        return tuple(_checked(name, item, False) for item in value)
    if name.endswith(("thresholds", "bounds", "scales")):
        return check_positive(name, value, or_zero=name == "speed_bounds")
    return check_count(name, value, 0 if name in ("measurement_steps", "track_history_samples") else 1)


class Groups(NamedTuple):
    """The G groups of a reported type, each of N members. A masked-out member repeats one that is there."""

    slots: Tensor  # [B, M]: which group each slot of the input holds, or -1
    pred: Tensor  # [G, N, K, P, 2], the kept modes
    scores: Tensor  # [G, all modes], float32
    present: Tensor  # [G, N]
    scene: Tensor  # [G]
    track_index: Tensor  # [G, N]
    track: Tensor  # [G, N, steps, 7]
    valid: Tensor  # [G, N, steps]
    type: Tensor  # [G], an index into TYPES
    all_tracks: Tensor  # [B, A, steps, 7]
    all_valid: Tensor  # [B, A, steps]


class Tensors(NamedTuple):
    """The official op's seven, checked."""

    pred: Tensor
    scores: Tensor
    tracks: Tensor
    valid: Tensor
    indices: Tensor
    present: Tensor
    object_type: Tensor

    def padded(self, groups: int, tracks: int) -> Tensors:
        """With so many groups and tracks in each scene. Zeros mark the new ones as absent."""
        widths = (groups, groups, tracks, tracks, groups, groups, tracks)
        pads = [(0, 0) * (tensor.ndim - 2) + (0, width - tensor.shape[1]) for tensor, width in zip(self, widths)]
        return Tensors(*(torch.constant_pad_nd(tensor, pad) if pad[-1] else tensor for tensor, pad in zip(self, pads)))


def check_tensors(
    config: Config,
    prediction_trajectory: Array,
    prediction_score: Array,
    ground_truth_trajectory: Array,
    ground_truth_is_valid: Array,
    prediction_ground_truth_indices: Array,
    prediction_ground_truth_indices_mask: Array,
    object_type: Array,
) -> Tensors:
    """This reads values. The tensors come back on a device that has float64."""
    pred = where_float64_exists(check_positions(prediction_trajectory, "prediction_trajectory"))
    gt = check_truth(ground_truth_trajectory, "ground_truth_trajectory", pred)
    steps = config.track_history_samples + 1 + config.track_future_samples
    if pred.ndim != 6 or pred.shape[4] != config.points or pred.shape[5] < 2 or 0 in pred.shape[2:4]:
        raise ValueError(
            f"prediction_trajectory must be [B, M, K, N, {config.points}, 2]: scenes, groups, modes, members and steps "
            f"at {config.prediction_steps_per_second} Hz; got {tuple(pred.shape)}. For one row per agent, or "
            "predictions at the rate of the tracks, use WaymoMotion.from_rows."
        )
    if gt.ndim != 4 or gt.shape[0] != len(pred) or gt.shape[2:] != (steps, 7):
        raise ValueError(
            f"ground_truth_trajectory must be [{len(pred)}, A, {steps}, 7]: history, now and future, with x, y, "
            f"length, width, heading, vx and vy; got {tuple(gt.shape)}."
        )
    members = (*pred.shape[:2], pred.shape[3])
    scores = check_shape(prediction_score, "prediction_score", pred.shape[:3], "[B, M, K]", pred)
    valid = _check_mask(ground_truth_is_valid, "ground_truth_is_valid", gt.shape[:3], "[B, A, steps]", pred)
    name = "prediction_ground_truth_indices"
    index = check_indices(prediction_ground_truth_indices, name, members, "[B, M, N]", pred)
    present = _check_mask(prediction_ground_truth_indices_mask, f"{name}_mask", members, "[B, M, N]", pred)
    types = check_shape(object_type, "object_type", gt.shape[:2], "[B, A]", pred).long()

    _refuse_outside(name, index, present, gt.shape[1])
    if gt.numel():
        chosen = types.gather(1, (index * present).flatten(1)).view_as(index)
        _refuse_outside("the object_type of a predicted track", chosen, present, 5)
        now = config.track_history_samples
        if any(marks.any() for marks in far_from_origin(gt[:, :, now, :2], valid[:, :, now]).values()):
            raise ValueError(f"ground_truth_trajectory has {FAR_FROM_ORIGIN}.")
    return Tensors(pred, scores, gt, valid, index, present, types)


def groups_of(tensors: Tensors, config: Config) -> Groups:
    pred, scores, gt, valid, index, present, object_type = tensors
    members = index.shape
    scene, slot = present.any(-1).nonzero(as_tuple=True)
    present, index = present[scene, slot], index[scene, slot]
    member = torch.arange(members[2], device=pred.device).where(present, present.int().argmax(-1, keepdim=True))
    index = index.gather(1, member)
    object_type = object_type[scene[:, None], index]
    group_type = (object_type % 4).amax(-1) - 1  # cyclist > pedestrian > vehicle > the unreported types
    reported = (group_type >= 0).nonzero()[:, 0]
    scene, slot, present, member, index, group_type = (
        t[reported] for t in (scene, slot, present, member, index, group_type)
    )
    slots = scene.new_full(members[:2], -1).index_put_((scene, slot), torch.arange(len(scene), device=pred.device))
    kept = pred[:, :, : config.max_predictions, :, :, :2].transpose(2, 3)[scene[:, None], slot[:, None], member]
    rows = (scene[:, None] * gt.shape[1] + index).flatten()
    track, track_valid = (t.flatten(0, 1).index_select(0, rows).unflatten(0, index.shape) for t in (gt, valid))
    return Groups(
        slots,
        widen(kept),
        scores[scene, slot].float(),
        present,
        scene,
        index,
        track,
        track_valid,
        group_type,
        gt,
        valid,
    )


def _check_mask(value: Array, name: str, shape: tuple[int, ...], rule: str, like: Tensor) -> Tensor:
    mask = check_shape(value, name, shape, rule, like)
    if any(marks.any() for marks in not_a_mask(mask).values()):
        raise ValueError(f"{name} is {NOT_A_MASK}.")
    return mask.bool()


def _refuse_outside(name: str, values: Tensor, present: Tensor, limit: int) -> None:
    outside = (values.clamp(0, limit - 1) != values) & present if limit else present
    if outside.any():
        place = tuple(outside.nonzero()[0].tolist())
        raise ValueError(
            f"{name} is out of range: it must be from 0 to {limit - 1} where the indices' mask is true, "
            f"but scene {place[0]} of the batch has {int(values[place])}."
        )
