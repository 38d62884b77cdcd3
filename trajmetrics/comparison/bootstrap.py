"""The paired bootstrap."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from trajmetrics._core.inputs.options import check_count
from trajmetrics.comparison.means import MeanOverSubsets, Means
from trajmetrics.comparison.runs import Run, paired_scenes
from trajmetrics.comparison.waymo import WaymoKeys
from trajmetrics.leaderboards.waymo import WaymoMotion
from trajmetrics.leaderboards.waymo_e2e import CLUSTER_MEAN, WaymoE2E
from trajmetrics.metrics.base import MetricWarning

#: More scenes than this are dealt at random into this many clusters, which are drawn in their place. That moves an
#: interval's width by about 1%, less than the luck of 2,000 resamples does, and the cost stops growing with the run.
CLUSTERS = 4096
_RESAMPLES_AT_ONCE = 128


class Difference(NamedTuple):
    """One key of a comparison.

    Attributes:
        a: Its value in the first run.
        b: Its value in the second run.
        difference: `b - a`.
        low: The lower end of the difference's interval; NaN if only one scene has the key.
        high: The upper end.
    """

    a: float
    b: float
    difference: float
    low: float
    high: float


class Bootstrap:
    """Called on two `Run`, it gives the result of `compare`."""

    def __init__(self, confidence: float, resamples: int, seed: int) -> None:
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1, such as 0.95; got {confidence!r}.")
        self.levels = torch.tensor([1 - confidence, 1 + confidence], dtype=torch.float64, device="cpu") / 2
        self.resamples, self.seed = check_count("resamples", resamples, 100), check_count("seed", seed, 0)

    def __call__(self, a: Run, b: Run, allow_missing: bool = False) -> dict[str, Difference]:
        generator = torch.Generator().manual_seed(self.seed)
        clusters, count = _clusters(a, b, allow_missing, generator)
        if not (parts := _parts(a, b, clusters, count)):
            return {}
        drawn = zip(*([part.differences(weights) for part in parts] for weights in self._weights(count, generator)))
        results: dict[str, Difference] = {}
        for part, resampled in zip(parts, drawn):
            difference = part.differences(self.levels.new_ones(count, 1))
            interval = torch.cat(resampled).nanquantile(self.levels, 0)
            interval = interval.where(part.varies & difference.isfinite(), torch.nan)
            rows = torch.cat([part.values, difference, interval]).t().tolist()
            results |= {part.label(key): Difference(*row) for key, row in zip(part.keys, rows)}
        if not all(math.isfinite(result.difference) for result in results.values()):
            message = "Some differences are NaN: a run holds NaN or bad scores. Score it alone to see the cause."
            warnings.warn(message, MetricWarning, stacklevel=3)
        return results

    def _weights(self, count: int, generator: torch.Generator) -> Iterator[Tensor]:
        """`[clusters, resamples]`: how often each resample drew each cluster."""
        for start in range(0, self.resamples, _RESAMPLES_AT_ONCE):
            shape = (min(_RESAMPLES_AT_ONCE, self.resamples - start), count)
            draws = torch.randint(count, shape, generator=generator, device="cpu")
            weights = self.levels.new_zeros(shape).scatter_add_(1, draws, self.levels.new_ones(()).expand(shape))
            yield weights.t().contiguous()


def _parts(a: Run, b: Run, clusters: list[Tensor], count: int) -> list[Means | MeanOverSubsets]:
    """The keys of all samples and of each subset, as far as they have any."""
    kind = WaymoKeys if isinstance(a.metric, WaymoMotion) else Means
    subsets = (None, *range(len(a.metric.columns.subsets)))
    parts = [part for subset in subsets if (part := kind((a, b), clusters, count, subset)).keys]
    if isinstance(a.metric, WaymoE2E) and a.metric.cluster_mean and parts[1:]:
        return [*parts, MeanOverSubsets(CLUSTER_MEAN, "rfs", parts[1:], parts[0])]
    return [*parts]


def _clusters(a: Run, b: Run, allow_missing: bool, generator: torch.Generator) -> tuple[list[Tensor], int]:
    """For each row of each run, its cluster or -1; and the number of clusters. Scenes without a sample get none."""
    scenes = paired_scenes(a, b, allow_missing)
    scored = torch.cat([scene[run.scored() & (scene >= 0)] for run, scene in zip((a, b), scenes)]).unique()
    cluster = scored.new_full((a.rows + 1,), -1)
    if len(scored) > CLUSTERS:
        cluster[scored] = torch.randperm(len(scored), generator=generator, device="cpu") % CLUSTERS
    else:
        cluster[scored] = torch.arange(len(scored), device="cpu")
    return [cluster[scene] for scene in scenes], min(len(scored), CLUSTERS)
