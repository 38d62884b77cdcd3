"""The WaymoMotion metric."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64, where_float64_exists
from trajmetrics._core.forecast.modes import rank_modes, take_modes
from trajmetrics._core.inputs.arrays import check_indices, check_positions, check_shape
from trajmetrics._core.tally.keys import in_subset, key_name
from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tensors import Array, to_device_of
from trajmetrics.leaderboards.waymo import precision
from trajmetrics.leaderboards.waymo.displacement import matches, minimum_errors
from trajmetrics.leaderboards.waymo.inputs import TYPES, Config, check_tensors, groups_of
from trajmetrics.leaderboards.waymo.overlap import overlaps
from trajmetrics.metrics.base import TrajectoryMetric

AVERAGED = ("min_ade", "min_fde", "miss_rate", "overlap_rate")
RANKED = ("map", "soft_map")
FEW_SCENES = 4


class WaymoMotion(TrajectoryMetric):
    """The Waymo Open Motion Dataset's challenges, marginal or joint.

    The keys are `min_ade`, `min_fde`, `miss_rate`, `overlap_rate`, `map` and `soft_map`. Each comes as a cell for every
    horizon and object type, such as `map/by_t=3.0/subset=vehicle`; as each type's mean over the horizons,
    `map/subset=vehicle`; and alone, as the mean of all cells that have samples.
    `update` takes the official op's seven tensors, which `measure` describes and `from_rows` builds.

    Args:
        **options: The official settings, whose defaults are the challenge's: `track_steps_per_second`,
            `prediction_steps_per_second`, `track_history_samples`, `track_future_samples`, `max_predictions`,
            `measurement_steps`, `lateral_miss_thresholds`, `longitudinal_miss_thresholds`, `speed_bounds` and
            `speed_scales`. Also those of `TrajectoryMetric`.

    Examples:
        >>> tracks, valid, vehicle = torch.zeros(1, 1, 91, 7), torch.ones(1, 1, 91), torch.tensor([[1]])  # parked
        >>> pred, first = torch.tensor([0.25, 0.0]).expand(1, 1, 80, 2), torch.tensor([0])
        >>> metric = WaymoMotion()
        >>> metric.update(*metric.from_rows(pred, torch.ones(1, 1), first, first, tracks, valid, vehicle))
        >>> values = metric.compute()
        >>> values["min_ade"], values["map/subset=vehicle"]
        (tensor(0.2500), tensor(1.))
    """

    convention = "the first modes as given; a speed-scaled miss box; the mean of the cells of type and horizon"
    higher_is_better = None
    stages = True

    def __init__(self, **options: Any) -> None:
        config = Config(**{f.name: options.pop(f.name) for f in dataclasses.fields(Config) if f.name in options})
        times = [(step + 1) / config.prediction_steps_per_second for step in config.measurement_steps]
        self.config, self._widest = config, (0, 0)
        self.cells = {
            name: [in_subset(key_name(name, None, seconds), kind) for seconds in times for kind in TYPES]
            for name in AVERAGED + RANKED
        }
        #: The cells that each mean is taken over.
        self.means = self.cells | {
            in_subset(name, kind): keys[i :: len(TYPES)]
            for name, keys in self.cells.items()
            for i, kind in enumerate(TYPES)
        }
        super().__init__([key for name in AVERAGED for key in self.cells[name]], vars(config), **options)
        if set(self.columns.subsets) & set(TYPES):
            raise ValueError(f"WaymoMotion reports {TYPES} by itself: give other subsets, or none.")
        if self.scalar is not None:
            vars(self)["higher_is_better"] = self.scalar.startswith(RANKED)
        # Flat float32 is the one kind of list state that torchmetrics can gather from an idle rank.
        self.add_state(f"{self.state_name}_scores", [], dist_reduce_fx="cat")

    def derived_keys(self) -> list[str]:
        return [*self.means, *(key for name in RANKED for key in self.cells[name])]

    def update(self, *args: Any, subset: Any = None, **kwargs: Any) -> None:
        """Add a batch. The arguments are those of `measure`, and `subset`, for each scene or each group."""
        tensors = check_tensors(self.config, *args, **kwargs)
        if len(tensors.pred) <= FEW_SCENES and subset is None:  # only batches of one shape can wait together
            sizes = tensors.pred.shape[1], tensors.tracks.shape[1]
            if sizes != self._widest:
                self._widest = max(sizes[0], self._widest[0]), max(sizes[1], self._widest[1])
                tensors = tensors.padded(*self._widest)
        super().update(*tensors, subset=subset)

    def measure(
        self,
        prediction_trajectory: Array,
        prediction_score: Array,
        ground_truth_trajectory: Array,
        ground_truth_is_valid: Array,
        prediction_ground_truth_indices: Array,
        prediction_ground_truth_indices_mask: Array,
        object_type: Array,
    ) -> Scores:
        """B scenes of A tracks, with M groups of N members (1 for motion, 2 for interaction) and K modes.

        Args:
            prediction_trajectory: ``[B, M, K, N, 16, 2]``, at 2 Hz. Only the first 6 modes are read.
            prediction_score: ``[B, M, K]``. Give probabilities: they are compared across agents as they are.
            ground_truth_trajectory: ``[B, A, 91, 7]``: x, y, length, width, heading, vx, vy, at 10 Hz.
            ground_truth_is_valid: ``[B, A, 91]``.
            prediction_ground_truth_indices: ``[B, M, N]``, each member's track.
            prediction_ground_truth_indices_mask: ``[B, M, N]``, false where there is no such member.
            object_type: ``[B, A]``: 1 vehicle, 2 pedestrian, 3 cyclist; 0 and 4 are not reported.
        """
        tensors = check_tensors(
            self.config,
            prediction_trajectory,
            prediction_score,
            ground_truth_trajectory,
            ground_truth_is_valid,
            prediction_ground_truth_indices,
            prediction_ground_truth_indices_mask,
            object_type,
        )
        groups = groups_of(tensors, self.config)
        (ade, has_ade), (fde, has_end) = minimum_errors(groups, self.config)
        matched = matches(groups, self.config)
        values = torch.cat(
            [ade, fde, (1 - matched.amax(1)).to(ade.dtype), overlaps(groups, self.config).to(ade.dtype)], 1
        )
        exists = torch.cat([has_ade, has_end, has_end, torch.ones_like(has_end)], 1)
        of_type = groups.type[:, None, None] == torch.arange(len(TYPES), device=values.device)
        return Scores(
            self.columns.keys,
            values.repeat_interleave(len(TYPES), 1),
            (exists.unsqueeze(-1) & of_type).flatten(1),
            scene=groups.slots,
            kept=precision.records(groups, self.config, matched, has_end),
        )

    @needs_float64
    def from_rows(
        self,
        pred_xyz: Array,
        probs: Array,
        scene_index: Array,
        track_index: Array,
        tracks: Array,
        tracks_valid: Array,
        object_type: Array,
    ) -> tuple[Any, ...]:
        """The arguments of ``update`` for marginal predictions held as one row for each of R agents.

        Args:
            pred_xyz: ``[R, K, 80, 2]`` at 10 Hz, or ``[R, K, 16, 2]`` at 2 Hz, in the frame of the tracks.
            probs: ``[R, K]``. With more modes than the challenge allows, the likeliest are kept.
            scene_index: `[R]`, the scene of each agent.
            track_index: `[R]`, its track in that scene: each agent is `tracks[scene_index, track_index]`.
            tracks: `[B, A, 91, 7]`, as for `update`.
            tracks_valid: `[B, A, 91]`, true where a track was observed.
            object_type: `[B, A]`, as for `update`.
        """
        config, pred = self.config, check_positions(pred_xyz, "pred_xyz")
        if pred.ndim != 4 or pred.shape[2] not in (config.points, config.track_future_samples):
            raise ValueError(
                f"pred_xyz must be [R, K, T, 2] with T = {config.track_future_samples} or {config.points} steps, "
                f"got {tuple(pred.shape)}."
            )
        if pred.shape[2] != config.points:
            pred = pred[:, :, config.stride - 1 :: config.stride]
        scores = check_shape(probs, "probs", pred.shape[:2], "[R, K]", pred)
        scene = check_indices(scene_index, "scene_index", pred.shape[:1], "[R]", pred)
        track = check_indices(track_index, "track_index", pred.shape[:1], "[R]", pred)
        if ((scene < 0) | (scene >= len(tracks))).any():
            raise ValueError(f"scene_index is out of range: it must be from 0 to {len(tracks) - 1}, a row of tracks.")
        if pred.shape[1] > config.max_predictions:
            modes = rank_modes(scores, config.max_predictions)
            pred, scores = take_modes(pred, modes), scores.gather(1, modes)

        ordered, order = scene.sort(stable=True)
        slot = (torch.arange(len(scene), device=scene.device) - torch.searchsorted(ordered, ordered))[order.argsort()]
        shape = (len(tracks), int(slot.max()) + 1 if len(slot) else 0)
        rows = (pred.unsqueeze(2), scores, track[:, None], torch.ones_like(track, dtype=torch.bool)[:, None])
        pred, scores, track, mask = (t.new_zeros(*shape, *t.shape[1:]).index_put((scene, slot), t) for t in rows)
        return pred, scores, tracks, tracks_valid, track, mask, object_type

    def compute(self) -> dict[str, Tensor]:
        return self._summarize(super().compute(), self._records)

    @property
    def _records(self) -> Any:
        return getattr(self, f"{self.state_name}_scores")

    def accumulate(self, scores: Any, subset: Any = None) -> None:
        """Each record also gets a flag for each subset; NaN if its index was out of range."""
        (scores,) = as_blocks(scores)
        flags = scores.kept.new_zeros(len(scores.kept), len(self.columns.subsets))
        if subset is not None:
            members, out_of_range = self.columns.members(subset, [scores])
            flags += scores.of_rows(members)
            if out_of_range is not None:
                flags.masked_fill_(scores.of_rows(out_of_range[:, None]), torch.nan)
        records = torch.cat([scores.kept, flags[:, None].expand(-1, scores.kept.shape[1], -1)], -1)
        super().accumulate(scores, subset)
        self._records.append(records.detach().flatten().to(self.device))

    def batch_values(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        before, done = self.table, len(self._records)
        cells = super().batch_values(*args, **kwargs)
        present, dtype, _ = self.columns.inspect(self.table - before)
        values = self._summarize(self.columns.read(self.table - before, present, dtype, before), self._records[done:])
        absent = to_device_of(before, torch.full((), torch.nan, dtype=dtype, device="cpu"))
        subsets = self.columns.subsets if kwargs.get("subset") is not None else ()
        keys = [*self.means, *(key for cell_keys in self.cells.values() for key in cell_keys)]
        labels = map(self.columns.label, keys + [in_subset(key, subset) for subset in subsets for key in keys])
        return dict.fromkeys(labels, absent) | cells | values

    def _summarize(self, averages: dict[str, Tensor], records: Tensor | Sequence[Tensor]) -> dict[str, Tensor]:
        """Add the cells of average precision, and the mean of each metric's cells."""
        if not averages:
            return {}
        dtype, width = next(iter(averages.values())).dtype, precision.LABELS + len(self.config.measurement_steps)
        rows = (records if isinstance(records, Tensor) else torch.cat(list(records))).view(
            -1, width + len(self.columns.subsets)
        )
        rows = where_float64_exists(rows)
        rows = rows[rows[:, precision.SCORE].argsort(descending=True)]
        values, means = dict(averages), {}
        for column, subset in enumerate((None, *self.columns.subsets), width - 1):

            def label(key: str, subset: str | None = subset) -> str:
                return self.columns.label(key if subset is None else in_subset(key, subset))

            chosen = rows if subset is None else rows[rows[:, column] == 1]
            unknown = 0 if subset is None else rows[:, column].sum() * 0
            for kind in range(len(TYPES)):
                found, present = precision.mean_average_precisions(chosen[chosen[:, precision.TYPE] == kind, :width])
                for name, by_horizon in zip(RANKED, to_device_of(self.table, (found + unknown).to(dtype))):
                    cells = zip(self.cells[name][kind :: len(TYPES)], by_horizon, present.tolist())
                    values.update({label(key): value for key, value, has_samples in cells if has_samples})
            for name, keys in self.means.items():
                if found_cells := [values[label(key)] for key in keys if label(key) in values]:
                    means[label(name)] = torch.stack(found_cells).mean()
        return means | values
