"""One run, from its paths to its measured batches, each sample once."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from trajmetrics.readers.errors import FileError, naming
from trajmetrics.scoring.measuring import Measured, Measurer
from trajmetrics.scoring.parallel import in_parallel, is_first_rank
from trajmetrics.scoring.recognition import find_files, recognise
from trajmetrics.scoring.repeats import new_rows
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Ledger
from trajmetrics.scoring.table import BENCHMARKS


class SavedRun:
    """Files whose format and benchmark are known. Constructing it is quick, and `open` reads the predictions."""

    def __init__(self, paths: Sequence[Any], request: Request) -> None:
        self.request, self.files = request, find_files(list(map(Path, paths)), request.truth)
        self.format, self.benchmark = recognise(self.files, request)
        self.metric = self.benchmark.build(request, {})  # refuses bad options before any long read
        self.omitted: tuple[str, ...] = ()

    def open(self, for_comparison: bool = False) -> Iterator[Measured]:
        """The batches. From here on, `metric` and `omitted` are final."""
        ledger = self.ledger = Ledger(self.files[0], self.request.allow_missing)
        source = self.format.open(self.files, self.request, self.benchmark, ledger)
        ledger.check()
        self.benchmark = BENCHMARKS[source.benchmark] if source.benchmark else self.benchmark
        self.metric, self.omitted = self.benchmark.build(self.request, source.defaults), source.omitted
        return self._batches(Measurer(source, self.metric, self.benchmark, self.request, ledger, for_comparison))

    def _batches(self, measurer: Measurer) -> Iterator[Measured]:
        source, ledger, seen = measurer.source, measurer.ledger, _Seen(self.benchmark.whole_scenes)
        quiet = None if is_first_rank(self.request) else True
        results = in_parallel(measurer, source.parts, self.request)
        with closing(results), tqdm(total=len(source.parts), unit=source.unit, leave=False, disable=quiet) as bar:
            for batches, own_ledger in results:
                ledger.merge(own_ledger)
                yield from map(seen.admit, batches)
                bar.update()
        unknown = [name for name in source.predicted if name not in ledger.found]
        ledger.unmatched(f"predicted scenarios that are not in {self.request.truth}", unknown)
        ledger.check()
        ledger.report()
        if seen.repeats:
            warnings.warn(f"{seen.repeats} row(s) repeat earlier ones, ids and values, and count once.", stacklevel=1)


class _Seen:
    """Whether batches make one run, and which of their rows are new."""

    def __init__(self, whole_scenes: bool) -> None:
        self.whole_scenes, self.repeats = whole_scenes, 0
        self.first: tuple[Path, set[str]] | None = None
        self.scenes: set[Any] = set()
        self.checksums: dict[str, int] = {}

    def admit(self, measured: Measured) -> Measured:
        batch = measured.batch
        names = {"scores" if name in ("probs", "logits") else name for name in measured.given}
        first, expected = self.first = self.first or (batch.path, names)
        if names != expected:
            raise FileError(
                f"{batch.path} and {first} are not one run: only one has {', '.join(sorted(names ^ expected))}"
            )
        with naming(batch.path):
            is_new = None if batch.identities is None else new_rows(batch.identities, self.checksums)
            if self.whole_scenes and batch.scenes is not None and "scene_index" in names:
                scenes = set((batch.scenes if is_new is None else batch.scenes[is_new]).tolist())
                if split := scenes & self.scenes:
                    raise ValueError(f"scene {min(split)} is in an earlier shard too; keep each scene in one")
                self.scenes |= scenes
        if is_new is None or is_new.all():
            return measured
        self.repeats += int((~is_new).sum())
        return measured.only(is_new)
