"""Score saved predictions."""

from __future__ import annotations

import argparse
from pathlib import Path

from trajmetrics.cli import options
from trajmetrics.cli.table import as_json, by_horizon
from trajmetrics.scoring import jobs
from trajmetrics.scoring.parallel import is_first_rank


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_arguments(parser, "FILE", "a submission, arrays or a table; several, or a folder, are one run's shards")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result")
    parser.add_argument("--per-sample", type=Path, metavar="CSV", help="write each sample's values")
    parser.add_argument("--navsim-csv", type=Path, metavar="CSV", help="write NAVSIM's own table of a submission")


def run(args: argparse.Namespace) -> None:
    with options.request_of(args) as request:
        metric, values, scored, skipped = jobs.score(args.files, request, args.per_sample, args.plot, args.navsim_csv)
        if not is_first_rank(request):
            return
    if args.json:
        print(as_json(values))
    else:
        print(options.convention(metric))
        print(f"{scored} samples scored, {skipped} skipped; +/- is the standard error over samples\n")
        print(by_horizon(values))
