"""The Waymo Open Motion Dataset's Scenario records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trajmetrics.readers.errors import naming
from trajmetrics.readers.protos import declare, parse
from trajmetrics.readers.tfrecord import read_records

STEPS = 91
_SCORED_STEPS = slice(10, None, 5)  # now, and the 16 predicted points

# The number, protobuf type and NumPy type of each field of a state, in the order of the official op's channels.
_STATE = {
    "x": (2, "double", "<f8"),
    "y": (3, "double", "<f8"),
    "length": (5, "float", "<f4"),
    "width": (6, "float", "<f4"),
    "heading": (8, "float", "<f4"),
    "vx": (9, "float", "<f4"),
    "vy": (10, "float", "<f4"),
    "valid": (11, "bool", "u1"),
}
_MESSAGES = declare(
    Scenario={"id": (5, "bytes"), "tracks": (2, "repeated Track"), "required": (11, "repeated Required")},
    Track={"id": (1, "int32"), "type": (2, "int32"), "states": (3, "repeated bytes")},
    Required={"track_index": (1, "int32")},
    State={name: (number, kind) for name, (number, kind, _) in _STATE.items()},
    Columns={name: (number, f"packed {kind}") for name, (number, kind, _) in _STATE.items()},
    ColumnBytes={name: (number, "bytes") for name, (number, _, _) in _STATE.items()},
)


class Scenario(NamedTuple):
    """One scene of A tracks.

    Attributes:
        id: The scenario's id.
        track_ids: `[A]`.
        types: `[A]`: 1 vehicle, 2 pedestrian, 3 cyclist; 0 is unset and 4 is other.
        tracks: `[A, 91, 7]`: x, y, length, width, heading, vx and vy at 10 Hz. Invalid states keep their values.
        valid: `[A, 91]`.
        required: The positions among the tracks of the agents to predict.
    """

    id: str
    track_ids: np.ndarray
    types: np.ndarray
    tracks: np.ndarray
    valid: np.ndarray
    required: list[int]


def read_scenarios(path: str | Path, whole_tracks: bool = True) -> Iterator[Scenario]:
    """The scenes of one shard, one at a time.

    Args:
        path: A TFRecord file of Scenario messages.
        whole_tracks: If false, tracks that are not to be predicted are read only at the steps where the challenge
            looks at them (10, 15, ... 90), which is faster. Their other steps are invalid.
    """
    for number, record in enumerate(read_records(Path(path)), 1):
        with naming(f"{path}: record {number}"):
            scenario = _scenario(record, whole_tracks)
        yield scenario


def _scenario(record: bytes, whole_tracks: bool) -> Scenario:
    what = "a Scenario of the motion dataset (its tf.Example records and the other datasets cannot be used)"
    message = parse(_MESSAGES["Scenario"], record, what)
    tracks, name = list(message.tracks), message.id.decode(errors="replace")
    if not tracks or not name:
        raise ValueError(f"not {what}")
    required = list(dict.fromkeys(entry.track_index for entry in message.required))
    if not all(0 <= index < len(tracks) for index in required):
        raise ValueError(f"scenario {name} asks for the tracks at {required}, but has {len(tracks)}")

    states: list[bytes] = []
    is_read = np.zeros((len(tracks), STEPS), bool)
    for index, track in enumerate(tracks):
        if len(own := track.states) != STEPS:
            raise ValueError(
                f"track {track.id} in scenario {name} has {len(own)} states, not {STEPS}; "
                "the test split has no future and cannot be scored"
            )
        steps = slice(None) if whole_tracks or index in required else _SCORED_STEPS
        states += own[steps]
        is_read[index, steps] = True
    decoded, rows = _decode(states), np.flatnonzero(is_read)
    values, valid = np.zeros((is_read.size, 7)), np.zeros(is_read.size, bool)
    values[rows], valid[rows] = decoded[:, :7], decoded[:, 7]
    ids, types = np.array([(track.id, track.type) for track in tracks]).T
    return Scenario(name, ids, types, values.reshape(-1, STEPS, 7), valid.reshape(-1, STEPS), required)


def _decode(states: Sequence[bytes]) -> np.ndarray:
    """`[states, 8]`. States of one size nearly always have the same fields, so they are decoded together."""
    sizes = np.fromiter(map(len, states), np.int64, len(states))
    values = np.empty((len(states), len(_STATE)))
    for size in np.unique(sizes):
        alike = sizes == size
        values[alike] = _decode_alike(list(compress(states, alike.tolist())))
    return values


def _decode_alike(states: Sequence[bytes]) -> np.ndarray:
    # Protobuf reads joined messages as one, with a list for each field, and writes such a list as a plain array.
    lists = parse(_MESSAGES["Columns"], b"".join(states), "a Scenario")
    lists.DiscardUnknownFields()
    arrays = _MESSAGES["ColumnBytes"].FromString(lists.SerializeToString())
    values = np.zeros((len(_STATE), len(states)))
    for row, (name, (_, _, dtype)) in zip(values, _STATE.items()):
        column = np.frombuffer(getattr(arrays, name), dtype)
        if len(column) == len(states):
            row[:] = column
        elif len(column):  # only some of the states have this field
            parsed = (parse(_MESSAGES["State"], state, "a Scenario") for state in states)
            return np.array([[getattr(state, field) for field in _STATE] for state in parsed])
    return values.T
