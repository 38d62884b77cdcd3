"""Whether one run is better than another on the same samples: a paired bootstrap over scenes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from trajmetrics.comparison.bootstrap import Bootstrap, Difference
from trajmetrics.comparison.runs import Run
from trajmetrics.metrics.base import TrajectoryMetric
from trajmetrics.metrics.displacement import DisplacementMetrics

__all__ = ["Difference", "compare"]

Batch = Mapping[str, Any]


def compare(
    a: Batch | Iterable[Batch],
    b: Batch | Iterable[Batch],
    metric: TrajectoryMetric | None = None,
    *,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> dict[str, Difference]:
    """Each key's difference `b - a` between two runs, with a percentile interval from a paired bootstrap.

    Whole scenes are resampled: those of `scene_index`, or else the rows of the first axis. Runs whose ground
    truth differs are refused.

    Args:
        a: The keyword arguments of `metric.update`, as one dict or as many batches.
        b: The same for the other run. It holds the same samples in the same order, but may be batched differently.
        metric: What to measure; `DisplacementMetrics()` by default. Its state is left alone.
        confidence: The share of resamples that the interval holds.
        resamples: How many times the scenes are drawn.
        seed: Fixes the draws.

    Returns:
        A `Difference` for each key that is a mean over samples, and for all keys of `WaymoMotion` and `WaymoE2E`.

    Examples:
        >>> import torch
        >>> truth = torch.zeros(50, 1, 2)
        >>> old, new = ({"pred_xyz": truth + torch.tensor([x, 0]), "gt_xyz": truth} for x in (2.0, 1.5))
        >>> compare(old, new)["fde"]
        Difference(a=2.0, b=1.5, difference=-0.5, low=-0.5, high=-0.5)
    """
    metric = DisplacementMetrics() if metric is None else metric
    bootstrap, runs = Bootstrap(confidence, resamples, seed), (Run(metric), Run(metric))
    for run, batches in zip(runs, (a, b)):
        for batch in [batches] if isinstance(batches, Mapping) else batches:
            run.add(**batch)
    return bootstrap(*runs)
