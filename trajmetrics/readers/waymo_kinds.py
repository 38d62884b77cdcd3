"""Telling Waymo's two kinds of submission apart, without protobuf. Their first two levels of fields are alike."""

from __future__ import annotations

import re

_LENGTH = rb"([\x80-\xff]{0,4}[\x00-\x7f])"
_FIRST_NAME, _FIRST_FIELD = (
    re.compile(rb"\n%b\n%b" % (_LENGTH, _LENGTH)),
    re.compile(rb"\x12%b(?:\r|\n%b)" % (_LENGTH, _LENGTH)),
)


def is_end_to_end(head: bytes) -> bool:
    """Whether a submission that starts with these bytes is an end-to-end one.

    After the first name, that has a list of x and then a list of y, where a motion submission has a list of objects.
    """
    name = _FIRST_NAME.match(head)
    field = name and _FIRST_FIELD.match(head, name.end() + _varint(name[2]))
    if not field:
        return False
    if field[2] is None:  # floats that are not packed
        return True
    return head.startswith(b"\x12", field.end() + _varint(field[2]))


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))
