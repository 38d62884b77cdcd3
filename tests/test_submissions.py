"""The benchmarks' own files, against the official results for them (tests/files/README.md)."""

import csv
import json
import pickle
import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.helpers import ROOT, torchrun
from tests.test_containers import framed, packed
from tests.test_score_command import Payload
from trajmetrics.readers import waymo_scenarios
from trajmetrics.readers.pickles import load_pickle
from trajmetrics.readers.protos import declare
from trajmetrics.readers.waymo_submission import Submission
from trajmetrics.scoring import score_files

pytestmark = pytest.mark.filterwarnings("ignore:(Some objects have over|The overlap rate|Left out|.*repeat earlier)")

WAYMO, NUSCENES, ARGOVERSE, MTR = (ROOT / "tests/files" / n for n in ("waymo_motion", "nuscenes", "argoverse1", "mtr"))
SHARDS, ONE_SCENE, DATAROOT = WAYMO / "validation", WAYMO / "cases/scenario.tfrecord", NUSCENES / "dataroot"
PAIRS = {
    "waymo": (WAYMO / "submission.binproto", WAYMO / "submission_ragged.tar.gz", SHARDS, "map", 25),
    "mtr": (MTR / "result.pkl", WAYMO / "submission_ragged.tar.gz", SHARDS, "soft_map", 25),
    "nuscenes": (NUSCENES / "submission.zip", NUSCENES / "submission_ragged.json", DATAROOT, "min_ade/k=5", 27),
    "argoverse": (
        ARGOVERSE / "submission.h5",
        ARGOVERSE / "submission_ragged.h5",
        ARGOVERSE / "val",
        "min_fde/k=6",
        16,
    ),
}


def expected(path):
    folder = next(parent for parent in path.parents if (parent / "expected.json").exists())
    return json.loads((folder / "expected.json").read_text())[path.relative_to(folder).as_posix()]


def assert_has(values, want, names=""):
    want = {key: value for key, value in want.items() if key.startswith(names) and value != -1}
    assert want
    assert {key: values[key] for key in want} == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize(
    "name",
    ["submission.binproto", "submission_ragged.tar.gz", "interaction.tar.gz", "cases/no_confidence.binproto"],
)
def test_waymo_equals_the_official_evaluator(name):
    official = expected(WAYMO / name)
    assert_has(score_files(WAYMO / name, WAYMO / official["truth"]), official["cpp_evaluator"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("object_missing", "required objects without a prediction"),
        ("object_without_modes", "required objects without a prediction"),
        ("object_extra", "does not require"),
        ("object_twice", "object 2576 occurs twice with different values"),
        ("fifteen_points", "15 x and 15 y values"),
        ("eighty_points", "80 x and 80 y values"),
        ("x_longer_than_y", "16 x and 15 y values"),
        ("type_unset", "submission_type is 0"),
        ("type_interaction", "has no joint_prediction"),
    ],
)
def test_a_bad_waymo_submission_is_named(refused, name, cause):
    line = refused("score", WAYMO / f"cases/{name}.binproto", "--truth", ONE_SCENE)
    assert cause in line
    assert f"{name}.binproto" in line
    assert name == "type_unset" or next(iter(Submission(WAYMO / "cases/good.binproto"))) in line


def test_waymo_repeats_and_nan(command, refused):
    want = score_files(WAYMO / "cases/good.binproto", ONE_SCENE)
    assert score_files(WAYMO / "cases/scenario_twice.binproto", ONE_SCENE) == want
    Path("twice").mkdir()
    for name in ("a", "b"):
        Path(f"twice/{name}.tfrecord").write_bytes(ONE_SCENE.read_bytes() * 2)
    assert score_files(WAYMO / "cases/good.binproto", "twice") == want
    parts = {name: (WAYMO / f"cases/{name}.binproto").read_bytes() for name in ("good", "no_confidence")}
    Path("both.tgz").write_bytes(packed("w:gz", parts))
    assert "occurs twice with different values" in refused("score", "both.tgz", "--truth", ONE_SCENE)
    _, out, err = command("score", WAYMO / "cases/nan.binproto", "--truth", ONE_SCENE, "--json")
    assert (json.loads(out)["miss_rate"], "NaN" in err) == (None, True)


