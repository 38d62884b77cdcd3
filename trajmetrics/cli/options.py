"""The options that ``score`` and ``compare`` share, and the metric that they describe."""

from __future__ import annotations

import argparse
import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch

from trajmetrics import DisplacementMetrics, TrajectoryMetric, leaderboards

#: Each benchmark's class, and the options that it takes.
BENCHMARKS: dict[str | None, tuple[type[TrajectoryMetric], tuple[str, ...]]] = {
    None: (DisplacementMetrics, ("time_step", "horizons", "k", "select")),
    "argoverse": (leaderboards.Argoverse, ("k",)),
    "argoverse-multiworld": (leaderboards.ArgoverseMultiWorld, ("k",)),
    "nuscenes": (leaderboards.NuScenes, ("k",)),
    "ethucy": (leaderboards.EthUcy, ()),
    "waymo": (leaderboards.WaymoMotion, ()),
    "navsim": (leaderboards.NavsimPDM, ("time_step",)),
}

_BEST_MODE = {
    None: "min_ade takes the mode with the lowest whole-path ADE, min_fde the nearest at each horizon",
    "ade": "the best mode has the lowest whole-path ADE",
    "fde": "the best mode has the lowest final error",
    "horizon": "the best mode is chosen again for each key",
}


def add_arguments(parser: argparse.ArgumentParser, files: str, files_help: str) -> None:
    add = parser.add_argument
    add("files", nargs="*", action="extend", type=Path, metavar=files, help=files_help)
    add("--benchmark", choices=[name for name in BENCHMARKS if name], help="default: ADE, FDE, minADE and minFDE")
    add("--json", action="store_true", help="print one flat JSON object, with null for NaN")
    add("--time-step", type=float, metavar="SECONDS", help="between steps (default: 0.1)")
    add("--horizons", nargs="+", action=_Counts, metavar="STEP", help="counted from 1 (default: 5 10 30 50)")
    add("-k", nargs="+", action=_Counts, help="keep this many of the best-scored modes")
    add("--select", choices=("ade", "fde", "horizon"), help="which mode is best")
    add("--subsets", type=lambda names: names.split(","), default=(), metavar="A,B", help="what `subset` indexes")
    add("--device", default="cpu", help="such as cuda (default: cpu)")
    add("--scenarios", type=Path, metavar="FOLDER", help="Argoverse 2's scenarios, for a submission in parquet")
    add("--allow-missing", action="store_true", help="score a submission that lacks scenarios or tracks")


def build_metric(args: argparse.Namespace) -> TrajectoryMetric:
    benchmark = args.benchmark or ("argoverse" if args.scenarios else None)
    cls, accepted = BENCHMARKS[benchmark]
    options: dict[str, Any] = {}
    for name in BENCHMARKS[None][1]:
        if getattr(args, name) is not None:
            if name not in accepted:
                flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
                raise ValueError(f"The benchmark {benchmark} has its own rules, and takes no {flag}.")
            options["timestep_horizons" if name == "horizons" else name] = getattr(args, name)
    metric = cls(**options, subsets=args.subsets, error_bars=True)
    try:
        return metric.to(args.device)
    except (AssertionError, ImportError, RuntimeError) as error:  # torch asserts that it was built for CUDA
        raise ValueError(f"--device {args.device} cannot be used with torch {torch.__version__}: {error}") from None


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
