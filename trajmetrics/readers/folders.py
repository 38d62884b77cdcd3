"""Which files a path stands for."""

from __future__ import annotations

import filecmp
import os
import re
from pathlib import Path

from trajmetrics.readers.errors import FileError, naming

#: Waymo's shards are named like `validation.tfrecord-00007-of-00150`.
TFRECORD_SHARD = r".*\.tfrecords?(-\d+-of-\d+)?"


def files_at(path: Path, pattern: str, kind: str) -> list[Path]:
    """The file itself, or the files at any depth of a folder whose names match `pattern` in any letter case.

    They come in the order of their names, 2 before 10. `kind` describes them, for the error if there is none.
    """
    with naming(path):
        path.stat()
        if not path.is_dir():
            return [path]
        matches, found, visited = re.compile(pattern, re.IGNORECASE).fullmatch, [], set()
        for folder, folders, names in os.walk(path, onerror=_raise, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:  # a link may lead back up
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not is_clutter(name))
            found += [os.path.join(folder, name) for name in names if matches(name) and not is_clutter(name)]
    if not found:
        raise FileError(f"{path}: this folder holds no {kind}")
    return list(map(Path, sorted(found, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))))


def files_by_id(path: Path, pattern: str, kind: str) -> dict[str, Path]:
    """`files_at`, by the part of each name that the pattern's first group matches. Copies count once."""
    files: dict[str, Path] = {}
    for file in files_at(path, pattern, kind):
        if not (found := re.fullmatch(pattern, file.name, re.IGNORECASE)):
            raise FileError(f"{file}: not a folder, or a file named {kind}")
        if (earlier := files.setdefault(found[1], file)) != file and not filecmp.cmp(earlier, file, shallow=False):
            raise FileError(f"{file}: it has the id of {earlier}, and different content")
    return files


def is_clutter(name: str) -> bool:
    """Hidden files, and what macOS adds to folders and archives."""
    return name == "__MACOSX" or (name.startswith(".") and name != "..")


def _raise(error: OSError) -> None:
    raise error