def test_bad_waymo_truth_is_named(command, refused, without):
    submission, shard = WAYMO / "submission.binproto", next(SHARDS.glob("*00000-of*"))
    whole = shard.read_bytes()
    for content, cause in [
        (whole[:-9], "is truncated"),
        (whole[:99] + b"?" + whole[100:], "record 1 has a wrong checksum"),
        (framed(b"\n\x03abc"), "record 1: not a Scenario"),
        (submission.read_bytes(), "not an uncompressed TFRecord"),
        ((WAYMO / "cases/scenario_history_only.tfrecord").read_bytes(), "the test split"),
    ]:
        Path("truth").write_bytes(content)
        assert cause in refused("score", submission, "--truth", "truth")
    assert "predicted scenarios that are not in" in refused("score", submission, "--truth", shard)
    assert "Left out 5 predicted" in command("score", submission, "--truth", shard, "--allow-missing")[2]
    assert "scenarios without a prediction" in refused("score", MTR / "result_numpy2.pkl", "--truth", SHARDS)
    assert "needs --truth" in refused("score", submission)
    assert "holds no TFRecord" in refused("score", submission, "--truth", DATAROOT)
    assert "scored as waymo, not as nuscenes" in refused("score", submission, "--benchmark", "nuscenes")
    Path("cut").write_bytes(submission.read_bytes()[:9999])
    assert "cut: truncated" in refused("score", "cut", "--truth", SHARDS)
    without("google_crc32c")
    assert 'pip install ".[waymo]"' in refused("score", submission, "--truth", SHARDS)


def test_states_are_read_whatever_their_layout(tmp_path):
    """Fields in either order, absent or twice; and an invalid state that carries values."""
    x, y, length = b"\x11" + struct.pack("<d", 1.5), b"\x19" + struct.pack("<d", 2.5), b"\x2d" + struct.pack("<f", 4)
    valid, invalid, unknown = b"\x58\x01", b"\x58\x00", b"\x21" + bytes(8)
    states = [x + y + length + valid, valid + length + y + x, x + y + length + invalid, x + valid, y + valid]
    states += [unknown + invalid, b"\x11" + bytes(8) + x, b""]
    messages = declare(S={"id": (5, "string"), "tracks": (2, "repeated T")}, T={"states": (3, "repeated bytes")})
    record = messages["S"](id="a", tracks=[messages["T"](states=(states * 12)[:91])])
    (tmp_path / "shard").write_bytes(framed(record.SerializeToString()))
    (scenario,) = waymo_scenarios.read_scenarios(tmp_path / "shard")
    want = [[1.5, 2.5, 4]] * 3 + [[1.5, 0, 0], [0, 2.5, 0], [0, 0, 0], [1.5, 0, 0], [0, 0, 0]]
    assert scenario.tracks[0, :8, :3].tolist() == want
    assert scenario.valid[0, :8].tolist() == [1, 1, 0, 1, 1, 0, 0, 0]


def test_mtr_is_scored_by_the_rules_of_the_leaderboard():
    official = expected(WAYMO / "submission.binproto")["cpp_evaluator"]
    assert_has(score_files(MTR / "result.pkl", SHARDS), official)
    alone = score_files(MTR / "result.pkl")
    assert_has(alone, official, ("map", "soft_map"))
    assert not [key for key in alone if key.startswith("overlap")]
    for file in (MTR / "result.pkl", MTR / "result_numpy2.pkl"):
        assert_has(score_files(file), expected(file)["mtr_cells"], ("min_", "miss_rate"))


