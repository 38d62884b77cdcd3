"""The text files of ETH/UCY: frame, track id, x and y on each line, without a header."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra
from trajmetrics.readers.tabular import Table

with needs_extra("tables"):
    import pyarrow as pa

COLUMNS = ("frame", "track_id", "x", "y")
_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*([-+.\deE]+[ \t,]+){3}[-+.\deE]+[ \t,]*([\r\n]|$)")


def is_recording(path: Path) -> bool:
    """Whether the file begins with a line of four numbers."""
    with naming(path), path.open("rb") as file:
        return _FIRST_LINE.match(file.read(1024)) is not None


def read_recording(path: str | Path) -> Table:
    """The table `frame, track_id, x, y`."""
    with naming(path), open(path, encoding="utf-8-sig") as file:
        values = np.loadtxt((line.replace(",", " ") for line in file), ndmin=2)
        return Table(pa.table(list(values.T), COLUMNS))
