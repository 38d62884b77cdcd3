"""CSV, TSV and parquet files as named columns, however a spreadsheet or a person saved them."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra

with needs_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as arrow_csv
    import pyarrow.parquet as pq

SEPARATORS = ",;\t| "
HEADER_WITHIN = 100  # lines


class Table:
    """Columns by their names in lower case. Empty rows are left out.

    Attributes:
        columns: A `pyarrow.Table`.
    """

    def __init__(
        self, columns: Any, first_line: int | None = None, separator: str = ",", skipped_lines: Sequence[int] = ()
    ) -> None:
        self.columns, self._first_line, self._separator, self._skipped = columns, first_line, separator, skipped_lines
        self._rows: np.ndarray | None = None
        if all(column.null_count for column in columns.columns):
            self._rows = np.flatnonzero(np.any([column.is_valid().to_numpy() for column in columns.columns], 0))
            self.columns = columns.take(self._rows)

    def __len__(self) -> int:
        return self.columns.num_rows

    @property
    def names(self) -> list[str]:
        return self.columns.column_names

    def where(self, row: int) -> str:
        """A row's place in the file, for a message."""
        row = int(row if self._rows is None else self._rows[row])
        if self._first_line is None:
            return f"row {row + 1}"
        line = row + self._first_line
        for skipped in self._skipped:
            line += skipped <= line
        return f"line {line}"

    def text(self, name: str) -> list[str]:
        """A column as strings; an empty cell is an empty string."""
        return self.columns[name].cast(pa.large_string()).fill_null("").to_pylist()

    def numbers(self, name: str) -> np.ndarray:
        """A column as NumPy numbers; an empty cell is NaN."""
        column = self.columns[name]
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column.to_numpy()
        text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
        text = pc.if_else(pc.match_substring_regex(text, r"^(?i)(|na|#?n/a|null|none)$"), None, text)
        plain = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        if self._has_decimal_commas(plain):
            plain = pc.replace_substring(plain, ",", ".")
        is_number = pc.match_substring_regex(plain, r"^(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$")
        if (row := pc.index(is_number, False).as_py()) >= 0:
            raise ValueError(
                f"{self.where(row)}: {name} is {text[row].as_py()!r}. Write plain numbers such as 1234.5, "
                "without units or thousands separators"
            )
        return plain.cast(pa.float64()).to_numpy()

    def _has_decimal_commas(self, text: Any) -> bool:
        """1,234 may be a thousand, unless semicolons or another cell show that the comma is the decimal mark."""
        if pc.any(pc.match_substring(text, ".")).as_py():
            return False
        grouped = pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}(,\d{3})+$")
        return self._separator == ";" or bool(pc.any(pc.and_not(pc.match_substring(text, ","), grouped)).as_py())


def read_table(
    path: Path,
    required: Sequence[str],
    is_text: Callable[[str], object] = lambda name: True,
    is_wanted: Callable[[str], object] = lambda name: True,
    multiline: bool = True,
    rename: Mapping[str, str] | None = None,
) -> Table:
    """A parquet file, or UTF-8 text whose header is the first line that holds the required names.

    Args:
        path: The file. Its content says which kind it is.
        required: Names of columns, in lower case.
        is_text: Which columns of a text file stay strings as written. The others are parsed as numbers.
        is_wanted: Which columns to read.
        multiline: Whether a quoted cell may hold line breaks. Without them, reading is faster.
        rename: New names for columns, by their names in lower case. The other arguments use the new names.
    """

    def name_of(cell: str) -> str:
        return (rename or {}).get(name := plain_name(cell), name)

    with naming(path):
        if is_parquet(path):
            with pq.ParquetFile(path) as file:
                found = file.schema_arrow.names
                wanted = _wanted(found, name_of, required, is_wanted)
                return Table(file.read([found[i] for i in wanted.values()]).rename_columns(list(wanted)))
        line, separator, found = _find_header(path, name_of, required)
        wanted = _wanted(found, name_of, required, is_wanted)
        return _read_text(path, line, separator, len(found), wanted, is_text, multiline)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def plain_name(name: str) -> str:
    """`Track ID`, `trackId` and `track-id` are `track_id`."""
    return re.sub(r"[\s-]+|(?<=[a-z])(?=I[Dd]$)", "_", name.strip()).lower()


def _wanted(
    found: Sequence[str], name_of: Callable[[str], str], required: Sequence[str], is_wanted: Callable[[str], object]
) -> dict[str, int]:
    """The position of each column to read."""
    names = list(map(name_of, found))
    if missing := [name for name in required if name not in names]:
        raise ValueError(f"no column named {', '.join(missing)}; found: {', '.join(found)[:300] or 'none'}")
    wanted = {name: i for i, name in enumerate(names) if name and (name in required or is_wanted(name))}
    if repeated := [name for name in wanted if names.count(name) > 1]:
        raise ValueError(f"two columns are named {repeated[0]}")
    return wanted


def _find_header(path: Path, name_of: Callable[[str], str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number, separator and cells of the first line with the most required names."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = list(islice(iter(lambda: file.readline(2**16), ""), HEADER_WITHIN))
    except UnicodeDecodeError as error:
        raise ValueError("neither parquet nor UTF-8 text; a spreadsheet saves that as CSV UTF-8") from error
    if not lines:
        raise ValueError("the file is empty")
    best, most = (1, SEPARATORS[0], [""]), -1
    for separator, (number, line) in product(SEPARATORS, enumerate(lines, 1)):
        plain = line.replace("\0", "").removeprefix("# ")  # numpy.savetxt writes its header as a comment
        cells = next(csv.reader([plain], delimiter=separator), [])
        if (count := len(set(required).intersection(map(name_of, cells)))) > most:
            best, most = (number, separator, cells), count
        if most == len(required):
            break
    return best


def _read_text(
    path: Path,
    header_line: int,
    separator: str,
    width: int,
    wanted: dict[str, int],
    is_text: Callable[[str], object],
    multiline: bool,
) -> Table:
    names = {position: name for name, position in wanted.items()}
    ragged = []

    def on_ragged_row(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(SEPARATORS) else "skip"

    def read(handler: Any) -> Any:
        return arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(
                # Arrow's threads may let go of a Python function late, and if Python is then exiting, it aborts.
                use_threads=handler is None,
                skip_rows=header_line,
                column_names=[names.get(i, "") for i in range(width)],
            ),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=multiline, ignore_empty_lines=False, invalid_row_handler=handler
            ),
            arrow_csv.ConvertOptions(
                include_columns=list(wanted),
                column_types={name: pa.string() for name in wanted if is_text(name)},
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    with suppress(pa.ArrowInvalid):
        return Table(read(None), header_line + 1, separator)
    try:
        return Table(read(on_ragged_row), header_line + 1, separator, [row.number for row in ragged])
    except pa.ArrowInvalid as error:
        if ragged and (row := ragged[-1]).text.strip(SEPARATORS):
            cells = f"{row.actual_columns} cells where the header has {width}"
            raise ValueError(f"line {row.number}: {row.text[:100]!r} has {cells}; is the file truncated?") from error
        raise
