"""The WaymoMotion metric."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.float64 import needs_float64
from trajmetrics._core.forecast.modes import rank_modes, take_paths
from trajmetrics._core.inputs.arrays import check_indices, check_positions, check_shape
from trajmetrics._core.tally.keys import in_subset, key_name
from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tally.subsets import row_members, sample_members
from trajmetrics._core.tensors import Array
from trajmetrics.leaderboards.waymo import precision
from trajmetrics.leaderboards.waymo.displacement import matches, minimum_errors
from trajmetrics.leaderboards.waymo.inputs import TYPES, Config, check_groups
from trajmetrics.leaderboards.waymo.overlap import overlaps
from trajmetrics.metrics.base import TrajectoryMetric

AVERAGED = ("min_ade", "min_fde", "miss_rate", "overlap_rate")
RANKED = ("map", "soft_map")


class WaymoMotion(TrajectoryMetric):
    """``min_ade``, ``min_fde``, ``miss_rate``, ``overlap_rate``, ``map`` and ``soft_map``, marginal or joint.

    Each comes by horizon and object type, as ``map/by_t=3.0/subset=vehicle``, and alone: the mean of those cells
    that have samples. ``update`` takes the official op's seven tensors; see :meth:`measure` and :meth:`from_rows`.
    The options are the fields of :class:`Config` and those of :class:`TrajectoryMetric`.
    """

    convention = "the first modes as given; a speed-scaled miss box; the mean of the cells of type and horizon"
    higher_is_better = None

    def __init__(self, **kwargs: Any) -> None:
        config = Config(**{f.name: kwargs.pop(f.name) for f in dataclasses.fields(Config) if f.name in kwargs})
        times = [(step + 1) / config.prediction_steps_per_second for step in config.measurement_steps]
        cells = {
            name: [in_subset(key_name(name, None, seconds), kind) for seconds in times for kind in TYPES]
            for name in AVERAGED + RANKED
        }
        super().__init__([key for name in AVERAGED for key in cells[name]], vars(config), **kwargs)
        if set(self.columns.subsets) & set(TYPES):
            raise ValueError(f"WaymoMotion reports {TYPES} by itself: give other subsets, or none.")
        self.config, self.cells = config, cells
        # Flat float32 is the one kind of list state that torchmetrics can gather from an idle rank.
        self.add_state(f"{self.state_name}_scores", [], dist_reduce_fx="cat")

    @needs_float64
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
        groups = check_groups(
            self.config,
            prediction_trajectory,
            prediction_score,
            ground_truth_trajectory,
            ground_truth_is_valid,
            prediction_ground_truth_indices,
            prediction_ground_truth_indices_mask,
            object_type,
        )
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
            scene_index, track_index: ``[R]``: each agent is ``tracks[scene_index, track_index]``.
            tracks, tracks_valid, object_type: ``[B, A, 91, 7]``, ``[B, A, 91]`` and ``[B, A]``, as for ``update``.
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
            pred, scores = take_paths(pred, modes), scores.gather(1, modes)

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

    def _sync_dist(self, *args: Any, **kwargs: Any) -> None:
        if not len(self._records):  # before torch 2.1, torchmetrics lets an idle rank skip the gathering
            setattr(self, f"{self.state_name}_scores", [torch.zeros(0, dtype=torch.float32, device=self.device)])
        super()._sync_dist(*args, **kwargs)

    def accumulate(self, scores: Any, subset: Array | None = None) -> None:
        """Each record also gets a flag for each subset; NaN if its index was out of range."""
        (scores,) = as_blocks(scores)
        flags = scores.kept.new_zeros(len(scores.kept), len(self.columns.subsets))
        if subset is not None:
            members, out_of_range = row_members(subset, len(self.columns.subsets), [scores])
            flags += sample_members(members, scores)
            if out_of_range is not None:
                flags.masked_fill_(sample_members(out_of_range[:, None], scores), torch.nan)
        records = torch.cat([scores.kept, flags[:, None].expand(-1, scores.kept.shape[1], -1)], -1)
        super().accumulate(scores, subset)
        self._records.append(records.detach().flatten().to(self.device))

    def _forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        before, done = self._table, len(self._records)
        cells = super()._forward(*args, **kwargs)
        present, dtype, _ = self.columns.inspect(self._table - before)
        values = self._summarize(self.columns.read(self._table - before, present, dtype), self._records[done:])
        absent = torch.full((), torch.nan, dtype=dtype, device=self.device)
        subsets = self.columns.subsets if kwargs.get("subset") is not None else ()
        keys = [key for name, cell_keys in self.cells.items() for key in (name, *cell_keys)]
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
        rows = rows[rows[:, precision.SCORE].argsort(descending=True)]
        values, means = dict(averages), {}
        for column, subset in enumerate((None, *self.columns.subsets), width - 1):

            def label(key: str, subset: str | None = subset) -> str:
                return self.columns.label(key if subset is None else in_subset(key, subset))

            chosen = rows if subset is None else rows[rows[:, column] == 1]
            unknown = 0 if subset is None else rows[:, column].sum() * 0
            for kind in range(len(TYPES)):
                found, present = precision.mean_average_precisions(chosen[chosen[:, precision.TYPE] == kind, :width])
                for name, by_horizon in zip(RANKED, (found + unknown).to(dtype)):
                    cells = zip(self.cells[name][kind :: len(TYPES)], by_horizon, present.tolist())
                    values.update({label(key): value for key, value, has_samples in cells if has_samples})
            for name, keys in self.cells.items():
                if found_cells := [values[label(key)] for key in keys if label(key) in values]:
                    means[label(name)] = torch.stack(found_cells).mean()
        return means | values
