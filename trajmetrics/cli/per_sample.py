"""Each sample's values as CSV."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from trajmetrics import Scores
from trajmetrics.cli.shards import Shard

_AXES = ("row", "agent")
_PLAIN_INTEGER = re.compile(r"0|[1-9]\d{0,10}")
_CHANGED_BY_SPREADSHEETS = re.compile(  # formulas, numbers, dates, times and truth values
    r"[\s=+\-@'#].*|[\d\s.,:/e%$()+-]+([ap]m)?|true|false"
    r"|[\d -]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]?[\d -]*",
    re.DOTALL | re.IGNORECASE,
)


def by_input_row(block: Scores) -> tuple[Tensor, Tensor]:
    """Values and whether they exist, ``[inputs, keys]``. Each agent gets the values of its scene."""
    values, exists = block.flat()
    if block.scene is None:
        return values, exists
    scene = block.scene.flatten() + 1  # -1 then reads the row of padding
    return pad(values, (0, 0, 1, 0))[scene], pad(exists, (0, 0, 1, 0))[scene]


class PerSample:
    """Collects the values shard by shard, and writes them when all went well."""

    def __init__(self) -> None:
        self.shards: list[tuple[dict[str, np.ndarray], dict[str, np.ma.MaskedArray]]] = []

    def add(self, shard: Shard, blocks: Sequence[Scores]) -> None:
        shape = tuple(blocks[0].input_shape)
        axes = [*_AXES, *(f"axis_{axis}" for axis in range(len(_AXES), len(shape)))]
        labels = {"file": np.array(str(shard.path), dtype=object)} | dict(zip(axes, np.indices(shape)))
        for name, ids in shard.ids.items():
            if ids.shape != shape[: ids.ndim]:
                raise ValueError(f"{name} is {ids.shape}, but ids need the batch axes {shape}, or the first of them")
            labels[name] = ids.astype(str).reshape(ids.shape + (1,) * (len(shape) - ids.ndim))
        values: dict[str, np.ma.MaskedArray] = {}
        for block in blocks:
            table, exists = (tensor.cpu().numpy().T for tensor in by_input_row(block))
            values |= dict(zip(block.keys, np.ma.array(table, mask=~exists)))
        self.shards.append(({name: np.broadcast_to(label, shape) for name, label in labels.items()}, values))

    def write(self, path: Path) -> None:
        names, keys = (list({name: None for shard in self.shards for name in shard[part]}) for part in (0, 1))
        with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.writer(file)
            writer.writerow([*map(as_text, names), *keys])
            for labels, values in self.shards:
                blank = [""] * labels["file"].size
                texts = [map(as_text, labels[name].flat) if name in labels else blank for name in names]
                numbers = [_numbers(values[key]) if key in values else blank for key in keys]
                writer.writerows(zip(*texts, *numbers))


def as_text(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running an id as a formula, or reading 007 as 7."""
    text = str(value)
    return f"'{text}" if _CHANGED_BY_SPREADSHEETS.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text) else text


def _numbers(column: np.ma.MaskedArray) -> Iterator[str]:
    style = ".9g" if column.dtype == np.float32 else ""
    return ("" if value is None else format(value, style) for value in column.tolist())
