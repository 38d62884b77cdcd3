"""From the paths that the user gave to a run's files, their format and their benchmark."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from trajmetrics.readers.errors import FileError, naming
from trajmetrics.readers.folders import files_at
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.probe import Probe
from trajmetrics.scoring.request import Request, flag
from trajmetrics.scoring.table import BENCHMARKS, FORMATS, Format

SUFFIXES = tuple(suffix for row in FORMATS for suffix in row.suffixes)
# Of a folder, the first of these groups that it holds is taken: text beside a run is usually its logs or results.
_TEXT = (".csv", ".tsv", ".json", ".txt")
_PREFERRED = (
    (*FORMATS[0].suffixes, ".parquet"),
    tuple(suffix for suffix in SUFFIXES if suffix not in _TEXT),
    _TEXT[:2],
    _TEXT,
)


def find_files(paths: Sequence[Path], truth: Path | None) -> list[Path]:
    """A folder stands for its files at any depth, in the order of their names."""
    files: dict[Path, Path] = {}
    for path in paths:
        for file in _inside(path, truth) if path.is_dir() else [path]:
            with naming(file):
                if not file.stat().st_size:
                    raise ValueError("the file is empty")
                if file.resolve() in files:
                    raise ValueError("given twice")
            files[file.resolve()] = file
    if not files:
        raise ValueError("Name at least one FILE to score.")
    return list(files.values())


def recognise(files: Sequence[Path], request: Request) -> tuple[Format, Benchmark]:
    """The files' one format and the benchmark to score them by, if the options fit them."""
    if request.benchmark not in BENCHMARKS:
        raise ValueError(f"benchmark must be one of {', '.join(filter(None, BENCHMARKS))}; got {request.benchmark!r}.")
    kind, *others = (_format(file, request.benchmark) for file in files)
    for file, other in zip(files[1:], others):
        if other is not kind:
            raise FileError(f"{file}: it is {other.name} and {files[0]} is {kind.name}, so they are not one run")
    with naming(files[0]):
        if request.benchmark not in (None, *kind.benchmarks):
            possible = " or ".join(filter(None, kind.benchmarks))
            raise ValueError(f"{kind.name} is scored as {possible}, not as {request.benchmark}")
        if refused := [
            name for name in request.given("subsets", "rename", "split", "model") if name not in kind.options
        ]:
            raise ValueError(f"{kind.name} takes no {flag(refused[0])}")
        if kind.truth and request.truth is None:
            raise ValueError(f"{kind.name} needs --truth: {kind.truth}")
    if request.truth is not None:
        with naming(request.truth):
            request.truth.stat()
    return kind, BENCHMARKS[request.benchmark or kind.benchmarks[0]]


def _inside(folder: Path, truth: Path | None) -> list[Path]:
    pattern = rf".*({'|'.join(map(re.escape, SUFFIXES))})(-\d+-of-\d+)?"
    found = files_at(folder, pattern, "file that can be scored")
    if truth is not None:
        found = [file for file in found if not file.resolve().is_relative_to(truth.resolve())] or found
    return next(filter(None, ([f for f in found if f.suffix.lower() in group] for group in _PREFERRED)), found)


def _format(file: Path, benchmark: str | None) -> Format:
    probe = Probe(file, benchmark)
    with naming(file):
        if probe.suffix in (".gz", ".bz2", ".xz", ".zst", ".zip") and Path(file.stem).suffix.lower() in _TEXT[:2]:
            raise ValueError("a compressed table cannot be read; unpack it, or save it as parquet")
        fitting = next((row for row in FORMATS if row.has_content(probe)), None)
        fitting = fitting or next((row for row in FORMATS if probe.suffix in row.suffixes), None)
        if fitting is None:
            raise ValueError(f"not a kind of file that can be scored ({', '.join(SUFFIXES)})")
        return fitting
