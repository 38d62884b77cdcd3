"""Submissions to Waymo's motion and interaction challenges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trajmetrics.readers.archives import read_members
from trajmetrics.readers.errors import naming
from trajmetrics.readers.modes import Modes
from trajmetrics.readers.protos import declare, parse
from trajmetrics.readers.repeats import add_once, conflict, equal

POINTS = 16
MARGINAL, JOINT = 1, 2

#: The modes of each group of objects, by the group's ids in rising order. Paths are `[K, N, 16, 2]`.
Groups = dict[tuple[int, ...], Modes]

_WHAT = "a submission to Waymo's motion challenges"
_MESSAGES = declare(
    Submission={"scenarios": (1, "repeated bytes"), "type": (2, "int32")},
    Named={"id": (1, "bytes")},
    Scenario={"single": (2, "PredictionSet"), "joint": (3, "JointPrediction")},
    PredictionSet={"objects": (1, "repeated Object")},
    Object={"id": (1, "int32"), "modes": (2, "repeated Mode")},
    Mode={"path": (1, "Path"), "confidence": (2, "float")},
    JointPrediction={"modes": (1, "repeated JointMode")},
    JointMode={"members": (2, "repeated Member"), "confidence": (3, "float")},
    Member={"id": (1, "int32"), "path": (2, "Path")},
    Path={"x": (2, "packed float"), "y": (3, "packed float")},
)


class Submission(Mapping[str, Groups]):
    """The predictions for each scenario id. A scenario is decoded when it is looked up, with its modes in file order.

    Args:
        paths: Files that each hold a `MotionChallengeSubmission`, or an archive of them.

    Attributes:
        is_joint: Whether a group is a pair of objects, and not one.
    """

    def __init__(self, *paths: str | Path) -> None:
        self._encoded: dict[str, tuple[str, bytes]] = {}
        self._type: int | None = None
        for path in paths:
            for source, content in read_members(Path(path)):
                with naming(source):
                    self._add(source, content)

    @property
    def is_joint(self) -> bool:
        return self._type == JOINT

    def __getitem__(self, name: str) -> Groups:
        return self._decode(name, *self._encoded[name])

    def __contains__(self, name: object) -> bool:
        return name in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)

    def _add(self, source: str, content: bytes) -> None:
        message = parse(_MESSAGES["Submission"], content, _WHAT)
        if message.type not in (MARGINAL, JOINT):
            raise ValueError(f"submission_type is {message.type}, not 1 (motion) or 2 (interaction); is it truncated?")
        if self._type not in (None, message.type):
            raise ValueError("its submission_type differs from that of the other parts")
        self._type = message.type
        for data in message.scenarios:
            name = parse(_MESSAGES["Named"], data, _WHAT).id.decode(errors="replace")
            earlier = self._encoded.setdefault(name, (source, data))[1]
            if earlier != data and not equal(self[name], self._decode(name, source, data)):
                raise conflict(f"scenario {name}")

    def _decode(self, name: str, source: str, data: bytes) -> Groups:
        with naming(f"{source}: scenario {name}"):
            message = parse(_MESSAGES["Scenario"], data, _WHAT)
            if not message.HasField("joint" if self.is_joint else "single"):
                needed = "joint_prediction" if self.is_joint else "single_predictions"
                raise ValueError(f"submission_type is {self._type}, but the scenario has no {needed}")
            return _pair(message.joint.modes) if self.is_joint else _objects(message.single.objects)


def _objects(objects: Sequence[Any]) -> Groups:
    groups: Groups = {}
    for entry in objects:
        if entry.modes:  # the evaluator takes an object without modes as missing
            modes = _modes([[_points(mode.path, entry.id)] for mode in entry.modes], entry.modes)
            add_once(groups, (entry.id,), modes, f"object {entry.id}")
    return groups


def _pair(modes: Sequence[Any]) -> Groups:
    members = [sorted(mode.members, key=lambda member: member.id) for mode in modes]
    pairs = {tuple(member.id for member in pair) for pair in members}
    if len(pairs) > 1 or any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
        raise ValueError(f"every joint mode needs the same two objects, got {sorted(pairs)}")
    paths = [[_points(member.path, member.id) for member in pair] for pair in members]
    return {pair: _modes(paths, modes) for pair in pairs}


def _points(path: Any, object_id: int) -> tuple[list[float], list[float]]:
    x, y = path.x[:], path.y[:]
    if not len(x) == len(y) == POINTS:
        raise ValueError(f"object {object_id} has {len(x)} x and {len(y)} y values, not {POINTS} each (8 s at 2 Hz)")
    return x, y


def _modes(paths: Sequence[Any], modes: Sequence[Any]) -> Modes:
    return Modes(np.array(paths, np.float32).swapaxes(2, 3), np.array([mode.confidence for mode in modes], np.float32))
