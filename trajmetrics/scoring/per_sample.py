"""Each sample's values as CSV."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from trajmetrics._core.tally.scores import Scores
from trajmetrics.scoring.sources import Batch

_AXES = ("row", "agent")
_PLAIN_INTEGER = re.compile(r"0|[1-9]\d{0,10}")
_CHANGED_BY_SPREADSHEETS = re.compile(  # formulas, numbers, dates, times and truth values
    r"[\s=+\-@'#].*|[\d\s.,:/e%$()+-]+([ap]m)?|true|false"
    r"|[\d -]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]?[\d -]*",
    re.DOTALL | re.IGNORECASE,
)


def by_input_row(block: Scores) -> tuple[Tensor, Tensor]:
    """Values and whether they exist, `[inputs, keys]`. Each agent gets the values of its scene."""
    values, exists = block.flat()
    if block.scene is None:
        return values, exists
    scene = block.scene.flatten() + 1  # -1 then reads the row of padding
    return pad(values, (0, 0, 1, 0))[scene], pad(exists, (0, 0, 1, 0))[scene]


class PerSample:
    """Collects the values batch by batch, and writes them when all went well."""

    def __init__(self) -> None:
        self.batches: list[tuple[dict[str, np.ndarray], dict[str, np.ma.MaskedArray]]] = []
        self.rows = 0

    def add(self, batch: Batch, blocks: Sequence[Scores]) -> None:
        shape = tuple(blocks[0].input_shape)
        axes = [*_AXES, *(f"axis_{axis}" for axis in range(len(_AXES), len(shape)))]
        labels = {"file": np.array(str(batch.path), dtype=object)} | dict(zip(axes, np.indices(shape)))
        if shape:
            labels["row"] = self.rows + labels["row"] if batch.rows is None else batch.rows[labels["row"]]
            self.rows += shape[0]
        for name, ids in batch.ids.items():
            if ids.shape != shape[: ids.ndim]:
                raise ValueError(f"{name} is {ids.shape}, but ids need the batch axes {shape}, or the first of them")
            labels[name] = ids.reshape(ids.shape + (1,) * (len(shape) - ids.ndim))
        present = slice(None) if batch.present is None else batch.present.ravel()
        values: dict[str, np.ma.MaskedArray] = {}
        for block in blocks:
            table, exists = (tensor.numpy()[present].T for tensor in by_input_row(block))
            values |= dict(zip(block.keys, np.ma.array(table, mask=~exists)))
        self.batches.append(({name: np.broadcast_to(v, shape).ravel()[present] for name, v in labels.items()}, values))

    def write(self, path: Path, omitted: tuple[str, ...]) -> None:
        names, keys = (list({name: None for batch in self.batches for name in batch[part]}) for part in (0, 1))
        keys = [key for key in keys if not key.startswith(omitted)]
        with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.writer(file)
            writer.writerow([*map(as_text, names), *keys])
            for labels, values in self.batches:
                blank = [""] * labels["file"].size
                texts = [_texts(labels[name]) if name in labels else blank for name in names]
                numbers = [_numbers(values[key]) if key in values else blank for key in keys]
                writer.writerows(zip(*texts, *numbers))


def as_text(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running an id as a formula, or reading 007 as 7."""
    text = str(value)
    return f"'{text}" if _CHANGED_BY_SPREADSHEETS.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text) else text


def _texts(column: np.ndarray) -> Iterator[str]:
    cells = column.astype(str).tolist()
    return map({cell: as_text(cell) for cell in set(cells)}.__getitem__, cells)


def _numbers(column: np.ma.MaskedArray) -> Iterator[str]:
    style = ".9g" if column.dtype == np.float32 else ""
    return ("" if value is None else format(value, style) for value in column.tolist())
