"""The files inside a tar, zip or gzip archive, read in place. Nothing is ever extracted."""

from __future__ import annotations

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from trajmetrics.readers.errors import naming
from trajmetrics.readers.folders import is_clutter

#: Ten times the largest real submissions, and the most that one protobuf message can hold.
MAX_UNPACKED_BYTES = 2**31
_TOO_LARGE = "it unpacks to more than the limit of 2 GiB"
_CHUNK = 2**20
_ZIP, _GZIP = (b"PK\x03\x04", b"PK\x05\x06"), b"\x1f\x8b"


def read_members(path: Path) -> Iterator[tuple[str, bytes]]:
    """A name for messages and the content of each file in an archive. Any other file is its own only member."""
    with naming(path):
        found = False
        try:
            for name, content in _members(path):
                found = True
                yield (f"{path} ({name})" if name else str(path)), content
        except (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the archive is truncated or damaged ({error})") from error
        if not found:
            raise ValueError("the archive holds no file")


def is_archive(head: bytes) -> bool:
    """Whether a file that begins with these bytes is a zip, gzip or tar."""
    return head.startswith((*_ZIP, _GZIP)) or _is_tar(head)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as file:
        magic = file.peek(4)
        if magic.startswith(_ZIP):
            yield from _zip_members(file)
            return
        stream: Any = gzip.GzipFile(fileobj=file) if magic.startswith(_GZIP) else file
        is_tar = _is_tar(stream.read(512))
        stream.seek(0)
        if is_tar:
            yield from _tar_members(_Limited(stream))
        elif stream is file:
            yield "", file.read()
        else:
            yield "", _Limited(stream).readall()


def _zip_members(file: Any) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(_TOO_LARGE)
        for entry in archive.infolist():
            if not entry.is_dir() and _is_content(entry.filename):
                with archive.open(entry) as member:
                    yield entry.filename, member.read(entry.file_size)


def _tar_members(stream: _Limited) -> Iterator[tuple[str, bytes]]:
    # With ignore_zeros the stream is read to its end, where gzip keeps its checksum, and joined archives are whole.
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_CHUNK // 16, ignore_zeros=True) as archive:
        declared = 0
        for entry in archive:
            declared += entry.size
            if declared > MAX_UNPACKED_BYTES:
                raise ValueError(_TOO_LARGE)
            if entry.isdir() or not _is_content(entry.name):
                continue
            if not entry.isfile():
                raise ValueError(f"its member {entry.name} is a link or a device, not a file")
            yield entry.name, archive.extractfile(entry).read()  # type: ignore[union-attr]


def _is_content(name: str) -> bool:
    return not any(map(is_clutter, PurePosixPath(name).parts))


class _Limited(io.RawIOBase):
    """A stream that refuses to give more than the limit."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def read(self, size: int = -1) -> bytes:
        data = self.stream.read(size)
        if self.stream.tell() > MAX_UNPACKED_BYTES:
            raise ValueError(_TOO_LARGE)
        return data

    def readall(self) -> bytes:
        """Measured first, so that a refusal takes no memory."""
        while self.read(_CHUNK):
            pass
        self.stream.seek(0)
        return self.stream.read()
