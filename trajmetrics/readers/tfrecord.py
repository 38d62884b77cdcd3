"""TFRecord files: a run of records, each framed by its length and two checksums."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from trajmetrics.readers.errors import naming, needs_extra

with needs_extra("waymo"):
    import google_crc32c

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")


def read_records(path: Path) -> Iterator[bytes]:
    """Each record's payload. A file that is truncated or fails a checksum is refused at that record."""
    with naming(path), path.open("rb") as file:
        size = path.stat().st_size
        for number in count(1):
            header = file.read(_HEADER.size)
            if not header and number > 1:
                return
            if not starts_record(header):
                damage = "is truncated" if len(header) < _HEADER.size else "has a wrong checksum"
                raise ValueError(f"record {number} {damage}" if number > 1 else "not an uncompressed TFRecord file")
            length = _HEADER.unpack(header)[0]
            if file.tell() + length + _FOOTER.size > size:
                raise ValueError(f"record {number} is truncated")
            payload = file.read(length)
            if _FOOTER.unpack(file.read(_FOOTER.size))[0] != checksum(payload):
                raise ValueError(f"record {number} has a wrong checksum")
            yield payload


def starts_record(data: bytes) -> bool:
    """Whether the bytes begin with a record's length and the checksum of that length."""
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[1] == checksum(data[:8])


def checksum(data: bytes) -> int:
    """CRC-32C, masked as TFRecord stores it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
