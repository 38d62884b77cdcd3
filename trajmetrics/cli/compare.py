"""Compare two runs on the same samples: each key's difference B - A, with a paired bootstrap interval."""

from __future__ import annotations

import argparse
from pathlib import Path

from trajmetrics import TrajectoryMetric
from trajmetrics.cli import options, runs
from trajmetrics.cli.shards import naming
from trajmetrics.cli.table import aligned, as_json
from trajmetrics.comparison import Bootstrap, Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_arguments(parser, "RUN", "A and B: each a .npz, .pt or .parquet file, or a folder of shards")
    parser.add_argument("--confidence", type=float, default=0.95, help="of the interval (default: 0.95)")
    parser.add_argument("--resamples", type=int, default=2000, help="default: 2000")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> None:
    if len(args.files) != 2:
        raise ValueError(f"compare takes two runs, each a file or a folder of shards; got {len(args.files)}.")
    metric, bootstrap = options.build_metric(args), Bootstrap(args.confidence, args.resamples, args.seed)
    a, b = (_read(files, metric, args) for files in [runs.find_files([path]) for path in args.files])
    with naming(" and ".join(map(str, args.files))):
        differences = bootstrap(a, b)
        if not differences:
            raise ValueError("there is no sample to score")
    if args.json:
        ends = ("_a", "_b", "", "_low", "_high")
        print(as_json({key + end: v for key, row in differences.items() for end, v in zip(ends, row)}))
        return
    rows = [["key", "A", "B", "B - A", f"{100 * args.confidence:g}% interval", ""]]
    for key, (mean_a, mean_b, difference, low, high) in differences.items():
        mark = "*" if low > 0 or high < 0 else ""
        rows.append([key, f"{mean_a:.4f}", f"{mean_b:.4f}", f"{difference:+.4f}", f"[{low:+.4f}, {high:+.4f}]", mark])
    print(options.convention(metric))
    print(f"{a.rows} rows, resampled by {'scene' if a.has_scenes or b.has_scenes else 'row'}; * excludes 0\n")
    print(aligned(rows))


def _read(files: list[Path], metric: TrajectoryMetric, args: argparse.Namespace) -> Run:
    collected = Run(metric)
    runs.for_each_shard(files, metric, args, lambda shard: collected.add(**shard.inputs), whole_scenes=True)
    return collected
