"""Whether one run is better than another on the same samples: a paired bootstrap over scenes."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.inputs.options import check_count
from trajmetrics._core.pieces import CPU_PIECE
from trajmetrics._core.tally.keys import in_subset
from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tally.subsets import BAD_SUBSET, row_members, sample_members
from trajmetrics._core.tensors import as_tensor
from trajmetrics.metrics.base import MetricWarning, TrajectoryMetric
from trajmetrics.metrics.displacement import DisplacementMetrics

Batch = Mapping[str, Any]

# How the names of those arguments of `update` begin that describe the world, not a model's output.
_TRUTH = ("gt_", "ground_truth_", "prediction_ground_truth_", "object_type", "obstacle", "polygon")


class Difference(NamedTuple):
    """A key's mean in each run, and ``b - a`` with its interval."""

    a: float
    b: float
    difference: float
    low: float
    high: float


def compare(
    a: Batch | Iterable[Batch],
    b: Batch | Iterable[Batch],
    metric: TrajectoryMetric | None = None,
    *,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> dict[str, Difference]:
    """Each key's difference between two runs, with a percentile interval from a paired bootstrap.

    Whole scenes are resampled: those of ``scene_index``, or else the rows of the first axis. Runs whose ground
    truth differs are refused.

    Args:
        a, b: The keyword arguments of ``metric.update``, as one dict or as many batches. The runs hold the same
            samples in the same order, but may be batched differently.
        metric: What to measure; ``DisplacementMetrics()`` by default. Its state is left alone.
    """
    metric = DisplacementMetrics() if metric is None else metric
    bootstrap, runs = Bootstrap(confidence, resamples, seed), (Run(metric), Run(metric))
    for run, batches in zip(runs, (a, b)):
        for batch in [batches] if isinstance(batches, Mapping) else batches:
            run.add(**batch)
    return bootstrap(*runs)


class Run:
    """What a comparison keeps of each input row: its scene, checksums of its truth, and each key's sum and count."""

    def __init__(self, metric: TrajectoryMetric) -> None:
        self.metric, self.rows = metric, 0
        self.scenes: list[Tensor] = []  # the number of the first row of the scene
        # Float64 sums are of use only until some truth comes in float32.
        self.checksums: dict[torch.dtype, list[Tensor]] = {torch.float32: [], torch.float64: []}
        self.totals: dict[str, list[tuple[int, Tensor]]] = {}  # the batch's first row, and [rows, 2]
        self.has_scenes = False

    @torch.no_grad()
    def add(self, subset: Any = None, **inputs: Any) -> None:
        blocks = as_blocks(self.metric.measure(**inputs))
        shape = blocks[0].input_shape
        if not shape:
            raise ValueError("A comparison needs a batch axis.")
        members = None
        if subset is not None:
            members, out_of_range = row_members(subset, len(self.metric.columns.subsets), blocks)
            if out_of_range is not None and out_of_range.any():
                raise ValueError(f"A row has {BAD_SUBSET}.")
        for block in blocks:
            self._add_totals(block, members)

        rows = torch.arange(shape[0])
        if inputs.get("scene_index") is not None:
            rows, self.has_scenes = _first_of_each(as_tensor(inputs["scene_index"], "scene_index").cpu()), True
        truth = _truth(inputs, getattr(self.metric, "only_xy", False))
        if any(tensor.dtype == torch.float32 for tensor in truth):
            self.checksums.pop(torch.float64, None)
        for dtype, sums in self.checksums.items():
            sums.append(_checksums(truth, len(rows), dtype))
        self.scenes.append(rows + self.rows)
        self.rows += len(rows)

    def by_scene(self, key: str, scene: Tensor, scenes: int) -> Tensor:
        """``[scenes, 2]``: the sum and the count."""
        totals = torch.zeros(scenes, 2, dtype=torch.float64)
        for start, part in self.totals[key]:
            totals.index_add_(0, scene[start : start + len(part)], part)
        return totals

    def _add_totals(self, block: Scores, members: Tensor | None) -> None:
        shape, (values, exists) = block.input_shape, (tensor.cpu() for tensor in block.flat())
        row = torch.arange(shape[0]).repeat_interleave(shape[1:].numel())
        if block.scene is not None:  # a scene's values go to its first row
            row = row.new_zeros(len(values) + 1).scatter_reduce(
                0, block.scene.flatten().cpu() + 1, row, "amin", include_self=False
            )[1:]
        selections = {block.keys: exists}
        if members is not None:
            for name, member in zip(self.metric.columns.subsets, sample_members(members, block).t()):
                selections[tuple(in_subset(key, name) for key in block.keys)] = exists & member.cpu().unsqueeze(1)
        for keys, counted in selections.items():
            parts = torch.stack([values.double().where(counted, 0), counted.double()], -1)
            totals = parts.new_zeros(shape[0], *parts.shape[1:]).index_add_(0, row, parts)
            for key, part in zip(keys, totals.unbind(1)):
                self.totals.setdefault(self.metric.columns.label(key), []).append((self.rows, part))


class Bootstrap:
    """Called on two :class:`Run`, it gives the result of :func:`compare`."""

    def __init__(self, confidence: float, resamples: int, seed: int) -> None:
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1, such as 0.95; got {confidence!r}.")
        self.levels = torch.tensor([1 - confidence, 1 + confidence], dtype=torch.float64) / 2
        self.resamples, self.seed = check_count("resamples", resamples, 100), check_count("seed", seed, 0)

    def __call__(self, a: Run, b: Run) -> dict[str, Difference]:
        labels, scene = _shared_scenes(a, b).unique(return_inverse=True)
        keys = [key for key in a.totals if key in b.totals]
        (sums_a, counts), (sums_b, counts_b) = (
            torch.stack([run.by_scene(key, scene, len(labels)) for key in keys], 1).unbind(-1) for run in (a, b)
        )
        if not torch.equal(counts, counts_b):
            key = keys[int((counts != counts_b).any(0).nonzero()[0])]
            raise ValueError(f"The runs do not score the same samples for {key!r}: their masks or subsets differ.")
        gains, total = sums_b - sums_a, counts.sum(0)
        interval = self._interval(gains, counts).where(counts.count_nonzero(0) > 1, torch.nan)
        table = torch.cat([torch.stack([sums_a.sum(0), sums_b.sum(0), gains.sum(0)]) / total, interval]).t()
        if not gains.isfinite().all():
            message = "Some differences are NaN: a run holds NaN or bad scores. Score it alone to see the cause."
            warnings.warn(message, MetricWarning, stacklevel=3)
        return {key: Difference(*row) for key, row, n in zip(keys, table.tolist(), total) if n}

    def _interval(self, gains: Tensor, counts: Tensor) -> Tensor:
        table = torch.cat([gains, counts], 1)[counts.any(1)]
        generator, scenes, means = torch.Generator().manual_seed(self.seed), max(1, len(table)), []
        for resamples in torch.arange(self.resamples).split(max(32, CPU_PIECE // scenes)):
            draws = torch.randint(scenes, (len(resamples), len(table)), generator=generator)
            weights = table.new_zeros(draws.shape).scatter_add_(1, draws, table.new_ones(()).expand(draws.shape))
            means.append(torch.div(*(weights @ table).chunk(2, 1)))
        return torch.cat(means).nanquantile(self.levels, 0)


def _shared_scenes(a: Run, b: Run) -> Tensor:
    if a.rows != b.rows or not a.rows:
        raise ValueError(f"The runs need the same ground truth, but they have {a.rows} and {b.rows} rows.")
    dtype = torch.float64 if torch.float64 in a.checksums and torch.float64 in b.checksums else torch.float32
    differs = (torch.cat(a.checksums[dtype]) != torch.cat(b.checksums[dtype])).nonzero()
    if len(differs):
        raise ValueError(
            f"The ground truth or its mask differs in {len(differs)} of {a.rows} rows, first in row {int(differs[0])}. "
            "Both runs must hold the same samples in the same order."
        )
    scenes = [torch.cat(run.scenes) for run in (a, b) if run.has_scenes] or [torch.cat(a.scenes)]
    if not torch.equal(scenes[0], scenes[-1]):
        raise ValueError("The runs group their rows into different scenes. Keep each scene within one batch.")
    return scenes[0]


def _first_of_each(labels: Tensor) -> Tensor:
    """For each element, the position of the first one equal to it."""
    ordered, order = labels.sort(stable=True)
    return order[torch.searchsorted(ordered, labels.contiguous())]


def _truth(inputs: Batch, only_xy: bool) -> list[Tensor]:
    """The tensors that both runs must share, without what no metric reads."""
    named = {name: as_tensor(v, name).cpu() for name, v in inputs.items() if name.startswith(_TRUTH) and v is not None}
    if "gt_xyz" in named:
        gt, mask = named["gt_xyz"][..., : 2 if only_xy else None], inputs.get("valid_mask")
        observed = torch.ones(gt.shape[:-1]) if mask is None else as_tensor(mask, "valid_mask").cpu()
        named["gt_xyz"] = gt.where(observed.bool().unsqueeze(-1), torch.nan)
    if "scene" in inputs:
        named |= {name: tensor.cpu() for name, tensor in vars(inputs["scene"]).items()}
    return [named[name] for name in sorted(named)]


def _checksums(tensors: list[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
    """One for each row, of its values rounded to ``dtype``."""
    sums = [0] * rows
    for tensor in tensors:
        plain = (tensor.to(dtype).nan_to_num(torch.inf) + 0.0).unsqueeze(1).contiguous()  # one NaN, and no -0
        sums = list(map(zlib.crc32, plain.numpy(), sums))
    return torch.tensor(sums, dtype=torch.int64)
