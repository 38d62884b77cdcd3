"""A look into a file, to tell its format without any optional library."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path

from trajmetrics.readers.archives import is_archive, read_members

_HEAD = 2**16


class Probe:
    """Each part of the file is read when it is first asked for. `benchmark` is the one that the user named, if any."""

    def __init__(self, path: Path, benchmark: str | None = None) -> None:
        self.path, self.suffix, self.benchmark = path, path.suffix.lower(), benchmark

    @cached_property
    def head(self) -> bytes:
        """The first 64 KiB."""
        with self.path.open("rb") as file:
            return file.read(_HEAD)

    @cached_property
    def first_member(self) -> bytes:
        """The first 64 KiB of an archive's first file, or of the file itself."""
        return next(read_members(self.path))[1][:_HEAD] if is_archive(self.head) else self.head

    def mentions(self, *words: bytes, within: int = _HEAD) -> bool:
        return all(word in self.head[:within] for word in words)

    @property
    def is_json_list(self) -> bool:
        return re.match(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]", self.first_member) is not None

    @cached_property
    def parquet_footer(self) -> bytes:
        """Where parquet keeps the names of its columns; empty for any other file."""
        if not self.head.startswith(b"PAR1") or len(self.head) < 12:
            return b""
        with self.path.open("rb") as file:
            end = file.seek(-8, os.SEEK_END)
            length, magic = int.from_bytes(file.read(4), "little"), file.read(4)
            file.seek(max(0, end - length))
            return file.read(_HEAD) if magic == b"PAR1" else b""
