"""What a comparison keeps of each run, and how the two runs' scenes are paired. All of it lies on the host."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tally.subsets import BAD_SUBSET
from trajmetrics._core.tensors import as_tensor
from trajmetrics.comparison.truth import comparable, truth_checksums
from trajmetrics.metrics.base import TrajectoryMetric


class Samples(NamedTuple):
    """One block of one batch."""

    keys: tuple[str, ...]
    values: Tensor  # [samples, keys]
    exists: Tensor
    row: Tensor  # [samples]: the row of the run that each belongs to
    members: Tensor | None  # [samples, subsets]
    kept: Tensor | None

    def chosen(self, subset: int | None) -> Any:
        """An index of the samples in a subset, or of all."""
        if subset is None or self.members is None:
            return slice(None if subset is None else 0)
        return self.members[:, subset].nonzero()[:, 0]


class Run:
    """The values of a run's samples, and for each input row, its scene and checksums of its truth."""

    def __init__(self, metric: TrajectoryMetric) -> None:
        self.metric, self.rows = metric, 0
        self.samples: list[Samples] = []
        self.scenes: list[Tensor] = []  # the number of the first row of the scene
        self.checksums: list[Tensor] = []
        self.first_rows: dict[Hashable, int] = {}  # by the scene's name
        self.has_scenes, self.has_names = False, True

    @torch.no_grad()
    def add(self, subset: Any = None, **inputs: Any) -> None:
        blocks = as_blocks(self.metric.measure(**inputs))
        checksums = truth_checksums(inputs, rows_of(blocks), getattr(self.metric, "only_xy", False))
        self.record(blocks, subset, checksums, inputs.get("scene_index"))

    def record(
        self,
        blocks: Sequence[Scores],
        subset: Any,
        checksums: Tensor,
        scene_index: Any = None,
        scene_names: Sequence[Hashable] | None = None,
    ) -> None:
        """Add a measured batch. Runs whose rows all have `scene_names` may come in different orders."""
        if not (rows := rows_of(blocks)):
            return
        members = None
        if subset is not None:
            members, out_of_range = self.metric.columns.members(subset, blocks)
            if out_of_range is not None and out_of_range.any():
                raise ValueError(f"A row has {BAD_SUBSET}.")
        self.samples += [self._samples(block, members) for block in blocks]

        if scene_names is not None:
            first = map(self.first_rows.setdefault, scene_names, range(self.rows, self.rows + rows))
            self.scenes.append(torch.tensor(list(first), device="cpu"))
        elif scene_index is not None:
            self.scenes.append(self.rows + _first_of_each(as_tensor(scene_index, "scene_index").cpu()))
        else:
            self.scenes.append(self.rows + torch.arange(rows, device="cpu"))
        self.has_scenes |= scene_names is not None or scene_index is not None
        self.has_names &= scene_names is not None
        self.checksums.append(checksums)
        self.rows += rows

    def scored(self) -> Tensor:
        """`[rows]`: whether any key has a value there."""
        found = torch.zeros(self.rows, dtype=torch.bool, device="cpu")
        for samples in self.samples:
            found[samples.row[samples.exists.any(1)]] = True
        return found

    def _samples(self, block: Scores, members: Tensor | None) -> Samples:
        shape, (values, exists) = block.input_shape, (tensor.cpu() for tensor in block.flat())
        row = torch.arange(shape[0], device="cpu").repeat_interleave(shape[1:].numel())
        if block.scene is not None:  # a scene's values go to its first row
            slots = block.scene.flatten().cpu() + 1
            row = row.new_zeros(len(values) + 1).scatter_reduce(0, slots, row, "amin", include_self=False)[1:]
        own = None if members is None else block.of_rows(members).cpu()
        kept = None if block.kept is None else block.kept.cpu()
        return Samples(tuple(block.keys), values, exists, row + self.rows, own, kept)


def rows_of(blocks: Sequence[Scores]) -> int:
    if not blocks[0].input_shape:
        raise ValueError("A comparison needs a batch axis.")
    return blocks[0].input_shape[0]


def paired_scenes(a: Run, b: Run, allow_missing: bool = False) -> tuple[Tensor, Tensor]:
    """For each row of each run, its scene as a number below `a.rows`; or -1 if it is left out."""
    # Runs whose id arrays differ have no name in common, and can still be paired in order.
    if a.has_names and b.has_names and not a.first_rows.keys().isdisjoint(b.first_rows):
        return _paired_by_name(a, b, allow_missing)
    if a.rows != b.rows or not a.rows:
        raise ValueError(f"The runs need the same ground truth, but they have {a.rows} and {b.rows} rows.")
    differs = torch.ne(*comparable(torch.cat(a.checksums), torch.cat(b.checksums))).nonzero()
    if len(differs):
        raise ValueError(
            f"The ground truth or its mask differs in {len(differs)} of {a.rows} rows, first in row {int(differs[0])}. "
            "Both runs must hold the same samples in the same order."
        )
    scenes = [torch.cat(run.scenes) for run in (a, b) if run.has_scenes] or [torch.cat(a.scenes)]
    if not torch.equal(scenes[0], scenes[-1]):
        raise ValueError("The runs group their rows into different scenes. Keep each scene within one batch.")
    return scenes[0], scenes[0]


def _paired_by_name(a: Run, b: Run, allow_missing: bool) -> tuple[Tensor, Tensor]:
    translated = torch.full((b.rows,), -1, device="cpu")
    translated[list(b.first_rows.values())] = translated.new_tensor([a.first_rows.get(n, -1) for n in b.first_rows])
    scenes = torch.cat(a.scenes), translated[torch.cat(b.scenes)]
    sums = comparable(torch.cat(a.checksums), torch.cat(b.checksums))
    # The spare last slot takes the scenes that only b has.
    totals = [own.new_zeros(a.rows + 1).index_add_(0, scene % (a.rows + 1), own) for scene, own in zip(scenes, sums)]
    differs = totals[0] != totals[1]
    differs[:-1] |= torch.bincount(scenes[1] + 1, minlength=a.rows + 1)[1:] == 0
    flags = differs.tolist()
    names = [name for name, row in a.first_rows.items() if flags[row]]
    names += [name for name in b.first_rows if name not in a.first_rows]
    if names:
        problem = f"The ground truth, its mask or the samples differ in {len(names)} scene(s), first in {names[0]}."
        if not allow_missing:
            raise ValueError(f"{problem} Both runs must hold the same samples; --allow-missing compares the rest.")
        warnings.warn(f"{problem} They are left out.", stacklevel=1)
    return scenes[0].masked_fill(differs[scenes[0]], -1), scenes[1].masked_fill(differs[scenes[1]], -1)


def _first_of_each(labels: Tensor) -> Tensor:
    """For each element, the position of the first one equal to it."""
    ordered, order = labels.sort(stable=True)
    return order[torch.searchsorted(ordered, labels.contiguous())]
