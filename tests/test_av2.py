"""Argoverse 2 submissions on the command line.

The file from av2's own writer has these constant errors for each world, with the probabilities in brackets:
scenario a (0.5, 0.25, 0.25): track 1: 4, 0.5, 2. Scenario b (0.25, 0.75): track 7: 1, 3; track 8: 9, 5.
"""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import ROOT

SUBMISSION = ROOT / "tests" / "golden" / "av2_submission.parquet"
MULTI_WORLD = ("--benchmark", "argoverse-multiworld")


def write_scenario(name, categories, steps=110):
    rows = [
        {"track_id": track, "object_category": category, "timestep": t, "position_x": float(t), "position_y": 0.0}
        for track, category in categories.items()
        for t in range(steps)
    ]
    Path("val", name).mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows[::-1]), f"val/{name}/scenario_{name}.parquet")


def edited(change):
    pq.write_table(pa.Table.from_pylist(change(pq.read_table(SUBMISSION).to_pylist())), "edited.parquet")
    return "edited.parquet"


@pytest.fixture(autouse=True)
def _scenarios(command):
    write_scenario("a", {"1": 3, "AV": 1})
    write_scenario("b", {"7": 3, "8": 2, "9": 0})


def test_the_focal_tracks(command):
    status, out, err = command("score", SUBMISSION, "--scenarios", "val", "--json", "--per-sample", "out.csv")
    values = json.loads(out)
    assert (status, values["min_fde/k=1"], values["min_ade/k=6"], values["miss_rate/k=6_n"]) == (0, 3.5, 0.75, 2)
    assert values["brier_min_fde/k=6"] == 0.75 + 0.75**2
    assert "does not score: 8 in b" in err
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [(r["scenario_id"], r["track_id"], r["min_fde/k=6"]) for r in rows] == [("a", "1", "0.5"), ("b", "7", "1.0")]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5, 6], [6, 1, 2, 4, 0, 5, 3]])
def test_worlds_in_any_row_order(command, order):
    file = edited(lambda rows: [rows[i] for i in order])
    _, out, err = command("score", file, "--scenarios", "val", "--json", *MULTI_WORLD)
    values = json.loads(out)
    assert (values["joint_min_fde/k=6"], values["actor_miss_rate/k=6"], err) == ((0.5 + 4) / 2, 2 / 3, "")


def test_whatever_is_missing_is_named(command, refused):
    assert "without a prediction: a." in refused("score", edited(lambda rows: rows[:4]), "--scenarios", "val")
    no_track = edited(lambda rows: rows[:2] + rows[4:])
    assert "without a prediction: 8 in b" in refused("score", no_track, "--scenarios", "val", *MULTI_WORLD)
    assert "not in val/a: b" in refused("score", SUBMISSION, "--scenarios", "val/a")
    status, out, err = command("score", SUBMISSION, "--scenarios", "val/a", "--allow-missing")
    assert (status, "1 samples scored" in out, "not in val/a: b" in err) == (0, True, True)
    write_scenario("b", {"7": 3})
    assert "not in their scenario: 8 in b" in refused("score", SUBMISSION, "--scenarios", "val")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"predicted_trajectory_x": [0.0] * 30}, "7 in b has 30 steps"),
        ({"predicted_trajectory_y": None}, "7 in b has 0 steps"),
        ({"probability": 0.3}, "different probabilities"),
        ({"track_id": None}, "track_id has empty cells"),
    ],
)
def test_a_bad_row_is_named(refused, change, cause):
    file = edited(lambda rows: [rows[0] | change, *rows[1:]])
    assert cause in refused("score", file, "--scenarios", "val", *MULTI_WORLD)


def test_bad_files_are_named(refused, without):
    assert "--scenarios" in refused("score", SUBMISSION)
    assert "nowhere: No such file" in refused("score", SUBMISSION, "--scenarios", "nowhere")
    assert "found: track_id" in refused("score", "val/a/scenario_a.parquet", "--scenarios", "val")
    assert "overwritten" in refused("score", SUBMISSION, "--scenarios", "val", "--plot", "val/a/scenario_a.parquet")
    Path("cut.parquet").write_bytes(SUBMISSION.read_bytes()[:999])
    assert "cut.parquet" in refused("score", "cut.parquet", "--scenarios", "val")
    write_scenario("a", {"1": 3}, steps=50)
    assert "scenario_a.parquet: no scored track has a future" in refused("score", SUBMISSION, "--scenarios", "val")
    without("pyarrow")
    assert 'pip install ".[av2]"' in refused("score", SUBMISSION, "--scenarios", "val")


def test_repeated_rows_count_once(command, refused):
    def values(*files):
        return json.loads(command("score", *files, "--truth", "val", "--json", *MULTI_WORLD)[1])

    want = values(SUBMISSION)
    assert values(SUBMISSION, edited(list)) == want
    for again in (slice(None), slice(4, None), slice(1)):
        assert values(edited(lambda rows, again=again: rows + rows[again])) == want
    moved = {"predicted_trajectory_y": [7.0] * 60}
    file = edited(lambda rows: rows + [row | moved for row in rows[4:]])
    assert "track 1 in a, whose probabilities sum to 2, occurs twice" in refused("score", file, "--truth", "val")
    file = edited(lambda rows: [row | moved for row in rows])
    assert "different values" in refused("score", SUBMISSION, file, "--truth", "val")
    ones = edited(lambda rows: [row | {"probability": 1.0} for row in rows[4:]])
    assert "do not sum to 1" in command("score", ones, "--truth", "val/a")[2]
    collapsed = edited(lambda rows: [row | moved | {"probability": 0.5} for row in rows[:6]])
    assert values(collapsed)["joint_brier_min_fde/k=6"] == 7 + 0.5**2


def test_two_submissions_compared(command):
    exact = edited(lambda rows: [row | {"predicted_trajectory_y": [0.0] * 60} for row in rows[::-1]])
    assert json.loads(command("compare", SUBMISSION, exact, "--scenarios", "val", "--json")[1])["min_fde/k=1"] == -3.5


def test_the_real_scenario(command, data):
    """Expected: av2's ADE and FDE of the two scored tracks at constant velocity."""
    log = pq.read_table(next((data / "av2").glob("scenario_*.parquet"))).to_pylist()
    rows = [
        {"scenario_id": now["scenario_id"], "track_id": now["track_id"], "probability": 1.0}
        | {
            f"predicted_trajectory_{c}": [now[f"position_{c}"] + 0.1 * t * now[f"velocity_{c}"] for t in range(1, 61)]
            for c in "xy"
        }
        for now in log
        if now["timestep"] == 49 and now["object_category"] >= 2
    ]
    arguments = ("score", edited(lambda _: rows), "--scenarios", data / "av2", "--json")
    focal, joint = json.loads(command(*arguments)[1]), json.loads(command(*arguments, *MULTI_WORLD)[1])
    assert (focal["min_ade/k=6"], focal["min_fde/k=6"]) == pytest.approx((3.9490, 9.2306), abs=1e-4)
    assert joint["joint_min_fde/k=6"] == pytest.approx((9.2306 + 0.1630) / 2, abs=1e-4)
