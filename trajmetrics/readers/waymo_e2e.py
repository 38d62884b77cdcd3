"""The files of Waymo's end-to-end driving benchmark: submissions, shards of frames, and scenario clusters."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trajmetrics.readers.archives import read_members
from trajmetrics.readers.errors import naming
from trajmetrics.readers.folders import TFRECORD_SHARD, files_at
from trajmetrics.readers.protos import declare, parse
from trajmetrics.readers.tfrecord import read_records

CLUSTER_FILE = "val_sequence_name_to_scenario_cluster.json"
STEPS, RATED_PATHS, UNRATED = 20, 3, -1

MESSAGES = declare(
    Submission={"predictions": (1, "repeated Prediction"), "submission_type": (2, "int32")},
    Prediction={"frame_name": (1, "string"), "trajectory": (2, "Path")},
    Path={"pos_x": (1, "packed float"), "pos_y": (2, "packed float")},
    E2EDFrame={"frame": (1, "Frame"), "past_states": (6, "States"), "preference_trajectories": (8, "repeated States")},
    Frame={"context": (1, "Context")},
    Context={"name": (1, "string")},
    States={
        "pos_x": (1, "packed float"),
        "pos_y": (2, "packed float"),
        "vel_x": (4, "packed float"),
        "vel_y": (5, "packed float"),
        "preference_score": (8, "float"),
    },
)


class Submission(NamedTuple):
    """The predictions of a submission, in the file's order and with its repeats.

    Attributes:
        names: The name of each frame.
        pred_xyz: `[frames, 20, 2]`, in metres.
    """

    names: list[str]
    pred_xyz: Tensor


class Frames(NamedTuple):
    """The ratings in some shards, in the files' order and with their repeats.

    Attributes:
        names: The name of each rated frame.
        ratings: What `WaymoE2E.update` takes beside the predictions: `rater_xyz` `[frames, 3, 20, 2]`, `rater_score`
            and `rater_len` `[frames, 3]`, and `initial_speed` `[frames]`.
        unrated: The names of all other frames.
    """

    names: list[str]
    ratings: dict[str, Tensor]
    unrated: list[str]


def read_submission(path: str | os.PathLike[str]) -> Submission:
    """An `E2EDChallengeSubmission`: one bare message, or an archive of several. Numbers become float64.

    Raises:
        ValueError: If the file is damaged or of another kind, or a path has not 20 points.
    """
    names, paths = [], []
    for member, content in read_members(Path(path)):
        with naming(member):
            submission = parse(MESSAGES["Submission"], content, "an end-to-end submission")
            if submission.submission_type != 1:
                raise ValueError(
                    f"submission_type is {submission.submission_type}, not 1 (E2ED_SUBMISSION): it was not set, "
                    "or the file is truncated or of another kind"
                )
            for prediction in submission.predictions:
                name, x, y = prediction.frame_name, prediction.trajectory.pos_x, prediction.trajectory.pos_y
                if not name:
                    raise ValueError("a prediction has no frame_name")
                if not len(x) == len(y) == STEPS:
                    raise ValueError(f"frame {name} has {len(x)} x and {len(y)} y; it needs 20 each, at 0.25 to 5 s")
                names.append(name)
                paths.append(np.array([x[:], y[:]]))
    return Submission(names, torch.from_numpy(np.reshape(paths, (-1, 2, STEPS))).mT.contiguous())


def read_frames(path: str | os.PathLike[str]) -> Frames:
    """The ratings in a shard of `E2EDFrame` records, or in a folder of shards. Numbers become float64.

    One record is in memory at a time, and no image is decoded. A frame is rated if it has a preference trajectory
    and the first one's score is not -1.

    Raises:
        ValueError: If a shard is damaged or of another kind, or a rated frame lacks its points or its speed.
    """
    shards = files_at(Path(path), TFRECORD_SHARD, "TFRecord shards")
    names, unrated, rows = [], [], []
    for shard in shards:
        with naming(shard):
            for number, record in enumerate(read_records(shard), 1):
                frame = parse(MESSAGES["E2EDFrame"], record, f"an E2EDFrame in record {number}")
                name, rated = frame.frame.context.name, frame.preference_trajectories
                if not name:
                    raise ValueError(f"record {number} has no frame name, so it is not an E2EDFrame")
                if rated and rated[0].preference_score != UNRATED:
                    names.append(name)
                    rows.append(_ratings(name, frame))
                else:
                    unrated.append(name)
    shapes = {"rater_xyz": (RATED_PATHS, STEPS, 2), "rater_score": (RATED_PATHS,), "rater_len": (RATED_PATHS,)}
    ratings = {
        key: torch.from_numpy(np.reshape([row[column] for row in rows], (-1, *shape)))
        for column, (key, shape) in enumerate({**shapes, "initial_speed": ()}.items())
    }
    return Frames(names, {**ratings, "rater_len": ratings["rater_len"].long()}, unrated)


def read_clusters(path: str | os.PathLike[str]) -> dict[str, str]:
    """The scenario cluster of each sequence, from `val_sequence_name_to_scenario_cluster.json`."""
    with naming(path):
        entries = json.loads(Path(path).read_bytes())
        if not isinstance(entries, dict):
            raise ValueError("it must be a JSON object with an entry for each sequence")
        for sequence, entry in entries.items():
            cluster = entry.get("scenario_cluster") if isinstance(entry, dict) else None
            if not cluster or not isinstance(cluster, str):
                raise ValueError(f"sequence {sequence} has no scenario_cluster")
        return {sequence: entry["scenario_cluster"] for sequence, entry in entries.items()}


def sequence_of(frame_name: str) -> str:
    """A frame's name is its sequence, a hyphen and its number.

    Examples:
        >>> sequence_of("0603f3e4-150")
        '0603f3e4'
    """
    return frame_name.rsplit("-", 1)[0]


def _ratings(name: str, frame: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    points, scores = np.zeros((RATED_PATHS, STEPS, 2)), np.full(RATED_PATHS, float(UNRATED))
    lengths = np.zeros(RATED_PATHS, dtype=np.int64)
    for index, path in enumerate(frame.preference_trajectories[:RATED_PATHS]):
        if path.preference_score == UNRATED:
            continue
        if not 0 < len(path.pos_x) == len(path.pos_y):
            raise ValueError(f"a rated path of frame {name} has {len(path.pos_x)} x and {len(path.pos_y)} y")
        scores[index], lengths[index] = path.preference_score, min(len(path.pos_x), STEPS)
        points[index, : lengths[index]] = np.transpose([path.pos_x[:STEPS], path.pos_y[:STEPS]])
    past = frame.past_states
    if not 0 < len(past.vel_x) == len(past.vel_y):
        raise ValueError(f"frame {name} is rated, but its past_states hold no present velocity")
    return points, scores, lengths, math.hypot(past.vel_x[-1], past.vel_y[-1])
