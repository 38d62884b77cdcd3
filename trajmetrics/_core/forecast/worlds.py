"""Scenes of several agents, in which mode k of every agent makes up world k."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch
from torch import Tensor

from trajmetrics._core.forecast.evaluation import mode_tables
from trajmetrics._core.forecast.groups import mean_over_groups
from trajmetrics._core.forecast.mode_errors import Kind
from trajmetrics._core.forecast.modes import rank_modes
from trajmetrics._core.inputs.forecast import Forecast
from trajmetrics._core.inputs.values import repeated_truth
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import nan_or_zero

NEGATIVE_SCENE = "a negative scene_index (hide padding with valid_mask)"
SCORES_DISAGREE = "scores that differ from those of another row of their scene (a world has one score)"
SCENE_FAULTS = (NEGATIVE_SCENE, SCORES_DISAGREE)


class Worlds:
    """Tensors of agents are ``[R, N, ...]`` for all R rows of the batch, and those of scenes ``[B, N, ...]``.

    Counting the scenes would wait for the device, so there are B slots, of which some stay empty.
    With ``ranked``, worlds are in order of their score.
    """

    def __init__(self, forecast: Forecast, scene_index: Tensor | None, kinds: Sequence[Kind], ranked: bool) -> None:
        batch, device = forecast.batch_shape, forecast.pred.device
        if len(batch) < (2 if scene_index is None else 1):
            raise ValueError(
                f"This metric scores whole scenes, and gt_xyz has the batch axes {tuple(batch)}: "
                "pass scene_index= with the scene of each row, or padded input [B, A, ...]."
            )
        self.forecast, self.rows = forecast, batch.numel()
        self.groups = forecast.pred.shape[1]
        self.dtype = torch.promote_types(forecast.pred.dtype, forecast.gt.dtype)
        tables, scored, self.input_faults = mode_tables(forecast, kinds)
        self.input_faults |= repeated_truth(forecast) if kinds else {}
        self.scored = torch.ones(self.rows, dtype=torch.bool, device=device) if scored is None else scored
        if scene_index is None:
            slots = scene_index = torch.arange(batch[0], device=device)
        else:
            slots = torch.searchsorted(scene_index.sort().values, scene_index.contiguous())
        self.slot, negative = (t[:, None].expand(-1, batch[1:].numel()).flatten() for t in (slots, scene_index < 0))
        self.sizes = torch.zeros_like(slots).index_add_(0, self.slot, self.scored.long())
        self.faults = {NEGATIVE_SCENE: negative & self.scored}

        self.scores = self.order = None
        if ranked and forecast.scores is not None:
            self.scores = self._shared_scores(forecast.scores)
            self.order = rank_modes(self.scores, None)
        faulty = reduce(or_, self.faults.values())
        # NaN for a scene with a fault, which makes each of its means NaN.
        sizes = self.sizes.clamp_min(1).float()
        self.divisor = sizes.index_add_(0, self.slot, torch.where(faulty, torch.nan, 0).float()).view(-1, 1, 1)
        if self.scores is not None:
            self.divisor = self.divisor + nan_or_zero(self.scores.amax(-1, keepdim=True))

        self.errors = dict(zip(kinds, tables))
        if self.order is not None:
            self.errors = {kind: table.gather(-1, self.spread(self.order)) for kind, table in self.errors.items()}
        self.means = {kind: self.mean(table) for kind, table in self.errors.items()}

    def mean(self, values: Tensor) -> Tensor:
        """Over each scene's scored agents; in float64, so that their order does not show."""
        if self.forecast.mask is not None:
            values = values.where(self.scored.view(-1, 1, 1), 0)
        values = values.double()
        return values.new_zeros(len(self.sizes), *values.shape[1:]).index_add_(0, self.slot, values) / self.divisor

    def spread(self, values: Tensor) -> Tensor:
        """From scenes to their agents."""
        return values.index_select(0, self.slot)

    def best(self, kind: Kind, k: int | None) -> tuple[Tensor, Tensor]:
        """The lowest mean error among the first k worlds and the first world with it, ``[B, N, 1]``."""
        return self.means[kind][..., :k].min(-1, keepdim=True)

    def in_best(self, kind: Kind, k: int | None) -> Tensor:
        """Each agent's error in its scene's best world, ``[R, N, 1]``."""
        lowest, world = self.best(kind, k)
        return self.errors[kind].gather(-1, self.spread(world)) + self.spread(nan_or_zero(lowest))

    def per_scene(self, keys: Sequence[str], columns: Sequence[Tensor]) -> Scores:
        scene = self.slot.where(self.scored, -1).view(self.forecast.batch_shape)
        return Scores(tuple(keys), self._join(columns), self.sizes.bool().unsqueeze(1), self.faults, scene).refusing(
            self.input_faults
        )

    def per_agent(self, keys: Sequence[str], columns: Sequence[Tensor]) -> Scores:
        batch = self.forecast.batch_shape
        scores = Scores(tuple(keys), self._join(columns), self.scored.unsqueeze(1)).refusing(self.input_faults)
        return scores.shaped(batch)._replace(faults=None)  # the scenes' block counts them

    def _join(self, columns: Sequence[Tensor]) -> Tensor:
        return mean_over_groups(torch.cat([column.to(self.dtype) for column in columns], -1))

    def _shared_scores(self, scores: Tensor) -> Tensor:
        """The scores of each scene's first scored row. Rows that differ from it are faults."""
        rows = torch.arange(self.rows, device=scores.device).where(self.scored, self.rows)
        first = torch.full_like(self.sizes, self.rows).scatter_reduce_(0, self.slot, rows, "amin")
        shared = torch.cat([scores, scores.new_ones(1, *scores.shape[1:])]).index_select(0, first)
        self.faults[SCORES_DISAGREE] = (scores != self.spread(shared)).flatten(1).any(1) & self.scored
        return shared
