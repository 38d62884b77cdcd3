"""What a format hands over for scoring: parts that can be read apart, each of which gives batches."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trajmetrics.readers.errors import FileError, listed

Item = TypeVar("Item")


class Batch(NamedTuple):
    """Predictions matched with their truth. B is the first axis of the inputs.

    Attributes:
        path: The file to name in messages and in the per-sample table.
        inputs: The keyword arguments of the metric's `update`.
        ids: Columns for the per-sample table, shaped like the batch axes or the first of them.
        scenes: `[B]`: the name of each row's scene. By these, a comparison pairs and resamples the runs.
        identities: If a row may occur again in another part: for each, its name and a checksum of its values.
        present: Shaped like the batch axes; false for padding that the user never wrote.
        rows: `[B]`: each row's position in its file, if that has a meaning.
        truths: `[B]`: checksums whose sum over a scene stands for its truth, where the inputs depend on the batching.
    """

    path: Path
    inputs: dict[str, Any]
    ids: dict[str, np.ndarray]
    scenes: np.ndarray | None = None
    identities: Sequence[tuple[str, int]] | None = None
    present: np.ndarray | None = None
    rows: np.ndarray | None = None
    truths: np.ndarray | None = None


class Ledger:
    """What the truth and the predictions do not have in common."""

    def __init__(self, path: Path, allow_missing: bool) -> None:
        self.path, self.allow_missing = path, allow_missing
        self.found: set[str] = set()  # of `Source.predicted`
        self.left_out: dict[str, set[str]] = {}
        self._unmatched: dict[str, None] = {}

    def unmatched(self, problem: str, names: Collection[str]) -> None:
        """Note samples that only one side has. Without `allow_missing`, `check` will refuse them."""
        self.ignore(problem, names)
        self._unmatched |= dict.fromkeys([problem] if names else [])

    def ignore(self, what: str, names: Collection[str]) -> None:
        """Note samples that the benchmark does not score."""
        if names:
            self.left_out.setdefault(what, set()).update(names)

    def check(self) -> None:
        if self._unmatched and not self.allow_missing:
            problems = " Also ".join(f"{problem}: {listed(self.left_out[problem])}." for problem in self._unmatched)
            raise FileError(f"{self.path}: {problems} --allow-missing scores the rest.")

    def merge(self, other: Ledger) -> None:
        self.found |= other.found
        for what, names in other.left_out.items():
            self.ignore(what, names)

    def report(self) -> None:
        for what, names in self.left_out.items():
            warnings.warn(f"Left out {len(names)} {what}: {listed(names)}.", stacklevel=1)


class Source(NamedTuple):
    """One run, opened.

    Attributes:
        parts: The units of work, which workers and ranks share.
        read: From a part and a ledger to the part's batches. It must be picklable.
        unit: What a part is, for the progress bar.
        predicted: Scenarios that some part must add to `Ledger.found`, where only reading shows what the truth holds.
        omitted: How the names of those keys begin that these files cannot give.
        defaults: Options of the metric that the files imply.
        benchmark: The name of the benchmark, where only the truth shows it.
    """

    parts: Sequence[Any]
    read: Callable[[Any, Ledger], Iterable[Batch]]
    unit: str = "batch"
    predicted: Collection[str] = ()
    omitted: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}
    benchmark: str | None = None


def in_chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> Iterator[list[Item]]:
    """Agents differ in their number of modes, and a batch has one."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    yield from groups.values()
