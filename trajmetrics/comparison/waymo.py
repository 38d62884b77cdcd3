"""Waymo's keys that are not means over samples: mAP, soft mAP, and the means of cells."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from trajmetrics._core.tally.keys import in_subset
from trajmetrics.comparison.means import Means
from trajmetrics.comparison.runs import Run
from trajmetrics.leaderboards.waymo import precision
from trajmetrics.leaderboards.waymo.inputs import TYPES
from trajmetrics.leaderboards.waymo.metric import RANKED, WaymoMotion

#: A resample's precision is read at this many scores at most. Only the interval depends on it.
THRESHOLDS = 128
_LABELS = (precision.BEST_MATCH, precision.MISS, precision.FURTHER_MATCH)


class WaymoKeys(Means):
    """`Means`, followed by the cells of average precision, after the means of cells that the leaderboard shows."""

    def __init__(self, runs: Sequence[Run], clusters: Sequence[Tensor], count: int, subset: int | None) -> None:
        super().__init__(runs, clusters, count, subset)
        metric = runs[0].metric
        assert isinstance(metric, WaymoMotion)
        records = [_records(*pair, subset) for pair in zip(runs, clusters)]
        self._types: list[tuple[list[_Precision], Tensor]] = []
        for index, kind in enumerate(TYPES):
            own = [_Precision(rows, owner, index, count) for rows, owner in records if len(rows)]
            if len(own) == len(runs) and own[0].present.any():
                present = own[0].present.repeat(len(RANKED))
                keys = [key for name in RANKED for key in metric.means[in_subset(name, kind)]]
                self.keys += [key for key, has_samples in zip(keys, present.tolist()) if has_samples]
                self.values = torch.cat([self.values, torch.stack([run.exact[present] for run in own])], 1)
                self.varies = torch.cat([self.varies, own[0].varies.repeat(len(RANKED))[present]])
                self._types.append((own, present))

        found = {
            name: [self.keys.index(key) for key in keys if key in self.keys] for name, keys in metric.means.items()
        }
        self._cells = {name: columns for name, columns in found.items() if columns}
        self.keys = [*self._cells, *self.keys]
        self.values = torch.cat([*(self.values[:, c].mean(1, True) for c in self._cells.values()), self.values], 1)
        self.varies = torch.cat([*(self.varies[c].any(0, True) for c in self._cells.values()), self.varies])

    def differences(self, weights: Tensor) -> Tensor:
        narrow = weights.float()
        ranked = [(b.resampled(narrow) - a.resampled(narrow))[:, present] for (a, b), present in self._types]
        cells = torch.cat([super().differences(weights), *ranked], 1)
        spoilt = self.values[:, len(self._cells) :].isnan().any(0)  # as opposed to empty in one resample
        means = [cells[:, c].nanmean(1, True).masked_fill(spoilt[c].any(), torch.nan) for c in self._cells.values()]
        return torch.cat([*means, cells], 1)


def _records(run: Run, cluster: Tensor, subset: int | None) -> tuple[Tensor, Tensor]:
    """The records of a subset's modes by falling score, and the cluster of each."""
    parts, owners = [], []
    for samples in run.samples:
        assert samples.kept is not None
        chosen = samples.chosen(subset)
        parts.append(samples.kept[chosen].flatten(0, 1))
        owners.append(cluster[samples.row[chosen]].repeat_interleave(samples.kept.shape[1]))
    rows, owner = torch.cat(parts), torch.cat(owners)
    order = rows[:, precision.SCORE].argsort(descending=True)
    order = order[owner[order] >= 0]
    return rows[order], owner[order]


class _Precision:
    """mAP and soft mAP, `[2 * H]`, of one type in one run."""

    def __init__(self, rows: Tensor, owner: Tensor, kind: int, clusters: int) -> None:
        of_type = rows[:, precision.TYPE] == kind
        rows, owner = rows[of_type], owner[of_type]
        exact, self.present = precision.mean_average_precisions(rows)
        self.exact = exact.flatten()
        defined = (rows[:, precision.LABELS :] != precision.UNDEFINED).t()
        self.varies = self.present.new_tensor([len(owner[flags].unique()) > 1 for flags in defined])
        in_bucket = (rows[:, precision.BUCKET] == bucket for bucket in range(precision.BUCKETS))
        self._bags = [_bags(rows[flags], owner[flags]) for flags in in_bucket if flags.any()]
        self._offset = torch.zeros_like(self.exact)
        if self._bags:  # what reading fewer thresholds loses
            self._offset = self.exact - self.resampled(rows.new_ones(clusters, 1))[0]

    def resampled(self, weights: Tensor) -> Tensor:
        """`[resamples, 2 * H]` for the clusters' `weights` `[clusters, resamples]`."""
        horizons, totals, buckets = len(self.present), [], []
        for owners, starts in self._bags:
            sums = embedding_bag(owners, weights, starts, mode="sum").t().unflatten(1, (horizons, -1))
            best, misses, further = sums[..., 1:].unflatten(-1, (len(_LABELS), -1)).cumsum(-1).unbind(-2)
            totals.append(precision.average_precisions(best, misses, further, sums[..., 0]))
            buckets.append(sums[..., 0] > 0)
        means = torch.stack(totals).double().sum(0) / torch.stack(buckets).sum(0)
        return means.transpose(0, 1).flatten(1) + self._offset


def _bags(rows: Tensor, owner: Tensor) -> tuple[Tensor, Tensor]:
    """The clusters whose weights add up to each count that one bucket needs, and where each count's clusters start.

    For each horizon, the counts are the groups, and then for each label, the modes down to each threshold.
    """
    scores, labels = -rows[:, precision.SCORE], rows[:, precision.LABELS :].t()
    # Precision can only peak at the score of a best match.
    peaks = [scores[own == precision.BEST_MATCH].unique_consecutive() for own in labels]
    size = max(1, min(THRESHOLDS, max(map(len, peaks))))
    owners, sizes = [], []
    for own, found in zip(labels, peaks):
        groups = owner[(own != precision.UNDEFINED) & rows[:, precision.IS_FIRST_MODE].bool()]
        owners.append(groups)
        sizes.append(owner.new_tensor([len(groups)]))
        picks = (torch.arange(1, size + 1, device="cpu") * len(found) - 1) // size
        thresholds = found[picks] if len(found) else scores[:1].expand(size).contiguous()
        for label in _LABELS:
            flags = own == label
            ends = torch.searchsorted(scores[flags], thresholds, right=True).cummax(0).values  # even with NaN
            owners.append(owner[flags][: ends[-1]])
            sizes.append(ends.diff(prepend=ends.new_zeros(1)))
    lengths = torch.cat(sizes)
    return torch.cat(owners), lengths.cumsum(0) - lengths
