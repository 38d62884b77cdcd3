"""From a part of a run to its per-sample values on the host. This is the work that processes share."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trajmetrics._core.tally.scores import Scores, as_blocks
from trajmetrics._core.tensors import as_tensor
from trajmetrics.comparison.runs import rows_of
from trajmetrics.comparison.truth import truth_checksums
from trajmetrics.metrics.base import TrajectoryMetric
from trajmetrics.readers.errors import naming
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.hints import warn_of_doubts
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source


class Measured(NamedTuple):
    """A batch whose paths have given way to their values."""

    batch: Batch  # of its inputs, only `subset` and `scene_index` are left
    given: frozenset[str]  # the names of all its inputs
    blocks: list[Scores]
    truths: Tensor | None  # for a comparison

    def only(self, keep: np.ndarray) -> Measured:
        """With the rows for which `keep` `[B]` is true."""
        flags = torch.from_numpy(keep)

        def cut(value: Any) -> Any:
            is_by_row = value is not None and value.shape[:1] == keep.shape
            return value[flags if isinstance(value, Tensor) else keep] if is_by_row else value

        batch = self.batch._replace(
            inputs={name: cut(value) for name, value in self.batch.inputs.items()},
            ids={name: cut(value) for name, value in self.batch.ids.items()},
            **{name: cut(getattr(self.batch, name)) for name in ("scenes", "present", "rows")},
        )
        return Measured(batch, self.given, [_only(block, flags) for block in self.blocks], cut(self.truths))


@dataclasses.dataclass
class Measurer:
    """Called on one of the source's parts, it reads and measures it."""

    source: Source
    metric: TrajectoryMetric
    benchmark: Benchmark
    request: Request
    ledger: Ledger
    for_comparison: bool

    @torch.no_grad()
    def __call__(self, part: Any) -> tuple[list[Measured], Ledger]:
        ledger = Ledger(self.ledger.path, self.ledger.allow_missing)
        measured = list(map(self._measure, self.source.read(part, ledger)))
        ledger.check()
        return measured, ledger

    def _measure(self, batch: Batch) -> Measured:
        with naming(batch.path):
            on_host = {name: as_tensor(value, name) for name, value in batch.inputs.items()}
            inputs = self._bundled({name: self._moved(t) for name, t in on_host.items() if name != "subset"})
            blocks = [_on_host(block) for block in as_blocks(self.metric.measure(**inputs))]
            if "gt_xyz" in on_host:
                self.benchmark.check_steps(on_host["gt_xyz"].shape[-2])
            warn_of_doubts(on_host, self.request)
            truths = None
            if self.for_comparison and batch.truths is not None:
                truths = torch.from_numpy(batch.truths).unsqueeze(1).repeat(1, 2)
            elif self.for_comparison:
                truths = truth_checksums(self._bundled(on_host), rows_of(blocks))
        small = {name: tensor for name, tensor in on_host.items() if name in ("subset", "scene_index")}
        return Measured(batch._replace(inputs=small), frozenset(on_host), blocks, truths)

    def _moved(self, tensor: Tensor) -> Tensor:
        """Apple's GPUs have no float64, and files in it hold coordinates that need it."""
        stays = tensor.dtype == torch.float64 and torch.device(self.request.device).type == "mps"
        return tensor if stays else tensor.to(self.request.device)

    def _bundled(self, inputs: dict[str, Tensor]) -> dict[str, Any]:
        if self.benchmark.bundle is None:
            return inputs
        fields = {field.name for field in dataclasses.fields(self.benchmark.bundle)}
        scene = self.benchmark.bundle(**{name: inputs[name] for name in fields & inputs.keys()})
        return {name: inputs[name] for name in inputs.keys() - fields} | {"scene": scene}


def _on_host(block: Scores) -> Scores:
    moved: dict[str, Any] = {name: v.cpu() for name, v in block._asdict().items() if isinstance(v, Tensor)}
    return block._replace(**moved, faults={fault: found.cpu() for fault, found in (block.faults or {}).items()})


def _only(block: Scores, keep: Tensor) -> Scores:
    exists = block.flat()[1].view(block.values.shape)
    scene = None
    if block.scene is not None:
        rows, keep = block.scene[keep], keep.new_zeros(len(block.values) + 1)
        keep[rows] = True
        keep = keep[:-1]  # the spare slot took the -1 of padding
        scene = torch.cat([keep.cumsum(0) - 1, rows.new_full((1,), -1)])[rows]
    kept = None if block.kept is None else block.kept[keep]
    return block._replace(values=block.values[keep], exists=exists[keep], scene=scene, kept=kept)
