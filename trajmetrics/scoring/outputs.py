"""The files that scoring writes: whole or not at all, and never over an input."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trajmetrics._core.tally.scores import Scores
from trajmetrics.metrics.base import TrajectoryMetric
from trajmetrics.readers.errors import naming
from trajmetrics.scoring.drafts import draft_of
from trajmetrics.scoring.navsim.result_table import FAILED, NO_PLAN, write_result_table
from trajmetrics.scoring.per_sample import PerSample
from trajmetrics.scoring.probe import Probe
from trajmetrics.scoring.recognition import SUFFIXES
from trajmetrics.scoring.sources import Batch, Ledger

_TEXT = (".csv", ".tsv", ".txt")
_IMAGES = (".png", ".pdf", ".svg")
_COLUMN_X = re.compile(rb'(^|[,;\t| ])"?x"?[,;\t| ]', re.IGNORECASE | re.MULTILINE)


class Outputs:
    """The per-sample table and the plot. Their paths are checked before anything is read."""

    def __init__(self, per_sample: Any, plot: Any, navsim_csv: Any, inputs: Sequence[Path], truth: Path | None) -> None:
        self.table_path, self.plot_path = (None if path is None else Path(path) for path in (per_sample, plot))
        self.navsim_path = None if navsim_csv is None else Path(navsim_csv)
        paths = list(filter(None, (self.table_path, self.plot_path, self.navsim_path)))
        if len({path.resolve() for path in paths}) < len(paths):
            raise ValueError(f"{paths[-1]}: --navsim-csv, --plot and --per-sample need a file each")
        for path in paths:
            with naming(path):
                _check(path, [*inputs, *filter(None, [truth])])
        self.table, self.figure = PerSample(), self.plot_path and _figure(self.plot_path)

    def add(self, batch: Batch, blocks: Sequence[Scores]) -> None:
        if self.table_path or self.navsim_path:
            self.table.add(batch, blocks)

    def write(self, metric: TrajectoryMetric, values: Mapping[str, float], omitted: tuple[str, ...]) -> None:
        if self.table_path:
            with draft_of(self.table_path) as path:
                self.table.write(path, omitted)
        if self.plot_path and self.figure:
            with draft_of(self.plot_path) as path:
                metric.plot(values, self.figure.add_subplot())
                self.figure.savefig(path, format=self.plot_path.suffix[1:] or "png", dpi=150)

    def write_navsim_csv(self, values: Mapping[str, float], ledger: Ledger) -> None:
        if self.navsim_path:
            scores = {
                token: {key: column.data[row].item() for key, column in columns.items()}
                for labels, columns in self.table.batches
                for row, token in enumerate(labels["token"].tolist())
            }
            left_out = [token for problem in (NO_PLAN, FAILED) for token in ledger.left_out.get(problem, ())]
            with draft_of(self.navsim_path) as path, path.open("w", newline="", encoding="utf-8") as file:
                write_result_table(file, scores, values, left_out)


def _check(path: Path, inputs: Sequence[Path]) -> None:
    # By its kind too: in `--plot shard*.npz` the first shard is no input.
    is_like_an_input = path.resolve().suffix.lower() in set(SUFFIXES) - set(_TEXT)
    if path.is_file():
        head = Probe(path).head
        is_earlier_output = head.startswith((b"file,", b",token,valid,")) or path.suffix.lower() in _IMAGES
        in_truth = any(path.resolve().is_relative_to(one.resolve()) for one in inputs)
        holds_points = path.suffix.lower() in _TEXT and _COLUMN_X.search(head)
        is_like_an_input |= any(map(path.samefile, inputs)) or bool(
            (in_truth or holds_points) and not is_earlier_output
        )
    if is_like_an_input:
        raise ValueError("this is an input, or is like one, and will not be overwritten; write tables to a new .csv")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError("an output must be a file in a folder that exists")


def _figure(path: Path) -> Any:
    from trajmetrics.plot import plt  # needs an extra

    figure = plt.Figure(layout="constrained")
    if path.suffix and path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path}: not the name of an image, such as a .png, .pdf or .svg")
    return figure
