"""Compare two runs on the same samples: each key's difference B - A, with a paired bootstrap interval."""

from __future__ import annotations

import argparse

from trajmetrics.cli import options
from trajmetrics.cli.table import aligned, as_json
from trajmetrics.comparison.bootstrap import Bootstrap
from trajmetrics.scoring import jobs
from trajmetrics.scoring.parallel import is_first_rank


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_arguments(parser, "RUN", "A and B: each a file of predictions, or a folder of shards")
    parser.add_argument("--confidence", type=float, default=0.95, help="of the interval (default: 0.95)")
    parser.add_argument("--resamples", type=int, default=2000, help="default: 2000")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> None:
    bootstrap = Bootstrap(args.confidence, args.resamples, args.seed)
    with options.request_of(args) as request:
        metric, differences, count, by_scene = jobs.compare(args.files, request, bootstrap)
        if not is_first_rank(request):
            return
    if args.json:
        ends = ("_a", "_b", "", "_low", "_high")
        print(as_json({key + end: v for key, row in differences.items() for end, v in zip(ends, row)}))
        return
    rows = [["key", "A", "B", "B - A", f"{100 * args.confidence:g}% interval", ""]]
    for key, (mean_a, mean_b, difference, low, high) in differences.items():
        mark = "*" if low > 0 or high < 0 else ""
        rows.append([key, f"{mean_a:.4f}", f"{mean_b:.4f}", f"{difference:+.4f}", f"[{low:+.4f}, {high:+.4f}]", mark])
    print(options.convention(metric))
    print(f"{count} rows, resampled by {'scene' if by_scene else 'row'}; * excludes 0\n")
    print(aligned(rows))
