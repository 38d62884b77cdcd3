"""How Waymo's end-to-end submissions and LingoQA's answers are matched with their truth."""

import csv
import json
import math

import pytest
import torch

from tests import tiny_judge
from tests.helpers import floats
from tests.test_driving_readers import AHEAD, OFFICIAL, SAMPLES, frame, write_references, write_shard, write_submission
from trajmetrics.leaderboards import WaymoE2E
from trajmetrics.metrics.judge import AnswerJudge, LingoVerdicts
from trajmetrics.readers.archives import read_members
from trajmetrics.readers.waymo_e2e import CLUSTER_FILE
from trajmetrics.readers.waymo_kinds import is_end_to_end
from trajmetrics.scoring.formats import lingoqa, waymo_e2e
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Ledger


def opened(module, files, truth, allow_missing=False):
    ledger = Ledger(files[0], allow_missing)
    source = module.open_run(files, Request(truth, "named", allow_missing=allow_missing), None, ledger)
    batches = [batch for part in source.parts for batch in source.read(part, ledger)]
    ledger.check()
    return source, batches, ledger


def values_of(metric, batches):
    for batch in batches:
        metric.update(**batch.inputs)
    return floats(metric.compute())


def test_waymos_sample_by_cluster():
    source, batches, ledger = opened(waymo_e2e, [SAMPLES / "submission.tar.gz"], SAMPLES / "val")
    want = {f"rfs/subset={name}": value for name, value in OFFICIAL["derived_mean_by_cluster"].items()}
    want |= {"rfs": OFFICIAL["derived_mean_over_frames"], "rfs_cluster_mean": OFFICIAL["derived_mean_over_clusters"]}
    values = values_of(WaymoE2E(**source.defaults), batches)
    assert {key: value for key, value in values.items() if key.startswith("rfs")} == pytest.approx(want, abs=1e-6)
    assert (ledger.found, ledger.left_out) == (set(source.predicted), {})


def test_frames_that_only_one_side_has(tmp_path):
    shard = write_shard(tmp_path / "shard", frame("a-1", 7), frame("a-2"), frame("b-1", 9), frame("c-1"))
    files = [write_submission(tmp_path / "mine", [("a-1", AHEAD), ("a-2", AHEAD), ("z-1", AHEAD)])]
    with pytest.raises(ValueError, match=r"rated frames without a prediction: b-1\. --allow-missing"):
        opened(waymo_e2e, files, shard)
    source, batches, ledger = opened(waymo_e2e, files, shard, allow_missing=True)
    assert values_of(WaymoE2E(**source.defaults), batches) == {"rfs": 7, "in_trust_region": 1}
    assert set(source.predicted) - ledger.found == {"z-1"}


def test_a_sequence_without_a_cluster_is_refused(tmp_path):
    shard = write_shard(tmp_path / "shard", frame("a-1", 7), frame("b-1", 9))
    (tmp_path / CLUSTER_FILE).write_text(json.dumps({"a": {"scenario_cluster": "Cyclist"}}))
    with pytest.raises(ValueError, match=f"not in {CLUSTER_FILE}: b-1"):
        opened(waymo_e2e, [write_submission(tmp_path / "mine", [("a-1", AHEAD), ("b-1", AHEAD)])], shard)


def test_repeated_frames(tmp_path):
    shard = write_shard(tmp_path / "shard", frame("a-1", 7), frame("a-1", 7), frame("a-1", 8))
    twice = write_submission(tmp_path / "twice", [("a-1", AHEAD)] * 2)
    source, (batch,), _ = opened(waymo_e2e, [twice], shard)
    assert source.predicted == ["a-1"]
    assert batch.identities[0] == batch.identities[1] != batch.identities[2]
    other = write_submission(tmp_path / "other", [("a-1", {**AHEAD, "pos_y": [math.nan] * 20})])
    with pytest.raises(ValueError, match="other: frame a-1 occurs twice with different values"):
        opened(waymo_e2e, [twice, other], shard)


def test_the_two_kinds_of_submission_are_told_apart(tmp_path):
    ours = [write_submission(tmp_path / str(n), [("a" * n, {"pos_x": [0] * n, "pos_y": [0] * n})]) for n in (9, 200)]
    motion = SAMPLES.parent / "waymo_motion"
    theirs = [*motion.glob("*.tar.gz"), *motion.rglob("*.binproto")]
    assert len(theirs) > 2
    for files, want in (([*ours, *SAMPLES.glob("*.tar.gz")], True), (theirs, False)):
        assert {is_end_to_end(content) for file in files for _, content in read_members(file)} == {want}
    assert is_end_to_end(b"\n\x0a\n\x01a\x12\x05\r\0\0\0\0")  # one x that is not packed
    assert not is_end_to_end(b"\n\x80")


@pytest.fixture
def judge(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    folder = tiny_judge.build(tmp_path / "judge")
    monkeypatch.setattr(lingoqa, "AnswerJudge", lambda _: AnswerJudge(folder))
    return folder


def write_answers(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("question_id", "segment_id", "answer"), *rows])
    return path


def write_lingoqa(folder, count=150):
    """The two files, in different orders, and what they hold."""
    questions, references, answers = tiny_judge.answers(count)
    answers[0] = "None"
    ids = [(f"q{row % 10}", f"s{row // 10}") for row in range(count)]
    rows = [(*key, question, text) for key, question, listed in zip(ids, questions, references) for text in listed]
    answered = write_answers(folder / "answers.csv", [(*key, answer) for key, answer in zip(ids, answers)][::-1])
    return answered, write_references(folder / "val.parquet", rows), (questions, references, answers)


def test_answers_are_matched_by_both_ids_and_a_repeat_counts_once(judge, tmp_path):
    answers, truth, inputs = write_lingoqa(tmp_path)
    again = write_answers(tmp_path / "again.csv", [("q0", "s0", "None")])
    _, batches, _ = opened(lingoqa, [answers, again], truth)
    want = tiny_judge.one_by_one(*tiny_judge.load(judge), *inputs)
    torch.testing.assert_close(torch.cat([batch.inputs["logits"] for batch in batches]), want, rtol=0, atol=1e-4)
    assert values_of(LingoVerdicts(), batches) == {"lingo_judge": pytest.approx((want > 0).float().mean().item())}


def test_answers_that_are_missing_unknown_or_in_conflict(judge, tmp_path):
    truth = write_references(tmp_path / "val.parquet", [("q1", "s", "why", "red"), ("q2", "s", "why", "go")])
    files = [write_answers(tmp_path / "answers.csv", [("q1", "s", "red"), ("q3", "s", "red")])]
    with pytest.raises(ValueError, match=r"without an answer: q2 \(segment s\)\. Also .*: q3 \(segment s\)"):
        opened(lingoqa, files, truth)
    (batch,) = opened(lingoqa, files, truth, allow_missing=True)[1]
    assert batch.ids["question_id"].tolist() == ["q1"]
    with pytest.raises(ValueError, match=r"other.csv: question q1 \(segment s\) occurs twice"):
        opened(lingoqa, [*files, write_answers(tmp_path / "other.csv", [("q1", "s", "green")])], truth)
