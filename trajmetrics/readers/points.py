"""Tables with a row for each point."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra
from trajmetrics.readers.eth_ucy import is_recording, read_recording
from trajmetrics.readers.tabular import Table, plain_name, read_table

with needs_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

TIMES = ("t", "step", "timestep", "frame")
_ALIASES = {"mode_id": "mode", "probs": "prob", "probability": "prob", "valid": "valid_mask", "is_valid": "valid_mask"}
_is_id = re.compile(r"(.*_)?id").fullmatch
_is_like_a_mask = re.compile(
    r"(.*_)?(mask|masked|observed|valid|visible|present|pad|padded|padding|avail\w*)"
).fullmatch


class Points(NamedTuple):
    """The R rows of a table, in the file's order, which belong to S samples.

    Attributes:
        ids: A `pyarrow.Table` of strings with a row for each sample, and the table's id columns.
        sample: `[R]`, each point's row in `ids`.
        columns: `[R]` each: `x`, `y`, the time columns, and `mode`, `prob` and `valid_mask` if the table has them.
    """

    ids: Any
    sample: np.ndarray
    columns: dict[str, np.ndarray]


def read_points(*paths: str | Path, rename: Mapping[str, str] | None = None) -> Points:
    """CSV, TSV, parquet or ETH/UCY files, as one table.

    Args:
        paths: Files with the same columns.
        rename: New names for columns. A column whose new name is empty is left out.
    """
    given = {plain_name(old): plain_name(new) for old, new in (rename or {}).items()}
    names = _ALIASES | {old: _ALIASES.get(new, new) for old, new in given.items()}
    parts: list[Points] = []
    mode_names: dict[str, int] = {}
    for path in map(Path, paths):
        with naming(path):
            parts.append(_points(_read(path, names), mode_names))
            if differing := {*parts[0].ids.column_names, *parts[0].columns} ^ {
                *parts[-1].ids.column_names,
                *parts[-1].columns,
            }:
                raise ValueError(f"only one of it and {paths[0]} has the column {', '.join(sorted(differing))}")
    if len(parts) == 1:
        return parts[0]
    ids, codes = _distinct(pa.concat_tables([part.ids for part in parts]))
    starts = np.cumsum([0, *(part.ids.num_rows for part in parts)])
    sample = np.concatenate([codes[start + part.sample] for start, part in zip(starts, parts)])
    return Points(ids, sample, {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns})


def joined_ids(ids: Any) -> Any:
    """One string for each row of a table of ids, equal where all of its ids are."""
    return pc.binary_join_element_wise(*ids.columns, " \x1f").combine_chunks()


def positions_among(names: Any, known: Any) -> np.ndarray:
    """Where each of the names first occurs in `known`, or -1."""
    return pc.index_in(names, known).fill_null(-1).to_numpy().astype(np.int64)


def _read(path: Path, rename: Mapping[str, str]) -> Table:
    if is_recording(path):
        table = read_recording(path)
        return Table(table.columns.rename_columns([rename.get(name, name) for name in table.names]))

    def is_wanted(name: str) -> object:
        return name in (*TIMES, "mode", "prob") or _is_id(name) or _is_like_a_mask(name)

    return read_table(path, ("x", "y"), _is_id, is_wanted, multiline=False, rename=rename)


def _points(table: Table, mode_names: dict[str, int]) -> Points:
    if not len(table):
        raise ValueError("the table has no rows")
    if not set(TIMES) & set(table.names):
        raise ValueError(f"no time column: name one {', '.join(TIMES[:-1])} or {TIMES[-1]}, or use --rename")
    columns = {}
    for name in table.names:
        if name in ("x", "y", "prob"):
            columns[name] = table.numbers(name)
        elif name in TIMES:
            columns[name] = _times(table, name)
        elif name == "mode":
            columns[name] = _filled(table, name, _mode_numbers(table, mode_names))
        elif name == "valid_mask":
            columns[name] = _mask(table)
        elif not _is_id(name):
            raise ValueError(
                f"the column {name} would not be read. If it is true where the truth was observed, "
                f"use --rename {name}=valid_mask; to ignore it, use --rename {name}="
            )
    return Points(*_samples(table), columns)


def _times(table: Table, name: str) -> np.ndarray:
    """Rounded, so that 3 * 0.1 is 0.3."""
    times = _filled(table, name, table.numbers(name))
    if times.dtype == np.float32:
        encoded = pa.array(times).dictionary_encode()
        times = encoded.dictionary.cast(pa.string()).cast(pa.float64()).to_numpy()[encoded.indices.to_numpy()]
    return times.round(6) if times.dtype.kind == "f" else times.astype(np.int64, copy=False)


def _mode_numbers(table: Table, known: dict[str, int]) -> np.ndarray:
    """Names count in the order of their first rows. `known` carries them from file to file."""
    try:
        return table.numbers("mode")
    except ValueError:
        column = table.columns["mode"].cast(pa.string())
        for name in column.unique().drop_null().to_pylist():
            known.setdefault(name, len(known))
        return pc.index_in(column, pa.array(list(known))).to_numpy()


def _mask(table: Table) -> np.ndarray:
    column = table.columns["valid_mask"]
    flags = column.cast(pa.int8()).to_numpy() if pa.types.is_boolean(column.type) else table.numbers("valid_mask")
    if _filled(table, "valid_mask", flags).min() < -1:
        raise ValueError(
            f"{table.where(int(flags.argmin()))}: valid_mask is {flags.min()}, as in an additive attention mask; "
            "it must be true or 1 where the truth was observed"
        )
    return flags != 0


def _filled(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        raise ValueError(f"{table.where(int(finite.argmin()))}: {name} is empty or not finite")
    return values


def _samples(table: Table) -> tuple[Any, np.ndarray]:
    """Text is slow, so it is read only on the rows where some id changes."""
    names = sorted(filter(_is_id, table.names))
    if not names:
        return pa.table({"id": [""]}), np.zeros(len(table), np.int32)
    changes = np.arange(len(table)) == 0
    for name in names:
        column = table.columns[name]
        if column.null_count:
            raise ValueError(f"{table.where(pc.index(column.is_null(), True).as_py())}: {name} is empty")
        changes[1:] |= pc.not_equal(column[1:], column[:-1]).to_numpy()
    ids, codes = _distinct(table.columns.select(names).filter(pa.array(changes)))
    is_respelt = not all(pa.types.is_integer(column.type) for column in ids.columns)
    ids = pa.table([_plain_ids(column) for column in ids.columns], names)
    if is_respelt:
        ids, merged = _distinct(ids)
        codes = merged[codes]
    return ids, np.repeat(codes, np.diff(np.flatnonzero(changes), append=len(table)))


def _plain_ids(column: Any) -> Any:
    """ETH/UCY writes the id 7 as 7.0, and `numpy.savetxt` as 7.000e+00."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string())).combine_chunks()
    if pa.types.is_integer(column.type):
        return text
    has_exponent = pc.match_substring_regex(text, r"^-?\d(\.\d+)?e\+\d\d$")
    spelt_out = [format(Decimal(cell).normalize(), "f") for cell in text.filter(has_exponent).to_pylist()]
    text = pc.replace_with_mask(text, has_exponent, pa.array(spelt_out, pa.string()))
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def _distinct(ids: Any) -> tuple[Any, np.ndarray]:
    """The distinct rows in the order of their first appearance, and the number of each row among them."""
    codes = None
    for column in ids.columns:
        plain = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        own = _numbered(plain.combine_chunks())
        codes = own if codes is None else _numbered(pa.array(codes.astype(np.int64) * len(own) + own))
    assert codes is not None
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    return ids.filter(pa.array(is_first)), codes


def _numbered(values: Any) -> np.ndarray:
    if pa.types.is_integer(values.type):  # those that are sorted need no hashing
        numbers = values.to_numpy()
        if (numbers[1:] >= numbers[:-1]).all():
            return np.cumsum(np.append(False, numbers[1:] != numbers[:-1]), dtype=np.int32)
    return values.dictionary_encode().indices.to_numpy()
