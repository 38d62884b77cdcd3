"""Score saved predictions."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from trajmetrics._core.tally.scores import as_blocks
from trajmetrics.cli import options, runs
from trajmetrics.cli.per_sample import PerSample, by_input_row
from trajmetrics.cli.shards import Shard, naming
from trajmetrics.cli.table import as_json, by_horizon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_arguments(parser, "FILE", ".npz, .pt or .parquet files, or folders of them: the shards of one run")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw the result")
    parser.add_argument("--per-sample", type=Path, metavar="CSV", help="write each sample's values")


def run(args: argparse.Namespace) -> None:
    if not args.files:
        raise ValueError("Name at least one FILE to score.")
    metric, files = options.build_metric(args), runs.find_files(args.files)
    _check_outputs([path for path in (args.plot, args.per_sample) if path], files)
    figure = _figure(args.plot) if args.plot else None
    per_sample, scored = PerSample(), []

    @torch.no_grad()
    def add(shard: Shard) -> None:
        subset = shard.inputs.pop("subset", None)
        blocks = as_blocks(metric.measure(**shard.inputs))
        metric.accumulate(blocks, subset)
        scored.append(by_input_row(blocks[-1])[1].any(1).cpu())
        if args.per_sample:
            per_sample.add(shard, blocks)

    runs.for_each_shard(files, metric, args, add)
    total, count = sum(map(len, scored)), sum(int(flags.sum()) for flags in scored)
    if not count:
        raise ValueError(f"{files[0]}: there is no sample to score ({total} skipped)")
    values = {key: value.item() for key, value in metric.compute().items()}
    if args.json:
        print(as_json(values))
    else:
        print(options.convention(metric))
        print(f"{count} samples scored, {total - count} skipped; +/- is the standard error over samples\n")
        print(by_horizon(values))
    if args.per_sample:
        with naming(args.per_sample):
            per_sample.write(args.per_sample)
    if figure is not None:
        with naming(args.plot):
            metric.plot(values, figure.add_subplot())
            figure.savefig(args.plot, format=args.plot.suffix[1:] or "png", dpi=150)


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError(f"{outputs[0]}: --plot and --per-sample need a file each")
    for path in outputs:
        # By its suffix too: in `--plot shard*.npz` the first shard is no input.
        if path.resolve().suffix in runs.SUFFIXES or (path.exists() and any(map(path.samefile, inputs))):
            raise ValueError(f"{path}: this is an input, or named like one, and will not be overwritten")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path}: an output must be a file in a folder that exists")


def _figure(path: Path) -> Any:
    with naming(path):
        from trajmetrics.plot import plt  # needs an extra

        figure = plt.Figure(layout="constrained")
        if path.suffix and path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise ValueError("not the name of an image, such as a .png, .pdf or .svg")
    return figure
