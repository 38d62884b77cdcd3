"""Convert NAVSIM's metric caches into a pack, which is many times faster to read."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cache", type=Path, metavar="CACHE", help="the folder of NAVSIM's metric caches, of v1.1 or v2")
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder for the pack")
    parser.add_argument(
        "--workers", type=int, default=1, metavar="N", help="processes that read; 0 for one on each core"
    )
    parser.add_argument("--allow-missing", action="store_true", help="leave out the scenes that cannot be read")


def run(args: argparse.Namespace) -> None:
    from trajmetrics.scoring.navsim.bulk import describe_failures, pack_caches

    count, failed = pack_caches(args.cache, args.out, workers=args.workers, allow_missing=args.allow_missing)
    print(f"Packed {count:,} scenes into {args.out}" + (f", and left out {len(failed):,}." if failed else "."))
    if failed:
        warnings.warn(describe_failures(failed), stacklevel=1)
