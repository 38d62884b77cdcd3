"""Score a vocabulary of plans in each of NAVSIM's scenes, and store the scores as training targets."""

from __future__ import annotations

import argparse
from pathlib import Path

from trajmetrics.cli.options import speaks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("vocabulary", type=Path, metavar="VOCABULARY.npy", help="plans [K, 8, 3] or [K, 40, 3], in the car's frame")
    add("--truth", type=Path, required=True, metavar="CACHE", help="a folder of NAVSIM's metric caches, or a pack")
    add("--out", type=Path, required=True, metavar="DIR", help="gets TOKEN.npz for each scene; run again to resume")
    add(
        "--workers", type=int, default=1, metavar="N", help="processes that score (or for a GPU, read); 0 for all cores"
    )
    add("--device", default="cpu", help="such as cuda; under torchrun each rank then takes its own GPU")
    add("--weights", type=float, nargs="+", metavar="W", help="of ep, ttc, comfort; or in v2 of ep, ttc, lk, hc, ec")
    add("--no-human-filter", action="store_true", help="in v2, do not excuse what the human driver fails too")
    add("--time-step", type=float, metavar="SECONDS", help="between poses, if there are neither 8 nor 40")


def run(args: argparse.Namespace) -> None:
    from trajmetrics.scoring.navsim.bulk import describe_failures
    from trajmetrics.scoring.navsim.labels import label_vocabulary

    new, kept, failed, total = label_vocabulary(
        args.vocabulary,
        args.truth,
        args.out,
        workers=args.workers,
        device=args.device,
        weights=args.weights,
        human_filter=not args.no_human_filter,
        time_step=args.time_step,
    )
    summary = f"Labelled {new:,} of {total:,} scenes in {args.out}; {kept:,} were there already."
    if others := total - new - kept - len(failed):
        summary += f" RANK and WORLD_SIZE are set, so the other {others:,} are left to the other ranks."
    if failed:
        raise ValueError(f"{describe_failures(failed)} {summary}")
    if speaks():
        print(summary)
