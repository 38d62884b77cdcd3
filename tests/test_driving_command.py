import json
import shutil

import pytest

from tests import tiny_judge
from tests.test_driving_formats import write_lingoqa
from tests.test_driving_readers import AHEAD, OFFICIAL, SAMPLES, frame, write_shard, write_submission
from trajmetrics.scoring import score_files


@pytest.mark.filterwarnings("ignore:.*count once")
def test_waymo_end_to_end(command, tmp_path):
    shutil.copytree(SAMPLES / "val", "val")
    shutil.copy("val/val.tfrecord-00000-of-00002", "val/copy.tfrecord")
    runs = sorted(SAMPLES.glob("*.tar.gz"))
    values = json.loads(command("score", runs[0], "--truth", "val", "--json", "--per-sample", "rows.csv")[1])
    assert values["rfs_cluster_mean"] == pytest.approx(OFFICIAL["derived_mean_over_clusters"], abs=1e-6)
    assert (values["rfs"], values["rfs_n"]) == pytest.approx((OFFICIAL["derived_mean_over_frames"], 36), abs=1e-6)
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 37
    assert score_files(runs[1], "val") == values
    compared = json.loads(command("compare", *runs, "--truth", "val", "--json")[1])
    assert compared["rfs_cluster_mean_b"] == pytest.approx(OFFICIAL["derived_mean_over_clusters"], abs=1e-6)


def test_a_predicted_frame_that_the_shards_lack(refused, tmp_path):
    submission = write_submission(tmp_path / "mine.bin", [("a-1", AHEAD), ("z-1", AHEAD)])
    assert "z-1" in refused("score", submission, "--truth", write_shard(tmp_path / "shard", frame("a-1", 7)))


def test_lingoqa(command, tmp_path):
    judge = tiny_judge.build(tmp_path / "judge")
    answers, truth, inputs = write_lingoqa(tmp_path)
    want = (tiny_judge.one_by_one(*tiny_judge.load(judge), *inputs) > 0).float().mean().item()
    options = ("--truth", truth, "--benchmark", "lingoqa", "--model", judge)
    values = json.loads(command("score", answers, *options, "--json", "--per-sample", "rows.csv")[1])
    assert (values["lingo_judge"], values["lingo_judge_n"]) == pytest.approx((want, 150))
    assert "--benchmark lingoqa" in command("score", answers, "--truth", truth)[2]
    assert command("compare", answers, shutil.copy(answers, "other.csv"), *options)[0] == 0
