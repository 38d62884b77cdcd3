"""The options that `score` and `compare` share."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch.distributed as dist

from trajmetrics import TrajectoryMetric
from trajmetrics.readers.nuscenes import SPLITS
from trajmetrics.scoring.parallel import is_under_torchrun
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.table import BENCHMARKS

_BEST_MODE = {
    None: "min_ade takes the mode with the lowest whole-path ADE, min_fde the nearest at each horizon",
    "ade": "the best mode has the lowest whole-path ADE",
    "fde": "the best mode has the lowest final error",
    "horizon": "the best mode is chosen again for each key",
}


def add_arguments(parser: argparse.ArgumentParser, files: str, files_help: str) -> None:
    add = parser.add_argument
    add("files", nargs="*", action="extend", type=Path, metavar=files, help=files_help)
    add("--truth", "--scenarios", type=Path, metavar="PATH", help="the ground truth, unless the predictions carry it")
    benchmarks = [name for name in BENCHMARKS if name]
    add("--benchmark", choices=benchmarks, help="default: a submission's own, or else ADE, FDE, minADE and minFDE")
    add("--json", action="store_true", help="print one flat JSON object, with null for NaN")
    add("--time-step", type=float, metavar="SECONDS", help="between steps (default: 0.1)")
    add("--horizons", nargs="+", action=_Counts, metavar="STEP", help="counted from 1 (default: 5 10 30 50)")
    add("-k", nargs="+", action=_Counts, help="keep this many of the best-scored modes")
    add("--select", choices=("ade", "fde", "horizon"), help="which mode is best")
    add("--subsets", type=lambda names: names.split(","), metavar="A,B", help="what `subset` indexes")
    add("--device", default="cpu", help="such as cuda (default: cpu)")
    add("--rename", metavar="OLD=NEW,...", help="other names for arrays or columns")
    add("--split", choices=SPLITS, help="of nuScenes (default: val)")
    add("--model", metavar="ID", help="the judge of LingoQA, or its folder (default: wayveai/Lingo-Judge)")
    add("--allow-missing", action="store_true", help="score the samples that both the predictions and the truth have")
    add("--workers", type=int, default=1, metavar="N", help="processes that share the shards; 0 for one on each core")


@contextmanager
def request_of(args: argparse.Namespace) -> Iterator[Request]:
    """Under torchrun, the ranks share the work. They exchange only per-sample values, so gloo serves any device."""
    names = [field.name for field in dataclasses.fields(Request) if field.name in args]
    request = Request(**{name: getattr(args, name) for name in names})
    request.distributed = is_under_torchrun() and not dist.is_initialized()
    if request.distributed:
        dist.init_process_group("gloo")
    try:
        yield request
    finally:
        if request.distributed:
            dist.destroy_process_group()


def speaks() -> bool:
    """Every rank meets the same results, errors and warnings, and the first one reports them."""
    return not is_under_torchrun() or os.environ["RANK"] == "0"


def convention(metric: TrajectoryMetric) -> str:
    rules = metric.convention or f"ade and fde average the modes; {_BEST_MODE[metric.settings.get('select')]}"
    options = ", ".join(f"{name}={value!r}" for name, value in metric.settings.items() if name != "error_bars")
    return f"{type(metric).__name__}({options})\nConvention: {rules}"


class _Counts(argparse.Action):
    """Whole numbers, between spaces or commas. The files that follow them are handed back."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        words = list(takewhile(re.compile(r"[\d.,-]+").fullmatch, values))
        numbers = ",".join(words).replace(",", " ").split()
        if not numbers or not all(number.isdecimal() for number in numbers):
            raise argparse.ArgumentError(self, f"takes whole numbers (steps or modes, not seconds), got {values[0]!r}")
        setattr(namespace, self.dest, list(map(int, numbers)))
        namespace.files = [*(namespace.files or ()), *map(Path, values[len(words) :])]