def test_mtr_repeats_and_bad_files(refused):
    def saved(content):
        Path("result.pkl").write_bytes(pickle.dumps(content))
        return "result.pkl"

    agents = [
        {key: np.array(value) if isinstance(value, np.ndarray) else value for key, value in agent.items()}
        for scene in load_pickle(MTR / "result_numpy2.pkl")
        for agent in scene
    ]
    assert score_files(saved(agents + agents[:1])) == score_files(MTR / "result_numpy2.pkl")
    like_navsim = [{"predictions": 0, **agent} for agent in agents]
    assert score_files(saved(like_navsim)) == score_files(MTR / "result_numpy2.pkl")
    for change, cause in [
        ({"pred_scores": agents[0]["pred_scores"] / 2}, "occurs twice with different values"),
        ({"pred_trajs": np.zeros((6, 1, 2))}, "not [K, 80, 2]"),
        ({"gt_trajs": np.zeros((11, 10))}, "test split"),
        ({"gt_trajs": np.zeros((91, 10), np.float16)}, "is float16"),
        ({"gt_trajs": Payload()}, "is never run"),
    ]:
        assert cause in refused("score", saved([*agents, agents[0] | change]))
    assert "not MTR's" in refused("score", saved([{"loss": 1}]))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["submission.json", "submission.zip", "submission_ragged.json"])
def test_nuscenes_equals_the_devkit(name):
    official = expected(NUSCENES / name.replace(".zip", ".json"))["devkit"]
    assert_has(score_files(NUSCENES / name, DATAROOT), official)


def test_nuscenes_splits_and_repeats(refused):
    three = expected(NUSCENES / "cases/three_entries.json")["devkit"]
    for name in ("three_entries", "entry_twice"):
        assert_has(score_files(NUSCENES / f"cases/{name}.json", DATAROOT, allow_missing=True), three)
        assert "split val without a prediction" in refused(
            "score", NUSCENES / f"cases/{name}.json", "--truth", DATAROOT
        )
    train = NUSCENES / "cases/train_entry.json"
    assert "not in the split val" in refused("score", train, "--truth", DATAROOT)
    assert_has(score_files(train, DATAROOT, split="train", allow_missing=True), expected(train)["devkit"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("eleven_steps", ", 11, 2), not [K, 12, 2]"),
        ("one_step", ", 1, 2), not [K, 12, 2]"),
        ("modes_26", "at most 25 modes"),
        ("probabilities_short", "its probabilities are"),
        ("unknown_instance", "no annotation"),
        ("future_of_five", "fewer than 12 steps"),
        ("future_with_gap", "fewer than 12 steps"),
    ],
)
def test_a_bad_nuscenes_entry_is_named(refused, name, cause):
    file = NUSCENES / f"cases/{name}.json"
    token = "{instance}_{sample}".format(**json.loads(file.read_text())[0])
    shutil.copytree(DATAROOT, "root")
    Path("root/maps/prediction/prediction_scenes.json").write_text(json.dumps({"scene-0003": [token]}))
    line = refused("score", file, "--truth", "root")
    assert cause in line
    assert token in line


def test_nuscenes_tables_in_any_layout(refused):
    submission = NUSCENES / "submission.json"
    table = Path(shutil.copytree(DATAROOT, "root"), "v1.0-trainval/sample_annotation.json")
    rows = [dict(reversed(row.items())) for row in json.loads(table.read_text())[::-1]]
    table.write_text(json.dumps(rows, separators=("," + " " * 2000, ":")))  # several chunks
    assert score_files(submission, "root") == score_files(submission, DATAROOT)
    table.write_text(json.dumps(rows)[:-99])
    assert "sample_annotation.json: truncated" in refused("score", submission, "--truth", "root")
    assert "not the root of nuScenes" in refused("score", submission, "--truth", SHARDS)
    Path("cut.json").write_bytes(submission.read_bytes()[:999])
    assert "cut.json: truncated" in refused("score", "cut.json", "--truth", DATAROOT)


