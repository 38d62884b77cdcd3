"""From the paths on the command line to a run's shards."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from trajmetrics import TrajectoryMetric
from trajmetrics.cli.shards import Shard, naming, read_shard

SUFFIXES = (".npz", ".pt", ".pth", ".parquet")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for its files, in the order of their names."""
    files: dict[Path, Path] = {}
    for path in paths:
        inside = [file for file in path.iterdir() if file.suffix in SUFFIXES] if path.is_dir() else [path]
        inside.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))  # 2 before 10
        if not inside:
            raise ValueError(f"{path}: this folder holds no {', '.join(SUFFIXES)} file")
        for file in inside:
            with naming(file):
                if not file.stat().st_size:
                    raise ValueError("the file is empty")
                if file.suffix not in SUFFIXES:
                    raise ValueError(f"not a kind of file that can be scored ({', '.join(SUFFIXES)})")
                if file.resolve() in files:
                    raise ValueError("given twice, so its samples would count twice")
            files[file.resolve()] = file
    return list(files.values())


def for_each_shard(
    files: Sequence[Path], metric: TrajectoryMetric, args: argparse.Namespace, use: Callable[[Shard], None]
) -> None:
    """Each shard is freed before the next is read."""

    def use_named(shard: Shard) -> None:
        with naming(shard.path):
            use(shard)

    for file in files:
        if (file.suffix == ".parquet") != (args.scenarios is not None):
            raise ValueError(f"{file}: an Argoverse 2 submission (.parquet) and --scenarios FOLDER go together")
    if args.scenarios:
        with naming(files[0]):
            from trajmetrics.cli.av2 import read_submission  # needs an extra
        for shard in read_submission(files, args.scenarios, metric, args.allow_missing):
            use_named(shard)
        return

    first = None
    for file in tqdm(files, unit="file", leave=False, disable=None):
        shard = read_shard(file, metric, with_ids=bool(getattr(args, "per_sample", None)))
        names = {"scores" if name in ("probs", "logits") else name for name in shard.inputs} - {"valid_mask"}
        first = first or names
        if names != first:
            raise ValueError(f"{file} and {files[0]} are not one run: only one has {', '.join(sorted(names ^ first))}")
        use_named(shard)
        del shard
