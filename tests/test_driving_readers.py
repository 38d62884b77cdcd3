import json
import math
import struct

import pytest
import torch

from tests.helpers import ROOT
from trajmetrics.functional import compute_rater_feedback

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
lingoqa = pytest.importorskip("trajmetrics.readers.lingoqa")
tfrecord = pytest.importorskip("trajmetrics.readers.tfrecord")
waymo_e2e = pytest.importorskip("trajmetrics.readers.waymo_e2e")

SAMPLES = ROOT / "tests" / "files" / "waymo_e2e"
OFFICIAL = json.loads((SAMPLES / "expected.json").read_text())
AHEAD = {"pos_x": [3.0 * step for step in range(1, 21)], "pos_y": [0.0] * 20}


def write_submission(path, predictions, submission_type=1):
    entries = [{"frame_name": name, "trajectory": points} for name, points in predictions]
    message = waymo_e2e.MESSAGES["Submission"](predictions=entries, submission_type=submission_type)
    path.write_bytes(message.SerializeToString())
    return path


def frame(name, *scores, points=AHEAD, **fields):
    rated = [{**points, "preference_score": score} for score in scores]
    past = {"vel_x": [0, 3], "vel_y": [0, 4]}
    return {"frame": {"context": {"name": name}}, "past_states": past, "preference_trajectories": rated, **fields}


def write_shard(path, *frames):
    with path.open("wb") as file:
        for fields in frames:
            record = waymo_e2e.MESSAGES["E2EDFrame"](**fields).SerializeToString()
            for part in (struct.pack("<Q", len(record)), record):
                file.write(part + struct.pack("<I", tfrecord.checksum(part)))
    return path


def write_references(path, rows):
    columns = dict(zip(("question_id", "segment_id", "question", "answer"), zip(*rows)))
    parquet.write_table(pa.table({**columns, "images": [["a.jpg"]] * len(rows)}), path)
    return path


@pytest.mark.parametrize("name", ["submission.tar.gz", "submission_tutorial_layout.tar.gz"])
def test_waymos_files_give_the_official_score_of_each_frame(name):
    submission, frames = waymo_e2e.read_submission(SAMPLES / name), waymo_e2e.read_frames(str(SAMPLES / "val"))
    assert (len(submission.names), len(frames.names), len(frames.unrated)) == (48, 36, 36)
    pred = submission.pred_xyz[[submission.names.index(name) for name in frames.names]]
    for key, values in compute_rater_feedback(pred, **frames.ratings).items():
        official = {name: float(value) for name, value in OFFICIAL[f"{key}_by_frame"].items()}
        assert dict(zip(frames.names, values.tolist())) == pytest.approx(official, abs=1e-6)


def test_zero_is_a_rating_and_minus_one_is_not(tmp_path):
    short = {"pos_x": [1, 2], "pos_y": [3, 4]}
    written = frame("a-1", 0, -1, 7, 9, points=short), frame("b-1", -1, -1), frame("c-1")
    frames = waymo_e2e.read_frames(write_shard(tmp_path / "shard", *written))
    assert (frames.names, frames.unrated) == (["a-1"], ["b-1", "c-1"])
    assert frames.ratings.pop("rater_xyz")[0, 0, :2].tolist() == [[1, 3], [2, 4]]
    got = {name: values.tolist() for name, values in frames.ratings.items()}
    assert got == {"rater_score": [[0, -1, 7]], "rater_len": [[2, 0, 2]], "initial_speed": [5]}


def test_files_without_predictions_or_ratings_give_empty_tensors(tmp_path):
    pred = waymo_e2e.read_submission(write_submission(tmp_path / "submission", [])).pred_xyz
    ratings = waymo_e2e.read_frames(write_shard(tmp_path / "shard", frame("a-1"))).ratings
    assert torch.equal(compute_rater_feedback(pred, **ratings)["rfs"], torch.zeros(0, dtype=torch.float64))


@pytest.mark.parametrize(
    ("predictions", "submission_type", "message"),
    [
        ([("a-1", AHEAD)], 0, "submission_type is 0"),
        ([("", AHEAD)], 1, "no frame_name"),
        ([("a-1", {"pos_x": [0] * 21, "pos_y": [0] * 21})], 1, "a-1 has 21 x and 21 y"),
        ([("a-1", {"pos_x": [math.nan] * 20})], 1, "a-1 has 20 x and 0 y"),
    ],
)
def test_bad_submissions(tmp_path, predictions, submission_type, message):
    with pytest.raises(ValueError, match=f"mine.bin: .*{message}"):
        waymo_e2e.read_submission(write_submission(tmp_path / "mine.bin", predictions, submission_type))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (frame(""), "record 1 has no frame name"),
        (frame("a-1", 5, points={}), "a-1 has 0 x and 0 y"),
        (frame("a-1", 5, past_states={}), "a-1 is rated, but .* no present velocity"),
    ],
)
def test_bad_frames(tmp_path, fields, message):
    with pytest.raises(ValueError, match=f"val.tfrecord: .*{message}"):
        waymo_e2e.read_frames(write_shard(tmp_path / "val.tfrecord", fields))


def test_truncated_files(tmp_path):
    for read, path in [
        (waymo_e2e.read_frames, write_shard(tmp_path / "shard", frame("a-1", 5))),
        (waymo_e2e.read_submission, write_submission(tmp_path / "submission", [("a-1", AHEAD)])),
    ]:
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(ValueError, match="truncated"):
            read(path)


@pytest.mark.parametrize(("text", "message"), [("[]", "JSON object"), ('{"a": 1}', "a has no"), ("{", "line 1")])
def test_bad_cluster_files(tmp_path, text, message):
    (tmp_path / "clusters.json").write_text(text)
    with pytest.raises(ValueError, match=f"clusters.json: .*{message}"):
        waymo_e2e.read_clusters(tmp_path / "clusters.json")


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_every_answer_is_text_as_written(tmp_path, separator):
    answers = ["None", "N/A", "null", "", "007", 'Yes, "two";\nor three']
    cells = [*answers[:-1], '"Yes, ""two"";\nor three"']
    rows = [["My run"], ["", "Segment ID", "Question_ID", "Answer"], [], [" "] * 4]
    rows += [[str(i), "s ", f"0{i}", cell] for i, cell in enumerate(cells)]
    (tmp_path / "answers.csv").write_bytes("\r\n".join(map(separator.join, rows)).encode("utf-8-sig"))
    assert lingoqa.read_answers(tmp_path / "answers.csv") == [((f"0{i}", "s"), a) for i, a in enumerate(answers)]


def test_references_are_grouped_by_both_ids(tmp_path):
    rows = [(1, "a", "Why?", "None"), (1, "b", "How?", "Slowly"), (1, "a", "Why?", "Red")]
    assert lingoqa.read_references(write_references(tmp_path / "val.parquet", rows)) == {
        ("1", "a"): ("Why?", ["None", "Red"]),
        ("1", "b"): ("How?", ["Slowly"]),
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("1", "a", "How?", "Red"), "is both 'Why"),
        (("1", "a", "Why?", None), "lacks its text or its reference"),
        (("1", None, "Why?", "Red"), "segment_id is empty"),
    ],
)
def test_bad_references(tmp_path, row, message):
    with pytest.raises(ValueError, match=f"val.parquet: row 2: .*{message}"):
        lingoqa.read_references(write_references(tmp_path / "val.parquet", [("1", "a", "Why?", "Red"), row]))