@pytest.mark.parametrize("name", ["submission.h5", "submission_ragged.h5", "submission_no_probabilities.h5"])
def test_argoverse_1_equals_the_evaluator(name):
    names = {"minADE": "min_ade", "minFDE": "min_fde", "MR": "miss_rate"}
    names |= {"brier-minADE": "brier_min_ade", "brier-minFDE": "brier_min_fde"}
    official = expected(ARGOVERSE / name)
    want = {f"{names[key]}/{k}": value for k in ("k=1", "k=6") for key, value in official[k].items() if key in names}
    values = score_files(ARGOVERSE / name, ARGOVERSE / "val/data")
    assert {key: v for key, v in values.items() if not key.endswith(("_n", "_sem"))} == pytest.approx(want, abs=1e-6)


def test_argoverse_1_repeats_and_bad_files(refused, without):
    def saved(*parts):
        with h5py.File("edited.h5", "w") as file:
            file["argoverse_forecasting"] = np.concatenate(parts)
        return "edited.h5"

    truth = ARGOVERSE / "val"
    with h5py.File(ARGOVERSE / "submission.h5") as file:
        rows = file["argoverse_forecasting"][()]
    first, name = rows[rows[:, 0] == rows[0, 0]], int(rows[0, 0])
    want = score_files(ARGOVERSE / "submission.h5", truth)
    assert score_files(saved(rows, first), truth) == want == score_files(saved(first, rows), truth)
    assert f"sequence {name} occurs twice" in refused("score", saved(rows, first * [1, 2, 1, 1]), "--truth", truth)
    assert f"without a prediction: {name}." in refused("score", saved(rows[len(first) :]), "--truth", truth)
    assert "each mode has 30" in refused("score", saved(rows[1:]), "--truth", truth)
    Path("cut.h5").write_bytes((ARGOVERSE / "submission.h5").read_bytes()[:9999])
    assert "truncated" in refused("score", "cut.h5", "--truth", truth)
    sequence = Path(shutil.copytree(truth, "val"), f"data/{name}.csv")
    sequence.write_text("".join(sequence.read_text().splitlines(True)[:40]))
    assert f"{name}.csv: " in refused("score", saved(rows), "--truth", "val")
    without("h5py")
    assert 'pip install ".[argoverse]"' in refused("score", "edited.h5", "--truth", truth)


@pytest.mark.parametrize("kind", PAIRS)
def test_outputs_and_compare_on_each_format(command, kind):
    a, b, truth, key, samples = PAIRS[kind]
    status, out, _ = command("score", b, "--truth", truth, "--per-sample", "out.csv", "--plot", "out.png")
    assert (status, f"{samples} samples scored, 0 skipped" in out) == (0, True)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    rows, values = list(csv.DictReader(Path("out.csv").read_text().splitlines())), score_files(b, truth)
    column = next(name for name in rows[0] if name.startswith("min_ade"))
    assert len(rows) == samples
    assert np.mean([float(row[column]) for row in rows if row[column]]) == pytest.approx(values[column])
    found = json.loads(command("compare", a, b, "--truth", truth, "--json", "--resamples", "200")[1])
    assert (found[f"{key}_a"], found[f"{key}_b"]) == pytest.approx((score_files(a, truth)[key], values[key]))
    assert found[f"{key}_low"] < found[key] < found[f"{key}_high"]


def test_workers_and_ranks_give_the_same_bits(command, refused):
    arguments = ("score", WAYMO / "submission_ragged.tar.gz", "--truth", SHARDS, "--json", "--per-sample")
    alone = command(*arguments, "alone.csv")
    assert command(*arguments, "workers.csv", "--workers", "2") == alone
    assert torchrun(2, "-m", "trajmetrics", *arguments, Path("ranks.csv").resolve()).stdout == alone[1]
    assert len({Path(f"{name}.csv").read_text() for name in ("alone", "workers", "ranks")}) == 1
    assert "without a prediction" in refused("score", MTR / "result_numpy2.pkl", "--truth", SHARDS, "--workers", "2")
