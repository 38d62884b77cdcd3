"""Protobuf message classes from a schema of just the fields that a reader needs. Other fields are skipped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trajmetrics.readers.errors import needs_extra

with needs_extra("waymo"):
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def declare(**messages: Mapping[str, tuple[int, str]]) -> dict[str, Any]:
    """The class of each message, from the number and type of each of its fields.

    A type is one of protobuf's (declare an enum as `int32`) or another of the messages. `repeated ` before it makes
    a list, which is read whether it was packed or not; `packed ` makes one that is also written packed.

    Examples:
        >>> classes = declare(Path={"x": (1, "packed float")}, Agent={"paths": (2, "repeated Path")})
        >>> parse(classes["Agent"], bytes.fromhex("12050d0000803f"), "an agent").paths[0].x[0]
        1.0
    """
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto2")
    for name, fields in messages.items():
        declared = file.message_type.add(name=name)
        for field_name, (number, description) in fields.items():
            label, _, kind = description.rpartition(" ")
            field = declared.field.add(name=field_name, number=number)
            field.label = _Field.LABEL_REPEATED if label else _Field.LABEL_OPTIONAL
            if label == "packed":
                field.options.packed = True
            if kind in messages:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def parse(message_class: Any, data: bytes, what: str) -> Any:
    """One message. `what` says what the bytes should have been, such as "a Scenario"."""
    try:
        return message_class.FromString(data)
    except message.DecodeError as error:
        raise ValueError(f"truncated, or not {what}") from error
