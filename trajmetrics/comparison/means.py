"""The keys that are means over samples, in two runs whose samples are weighted anew."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from trajmetrics._core.tally.keys import in_subset
from trajmetrics.comparison.runs import Run


class Means:
    """One subset of both runs. A cluster is what the bootstrap draws: one scene, or a few.

    Args:
        runs: A and B.
        clusters: For each run, the cluster of each row, or -1.
        count: How many clusters there are.
        subset: The subset's position among the metric's, or None for all samples.

    Attributes:
        keys: Those that have a sample, without the subset's name.
        values: `[2, keys]`, in A and in B.
        varies: `[keys]`: whether more than one cluster has a sample, without which no spread can be seen.
    """

    def __init__(self, runs: Sequence[Run], clusters: Sequence[Tensor], count: int, subset: int | None) -> None:
        self._columns, self._subset = runs[0].metric.columns, subset
        found = [{key: None for samples in run.samples for key in samples.keys} for run in runs]
        keys = [key for key in found[0] if key in found[1]]
        (sums_a, counts), (sums_b, counts_b) = (_totals(*pair, count, keys, subset) for pair in zip(runs, clusters))
        if not torch.equal(counts, counts_b):
            key = self.label(keys[int((counts != counts_b).any(0).nonzero()[0])])
            raise ValueError(f"The runs do not score the same samples for {key!r}: their masks or subsets differ.")
        present, self._used = counts.any(0), counts.any(1).nonzero()[:, 0]
        sums_a, sums_b, counts = (table[self._used][:, present] for table in (sums_a, sums_b, counts))
        self.keys = [key for key, has_samples in zip(keys, present.tolist()) if has_samples]
        self.values = torch.stack([sums_a.sum(0), sums_b.sum(0)]) / counts.sum(0)
        self.varies = counts.count_nonzero(0) > 1
        # Most keys count the same samples, so each distinct column of counts is resampled once.
        distinct: dict[bytes, int] = {}
        twins = [distinct.setdefault(column.numpy().tobytes(), i) for i, column in enumerate(counts.t())]
        firsts, self._count_column = present.new_tensor(twins, dtype=torch.int64).unique(return_inverse=True)
        self._table = torch.cat([counts[:, firsts], sums_b - sums_a], 1)
        self._first_gain = len(firsts)

    def label(self, key: str) -> str:
        return self._columns.label(key if self._subset is None else in_subset(key, self._columns.subsets[self._subset]))

    def differences(self, weights: Tensor) -> Tensor:
        """B - A, `[resamples, keys]`, for the clusters' `weights` `[clusters, resamples]`. NaN without a sample."""
        totals = weights.index_select(0, self._used).t() @ self._table
        return totals[:, self._first_gain :] / totals[:, self._count_column]


class MeanOverSubsets:
    """A key `name` that is the unweighted mean of `key` over those `subsets` that have a sample. It acts as `Means`."""

    def __init__(self, name: str, key: str, subsets: Sequence[Means], whole: Means) -> None:
        self._columns = [(part, part.keys.index(key)) for part in subsets]
        self.keys, self.label = [name], whole.label
        self.values = torch.stack([part.values[:, column] for part, column in self._columns], 1).mean(1, True)
        self.varies = torch.stack([part.varies[column] for part, column in self._columns]).any(0, True)

    def differences(self, weights: Tensor) -> Tensor:
        each = torch.stack([part.differences(weights)[:, column] for part, column in self._columns], 1)
        return each.nanmean(1, True).masked_fill(self.values.isnan().any(), torch.nan)


def _totals(run: Run, cluster: Tensor, count: int, keys: Sequence[str], subset: int | None) -> Tensor:
    """`[2, clusters, keys]`: the sums and the counts."""
    by_keys: dict[tuple[str, ...], Tensor] = {}
    for samples in run.samples:
        if samples.keys not in by_keys:
            by_keys[samples.keys] = cluster.new_zeros(2, count + 1, len(samples.keys), dtype=torch.float64)
        sums, counts = by_keys[samples.keys]
        chosen = samples.chosen(subset)
        slot, exists = cluster[samples.row[chosen]] + 1, samples.exists[chosen]
        sums.index_add_(0, slot, samples.values[chosen].where(exists, 0).double())
        counts.index_add_(0, slot, exists.double())
    totals = cluster.new_zeros(2, count, len(keys), dtype=torch.float64)
    for own, table in by_keys.items():
        totals[..., [keys.index(key) for key in own if key in keys]] += table[:, 1:, [key in keys for key in own]]
    return totals
