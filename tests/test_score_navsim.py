import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.makers_navsim import SAMPLES
from tests.test_navsim_files import SUBMISSION, V1, V2, check_labels, dump, official, table, trajectory  # noqa: F401
from trajmetrics.scoring import score_files


@pytest.mark.parametrize("packed", [False, True])
def test_a_submission_gives_navsims_own_table(command, packed):
    assert not packed or command("pack", V1, "pack")[0] == 0
    truth = "pack" if packed else V1
    status, out, _ = command("score", SUBMISSION, "--truth", truth, "--json", "--navsim-csv", "result.csv")
    assert (status, json.loads(out)["pdms"]) == (0, pytest.approx(0.481144114, abs=1e-6))
    ours, theirs = (table(path.read_text().splitlines()) for path in (Path("result.csv"), V1.parent / "result.csv"))
    assert ours == (theirs[0], {token: pytest.approx(row, abs=1e-6) for token, row in theirs[1].items()})


def test_v2_is_known_by_its_caches(dump, tmp_path, command):  # noqa: F811
    file = official(V2)
    plans = {token: trajectory(plan[0]) for token, plan in zip(file["token"], file["plan"])}
    path = dump({"first_stage_predictions": [plans], "second_stage_predictions": [{}]}, tmp_path / "submission.pkl")
    values = score_files(path, V2, "navsim", workers=2, navsim_csv="result.csv")
    assert values["lk"] == pytest.approx(file["filtered_lane_keeping"][:, 0].mean().item())
    assert "ec" not in values
    assert table(Path("result.csv").read_text().splitlines())[1]["average_all_frames"][-1] == values["epdms"]
    assert command("compare", path, shutil.copy(path, "copy.pkl"), "--truth", V2)[0] == 0


def test_no_scene_is_left_out_in_silence(command, refused):
    root = shutil.copytree(V1, Path("caches"))
    next(root.glob("synthetic_empty/*/*/*.pkl")).write_bytes(b"damaged")
    assert "416ed715352df1ea" in refused("score", SUBMISSION, "--truth", root)
    next(root.glob("synthetic_straight/*/*")).rename(root / "other")
    assert all(token in refused("score", SUBMISSION, "--truth", root) for token in ("other", "02895a77d9aea5db"))
    _, out, err = command("score", SUBMISSION, "--truth", root, "--allow-missing", "--json", "--navsim-csv", "out.csv")
    assert json.loads(out)["pdms"] == pytest.approx((0.1506429 + 0.9676728 + 0.4540716) / 3, abs=1e-6)
    assert err.count("Left out 1 ") == 3
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert {row["token"] for row in rows if row["valid"] == "False"} == {"416ed715352df1ea", "other", "average"}


def test_label(command):
    np.save("vocabulary.npy", official(V2)["plan"][0].numpy())
    assert command("label", "vocabulary.npy", "--truth", SAMPLES / "v2", "--out", "labels")[0] == 0
    check_labels(Path("labels"), "vocabulary.npy", V2)
