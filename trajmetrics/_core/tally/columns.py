"""The layout of a metric's table: which column holds which key, and how the table reads back as a dict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trajmetrics._core.float64 import where_float64_exists
from trajmetrics._core.tally import histogram
from trajmetrics._core.tally.keys import flat_key, in_subset, is_statistic
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tally.subsets import BAD_SUBSET, Subset, check_subset_names, row_members, without_names
from trajmetrics._core.tally.sums import COUNT, USABLE, means, standard_errors, table_rows, tally
from trajmetrics._core.tensors import constants, to_device_of

FLOAT64, SAMPLES = "samples in float64", "samples with a mask, scored or not"


class Columns:
    """One column for each key, then the same for each subset, then counters.

    The first two columns of counters hold those that all metrics have. Each of a metric's own ``faults`` has another.
    """

    def __init__(
        self,
        keys: Sequence[str],
        subsets: Sequence[str],
        error_bars: bool,
        quantiles: Sequence[float],
        flat_keys: bool,
        common_faults: Sequence[str],
        faults: Sequence[str],
    ) -> None:
        self.keys, self.subsets, self.flat_keys = tuple(keys), check_subset_names(subsets), flat_keys
        self.error_bars, self.quantiles = bool(error_bars), histogram.check_quantiles(quantiles)
        names = [*keys, *(in_subset(key, subset) for subset in self.subsets for key in keys)]
        self.labels = [self.label(name) for name in names]
        endings = ("_sem", "_n") * self.error_bars + tuple(f"_q{100 * q:.6g}" for q in self.quantiles)
        self.endings = [() if key.endswith("_std") else endings for key in keys] * (1 + len(self.subsets))
        self.all_labels = [label + end for label, ends in zip(self.labels, self.endings) for end in ("", *ends)]
        if len(set(self.all_labels)) < len(self.all_labels):
            raise ValueError(f"Two keys would have one name. Rename a subset of {subsets}, or a key of {self.keys}.")

        first = len(names)
        self.width = first + 2 + len(faults)
        self.counters = {name: (COUNT, first + i) for i, name in enumerate((FLOAT64, BAD_SUBSET, *faults))}
        self.counters.update(
            {name: (i % COUNT, first + i // COUNT) for i, name in enumerate((SAMPLES, *common_faults))}
        )
        #: With error bars, this cell holds a checksum of the inputs, to tell whether ranks were given the same.
        self.checksum = (COUNT + 1, first)
        self._located: dict[tuple[tuple[str, ...], bool], tuple[tuple[int, ...], tuple[int, ...]]] = {}

    @property
    def settings(self) -> dict[str, Any]:
        options = {"subsets": self.subsets, "error_bars": self.error_bars, "quantiles": self.quantiles}
        return {name: value for name, value in options.items() if value}

    def label(self, key: str) -> str:
        return flat_key(key) if self.flat_keys else key

    def scalar_label(self, scalar: bool | str, derived_keys: Sequence[str]) -> str | None:
        """The key that the option ``scalar`` picks."""
        if scalar is False or scalar is None:
            return None
        whole = [key for key in (*derived_keys, *self.keys) if "/by_t=" not in key and "/subset=" not in key]
        whole = [key for key in whole if not is_statistic(key)]
        if scalar is True and len(whole) == 1:
            return self.label(whole[0])
        derived = [*derived_keys, *(in_subset(key, name) for key in derived_keys for name in self.subsets)]
        if isinstance(scalar, str) and self.label(scalar) in (*self.all_labels, *map(self.label, derived)):
            return self.label(scalar)
        raise ValueError(f"scalar={scalar!r} must pick one of this metric's keys. Name it, as one of {whole}.")

    def empty_table(self) -> Tensor:
        rows = table_rows(self.error_bars) + (histogram.BINS if self.quantiles else 0)
        return torch.zeros(rows, self.width, dtype=torch.int64)

    def members(self, subset: Subset, blocks: Sequence[Scores]) -> tuple[Tensor, Tensor | None]:
        """Booleans ``[rows, subsets]``, and for an index, the rows where it is out of range."""
        return row_members(without_names(subset, self.subsets), len(self.subsets), blocks)

    def add(self, table: Tensor, blocks: Sequence[Scores], subset: Subset | None) -> tuple[Tensor, tuple[int, ...]]:
        """A new table with one batch added, and the columns that the batch can fill."""
        members, out_of_range = (None, None) if subset is None else self.members(subset, blocks)
        samples = blocks[0].values.shape[:-1].numel()
        counts: list[tuple[str, Any]] = [] if blocks[0].exists is None else [(SAMPLES, samples)]
        filled: tuple[int, ...] = ()
        for block in blocks:
            columns, sources = self._locate(block, members is not None)
            values, exists = (block.values.reshape(-1, len(block.keys)), None) if block.exists is None else block.flat()
            in_subsets = None if members is None else block.of_rows(members)
            delta = tally(values, exists, self.error_bars, in_subsets)
            if self.quantiles:
                delta = torch.cat([delta, histogram.count(values, exists, in_subsets)])
            # Not index_add, which Apple's GPUs refuse for int64 before torch 2.9.
            delta = torch.constant_pad_nd(delta.to(table.device), (0, 1))
            table = table + delta.index_select(1, constants(sources, table))
            filled += columns
            counts += [(fault, found.sum()) for fault, found in (block.faults or {}).items()]
        if out_of_range is not None:
            counts.append((BAD_SUBSET, out_of_range.sum()))
        if blocks[0].values.dtype == torch.float64:
            counts.append((FLOAT64, samples))
        for name, count in counts:
            if name not in self.counters:
                raise ValueError(f"The fault {name!r} is not among the class's `faults`.")
            table[self.counters[name]].add_(count)
        return table, filled

    def inspect(self, table: Tensor) -> tuple[tuple[int, ...], torch.dtype, list[str]]:
        """The columns that hold a sample, the dtype to report in, and a sentence for each problem."""
        rows = table[: COUNT + 1].tolist()
        usable, counts = rows[USABLE], rows[COUNT]
        present = tuple(column for column in range(len(self.labels)) if counts[column])
        found = {name: rows[row][column] for name, (row, column) in self.counters.items() if rows[row][column]}
        dtype, samples = torch.float64 if found.pop(FLOAT64, 0) else torch.float32, found.pop(SAMPLES, 0)
        problems = [f"Keys are NaN because {count} input row(s) had {fault}." for fault, count in found.items()]
        unusable = {column: counts[column] - usable[column] for column in present if usable[column] < counts[column]}
        if unusable and max(unusable.values()) > sum(found.values()):
            worst = max(unusable, key=unusable.__getitem__)
            problems.append(
                f"{unusable[worst]} of {counts[worst]} samples have no finite value below 2**31 for "
                f"{self.labels[worst]!r}, so it is NaN ({len(unusable)} key(s) in all). Either the predictions or "
                "scores hold NaN or inf, or the ground truth is padded with them: then mark the observed steps "
                "with valid_mask."
            )
        if samples and not present:
            problems.append(
                f"None of the {samples} samples could be scored, so there is no key. Is valid_mask inverted? "
                "It must be true where the truth was observed."
            )
        return present, dtype, problems

    def read(
        self, table: Tensor, columns: tuple[int, ...], dtype: torch.dtype, like: Tensor, with_counts: bool = True
    ) -> dict[str, Tensor]:
        """The keys of ``columns``, on the device of ``like``. Only on Apple's GPUs does this wait for the device."""
        if not columns:
            return {}
        table, dtype = where_float64_exists(table), torch.promote_types(dtype, torch.float32)
        if self.subsets:  # a sample of unknown subset may belong to any
            table = table.clone()
            table[USABLE, len(self.keys) : len(self.labels)] -= table[self.counters[BAD_SUBSET]]
        table = table.index_select(1, constants(columns, table))
        averages = means(table)
        rows = [averages.to(dtype)]
        if self.error_bars:
            bars = [standard_errors(table).to(dtype), table[COUNT]]
            rows += bars if with_counts else [torch.full_like(rows[0], torch.nan)] * 2
        if self.quantiles:
            found = histogram.quantiles(table[table_rows(self.error_bars) :], self.quantiles)
            rows += found.masked_fill(averages.isnan(), torch.nan).to(dtype).unbind()
        if len(rows) == 1:
            return dict(zip(map(self.labels.__getitem__, columns), to_device_of(like, rows[0]).unbind()))
        by_column = zip(columns, zip(*(to_device_of(like, row).unbind() for row in rows)))
        return {self.labels[c] + end: v for c, values in by_column for end, v in zip(("", *self.endings[c]), values)}

    def _locate(self, block: Scores, with_subsets: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The table's column for each of the block's; and the block's for each of the table's, or one past them."""
        keys = tuple(block.keys)
        if block.values.shape[-1:] != (len(keys),):
            raise ValueError(f"Scores.values needs a last axis with one column for each of {keys}.")
        if (keys, with_subsets) not in self._located:
            position = {key: column for column, key in enumerate(self.keys)}
            if not set(keys) <= position.keys():
                raise ValueError(f"measure() returned the keys {keys}, but the metric declared {self.keys}.")
            offsets = range(0, len(self.labels) if with_subsets else 1, len(self.keys))
            columns = tuple(offset + position[key] for offset in offsets for key in keys)
            source = {column: i for i, column in enumerate(columns)}
            self._located[keys, with_subsets] = columns, tuple(source.get(c, len(columns)) for c in range(self.width))
        return self._located[keys, with_subsets]
