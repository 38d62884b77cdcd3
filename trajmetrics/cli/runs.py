"""From the paths on the command line to a run's shards."""

from __future__ import annotations

import argparse
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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
    files: Sequence[Path],
    metric: TrajectoryMetric,
    args: argparse.Namespace,
    use: Callable[[Shard], None],
    whole_scenes: bool = False,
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

    checks = _RunChecks(args, needs_whole_scenes=whole_scenes or any("joint" in key for key in metric.columns.keys))
    for file in tqdm(files, unit="file", leave=False, disable=None):
        shard = read_shard(file, metric)
        use_named(shard)
        checks.add(shard)
        del shard


class _RunChecks:
    """Whether the shards make one run, and fit the options."""

    def __init__(self, args: argparse.Namespace, needs_whole_scenes: bool) -> None:
        self.args, self.needs_whole_scenes = args, needs_whole_scenes
        self.first: tuple[Path, set[str]] | None = None
        self.scenes: set[Any] = set()
        self.samples: set[Any] = set()

    def add(self, shard: Shard) -> None:
        names = {"scores" if name in ("probs", "logits") else name for name in shard.inputs}
        first, expected = self.first = self.first or (shard.path, names)
        if differing := (names ^ expected) - {"valid_mask"}:
            raise ValueError(f"{shard.path} and {first} are not one run: only one has {', '.join(sorted(differing))}")
        if self.needs_whole_scenes and (split := self.scenes.intersection(shard.scenes)):
            raise ValueError(f"{shard.path}: scene {min(split)} is in an earlier shard too; keep each scene in one")
        self.scenes.update(shard.scenes)

        ids: list[Any] = next(
            (shard.ids[name].tolist() for name in shard.ids if _is_sample_id(name, shard.ids[name])), []
        )
        distinct = len(self.samples) + len(ids)
        self.samples.update(ids)
        pred, truth = shard.inputs.get("pred_xyz"), shard.inputs.get("gt_xyz")
        unranked = pred is not None and truth is not None and pred.ndim > truth.ndim and "scores" not in names
        for applies, message in [
            (names != expected, "Only some shards have a valid_mask; in the others every step counts."),
            (len(self.samples) < distinct, "Some ids repeat, as a DistributedSampler's do; each repeat counts."),
            (self.args.k and unranked, f"{first} has no probs or logits: -k takes the first modes."),
            (truth is not None and max(self.args.horizons or [0]) > truth.shape[-2], "Horizons beyond T are skipped."),
        ]:
            if applies:
                warnings.warn(message, stacklevel=1)


def _is_sample_id(name: str, ids: Any) -> bool:
    return ids.ndim == 1 and re.fullmatch("(sample_)?ids?", name) is not None
