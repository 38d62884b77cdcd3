"""The layout of a metric's table: which column holds which key, and how the table reads back as a dict."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from trajmetrics._core.tally.keys import flat_key, in_subset
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tally.subsets import BAD_SUBSET, row_members, sample_members
from trajmetrics._core.tally.sums import COUNT, USABLE, means, standard_errors, table_rows, tally
from trajmetrics._core.tensors import Array, constants

FLOAT64 = "float64 input"


class Columns:
    """One column for each key, then the same for each subset, then counters of faults and of float64 batches."""

    def __init__(
        self, keys: Sequence[str], subsets: tuple[str, ...], error_bars: bool, flat_keys: bool, faults: Sequence[str]
    ) -> None:
        self.keys, self.subsets, self.error_bars, self.flat_keys = tuple(keys), subsets, error_bars, flat_keys
        names = [*keys, *(in_subset(key, subset) for subset in subsets for key in keys)]
        self.labels = [self.label(name) for name in names]
        self.has_error_bar = [error_bars and not key.endswith("_std") for key in keys] * (1 + len(subsets))
        self.counters = {name: len(names) + i for i, name in enumerate((FLOAT64, BAD_SUBSET, *faults))}
        self._located: dict[tuple[tuple[str, ...], bool], tuple[int, ...]] = {}
        bars = [label + end for label, has in zip(self.labels, self.has_error_bar) if has for end in _BARS]
        if len({*self.labels, *bars}) < len(self.labels) + len(bars):
            raise ValueError(f"Two keys would have one name. Rename a subset of {subsets}, or a key of {self.keys}.")

    def label(self, key: str) -> str:
        return flat_key(key) if self.flat_keys else key

    def empty_table(self) -> Tensor:
        return torch.zeros(table_rows(self.error_bars), len(self.labels) + len(self.counters), dtype=torch.int64)

    def add(self, table: Tensor, blocks: Sequence[Scores], subset: Array | None) -> tuple[Tensor, tuple[int, ...]]:
        """A new table with one batch added, and the columns that the batch can fill."""
        members, out_of_range = (None, None) if subset is None else row_members(subset, len(self.subsets), blocks)
        filled: tuple[int, ...] = ()
        for block in blocks:
            columns = self._locate(block, members is not None)
            values, exists = (block.values.reshape(-1, len(block.keys)), None) if block.exists is None else block.flat()
            delta = tally(values, exists, self.error_bars, None if members is None else sample_members(members, block))
            table = table.index_add(1, constants(columns, table), delta.to(table.device))
            filled += columns
            for fault, found in (block.faults or {}).items():
                table[COUNT, self.counters[fault]] += found.sum()
        if out_of_range is not None:
            table[COUNT, self.counters[BAD_SUBSET]] += out_of_range.sum()
        if blocks[0].values.dtype == torch.float64:
            table[COUNT, self.counters[FLOAT64]] += 1
        return table, filled

    def inspect(self, table: Tensor) -> tuple[tuple[int, ...], torch.dtype, list[str]]:
        """The columns that hold a sample, the dtype to report in, and a sentence for each problem."""
        usable, counts = table[USABLE : COUNT + 1].tolist()
        present = tuple(column for column in range(len(self.labels)) if counts[column])
        found = {name: counts[column] for name, column in self.counters.items() if counts[column]}
        dtype = torch.float64 if found.pop(FLOAT64, 0) else torch.float32
        problems = [f"Keys are NaN because {count} input row(s) had {fault}." for fault, count in found.items()]
        unusable = {column: counts[column] - usable[column] for column in present if usable[column] < counts[column]}
        if unusable:
            worst = max(unusable, key=unusable.__getitem__)
            problems.append(
                f"{unusable[worst]} of {counts[worst]} samples have no finite value below 2**31 for "
                f"{self.labels[worst]!r}, so it is NaN ({len(unusable)} key(s) in all). Either the predictions or "
                "scores hold NaN or inf, or the ground truth is padded with them: then mark the observed steps "
                "with valid_mask."
            )
        return present, dtype, problems

    def read(self, table: Tensor, columns: tuple[int, ...], dtype: torch.dtype) -> dict[str, Tensor]:
        """The keys of ``columns``, without waiting for the device."""
        if not columns:
            return {}
        if self.subsets:  # a sample of unknown subset may belong to any
            table = table.clone()
            table[USABLE, len(self.keys) : len(self.labels)] -= table[COUNT, self.counters[BAD_SUBSET]]
        table = table.index_select(1, constants(columns, table))
        dtype = torch.promote_types(dtype, torch.float32)
        averages = means(table).to(dtype).unbind()
        if not self.error_bars:
            return {self.labels[column]: average for column, average in zip(columns, averages)}
        values = {}
        bars = zip(standard_errors(table).to(dtype).unbind(), table[COUNT].unbind())
        for column, average, bar in zip(columns, averages, bars):
            values[self.labels[column]] = average
            if self.has_error_bar[column]:
                values.update({self.labels[column] + end: value for end, value in zip(_BARS, bar)})
        return values

    def _locate(self, block: Scores, with_subsets: bool) -> tuple[int, ...]:
        keys = tuple(block.keys)
        if block.values.shape[-1:] != (len(keys),):
            raise ValueError(f"Scores.values needs a last axis with one column for each of {keys}.")
        if (keys, with_subsets) not in self._located:
            position = {key: column for column, key in enumerate(self.keys)}
            if not set(keys) <= position.keys():
                raise ValueError(f"measure() returned the keys {keys}, but the metric declared {self.keys}.")
            offsets = range(0, len(self.labels) if with_subsets else 1, len(self.keys))
            self._located[keys, with_subsets] = tuple(offset + position[key] for offset in offsets for key in keys)
        return self._located[keys, with_subsets]


_BARS = ("_sem", "_n")
