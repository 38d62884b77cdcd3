"""Tables with a row for each point. The truth is at the origin unless a test says otherwise."""

import gzip
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.helpers import scored
from trajmetrics import DisplacementMetrics
from trajmetrics.scoring import score_files
from trajmetrics.scoring.formats import points


def write(name, header, rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return name


def predictions(errors, name="pred.csv", extra=()):
    """From each id's modes."""
    rows = [(i, k, t, x, 0) for i, modes in errors.items() for k, mode in enumerate(modes) for t, x in enumerate(mode)]
    return write(name, "id,mode,t,x,y", [*rows, *extra])


def truth(ids, times=(-1, 0, 1, 2)):
    return write("truth.csv", "id,t,x,y", [(i, t, 0, 0) for i in ids for t in times])


@pytest.mark.parametrize("order", ["paths", "shuffled", "two files"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_gives_the_value_of_the_class(command, monkeypatch, order, suffix):
    def save(name, rows):
        write_table = pq.write_table if suffix == ".parquet" else pyarrow.csv.write_csv
        write_table(pa.Table.from_pylist(rows), name + suffix)
        return name + suffix

    monkeypatch.setattr(points, "_POINTS_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    pred, gt, probs, mask = (
        rng.random((9, 3, 5, 2)),
        rng.random((9, 5, 2)),
        rng.random((9, 3)),
        rng.random((9, 5)) > 0.3,
    )
    ids = [{"scene_id": f"s{i % 2}", "track_id": i // 2} for i in range(9)]
    rows = [
        ids[i] | {"mode": k, "t": 0.4 * (t + 1), "x": pred[i, k, t, 0], "y": pred[i, k, t, 1], "prob": probs[i, k]}
        for i, k, t in np.ndindex(9, 3, 5)
    ]
    true_rows = [ids[i] | {"t": (t + 1) / 2.5, "x": gt[i, t, 0], "y": gt[i, t, 1]} for i, t in np.argwhere(mask)]
    if order != "paths":
        random.Random(0).shuffle(rows)
    files = [save("a", rows[:70]), save("b", rows[60:])] if order == "two files" else [save("a", rows)]
    want = scored(DisplacementMetrics(k=(1, 2), time_step=0.4, error_bars=True), pred, gt, mask, probs=probs)
    assert "ade/k=1/by_t=2.0" in want
    assert score_files(files, save("truth", true_rows[::-1]), k=(1, 2)) == want


def test_hand_worked_cases(command):
    assert score_files(predictions({"a": [[1]], "b": [[5], [3], [4]]}), truth("ab"))["min_fde"] == 2
    values = score_files(predictions({"a": [[1, 9, 3]]}), truth("a", (0, 2)))
    assert (values["ade"], values["fde"]) == (2, 3)
    ends_early = write("truth.csv", "id,t,x,y", [(i, t, 0, 0) for i, t in ("b0", "a0", "a1", "a2")])
    values = score_files(predictions({"a": [[1, 2, 3]], "b": [[4]]}), ends_early)
    assert (values["ade"], values["fde"]) == (3, 3.5)
    twice = predictions({"a": [[4]], "b": [[1]], "c": [[1]]}, extra=[("a", 0, 0, 4, 0)])
    assert score_files(twice, truth("abc"))["ade"] == 2
    masked = write(
        "truth.csv", "id,t,x,y,valid", [("a", 0, 0, 0, "TRUE"), ("a", 1, 0, 0, "FALSE"), ("a", 2, "", "", "TRUE")]
    )
    assert score_files(predictions({"a": [[1, 9, 9]]}), masked)["fde"] == 1


def test_eth_ucy_text_with_windows_and_scenes(command):
    Path("eth.txt").write_text("".join(f"{10 * t}.0\t{i}.0\t{t}\t{i}\n" for t in range(4) for i in (1, 2, 3)))
    errors = {("w0", 1, 1): (0, 2), ("w0", 2, 1): (2, 0), ("w1", 1, 2): (3, 5)}
    rows = [(w, i, k, 10 * t, t + x, i) for (w, i, t), modes in errors.items() for k, x in enumerate(modes)]
    values = score_files(write("pred.csv", "scene_id,track_id,mode,frame,x,y", rows), "eth.txt", "ethucy")
    assert (values["min_ade"], values["joint_min_ade"]) == (1, 2)


def test_the_published_eth_figure(command, data):
    """Constant velocity on the windows of Schöller et al., whose last ones are short."""
    recording, rows = np.loadtxt(data / "eth_ucy/biwi_eth.txt"), []
    for track in np.unique(recording[:, 1]):
        own = recording[recording[:, 1] == track]
        for start in range(len(own) - 9):
            now, step = own[start + 7], own[start + 7] - own[start + 6]
            rows += [(start, *(now + t * step)) for t in range(1, 13)]
    file = write("pred.csv", "window_id,frame,track_id,x,y", rows)
    values = score_files(file, data / "eth_ucy/biwi_eth.txt", "ethucy")
    assert (values["min_ade"], values["min_fde"]) == pytest.approx((0.584790, 1.158593), abs=1e-5)


def test_a_table_from_a_spreadsheet(command):
    Path("pred.csv").write_text(
        "\ufeffRun 7;;;\r\n;;;\r\nPed;Step;PX;Y\r\n007;0;1,5;0\r\n;;;\r\n7;0;2,5;0\r\n", "utf-8"
    )
    arguments = ("pred.csv", "--truth", truth(["007", 7]), "--rename", "Ped=id,px=x", "--json")
    assert json.loads(command("score", *arguments)[1])["ade"] == 2


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ([("a", 0, 1, 7, 0)], "the point of (id a) at time 1 occurs twice with different values"),
        ([("a", 1, 0, 7, 0)], "the modes of (id a) differ in their number of points"),
        ([("a", 1, t, 7, 0) for t in range(1, 5)], "(id a) has modes whose times differ"),
        ([("b", 0, t, 7, 0) for t in (0, 1, 3)], "(id b) lacks a point"),
        ([("b", 0, 0, 7, 0)], "(id b) has fewer points than the 4 of others"),
        ([("z", 0, 0, 7, 0)], "the truth lacks: (id z)"),
        ([], "without a prediction: (id b)"),
        ([("", 0, 0, 7, 0)], "line 6: id is empty"),
        ([("b", 0, "", 7, 0)], "line 6: t is empty"),
        ([("b", 0, 0, "7 m", 0)], "line 6: x is '7 m'"),
    ],
)
def test_a_bad_table_is_named(refused, extra, cause):
    ids = "a" if extra and extra[0][0] == "a" else "ab"
    line = refused("score", predictions({"a": [[1, 2, 3, 4]]}, extra=extra), "--truth", truth(ids))
    assert cause in line
    assert "pred.csv: " in line


def test_other_refusals(refused, without):
    file = predictions({"a": [[1, 2]]})
    assert "needs --truth" in refused("score", file)
    assert "2 steps, but those of nuscenes" in refused("score", file, "--truth", truth("a"), "--benchmark", "nuscenes")
    assert "do the times not match" in refused("score", file, "--truth", truth("a", (8, 9)))
    for header, cause in [
        ("track_id,t,x,y,z", "--rename id=track_id"),
        ("id,when,x,y,z", "no time column"),
        ("id,t,x,y,observed", "--rename observed=valid_mask"),
    ]:
        assert cause in refused("score", file, "--truth", write("truth.csv", header, [("a", 0, 0, 0, 0)]))
    for output in (file, truth("a"), predictions({"a": [[1]]}, "other.csv")):
        assert "overwritten" in refused("score", file, "--truth", "truth.csv", "--per-sample", output)
    without("pyarrow")
    assert 'pip install ".[tables]"' in refused("score", file, "--truth", "truth.csv")


def test_outputs_and_compare(command):
    a = predictions({"a": [[1]], "b": [[5], [3]], "c": [[9]]})
    b = predictions({"c": [[10]], "a": [[2], [7]], "b": [[4]]}, "b.csv")
    for _ in range(2):
        assert command("score", a, "--truth", truth("abc"), "--per-sample", "out.csv", "--plot", "out.png")[0] == 0
    rows = pyarrow.csv.read_csv("out.csv").to_pylist()
    assert {row["id"]: row["min_fde"] for row in rows} == {"a": 1, "b": 3, "c": 9}
    values = json.loads(command("compare", a, b, "--truth", "truth.csv", "--json")[1])
    assert (values["min_fde_low"], values["min_fde_high"]) == (1, 1)


def test_no_python_function_goes_to_arrows_threads(command, refused, monkeypatch):
    """They abort the process if they let go of one while Python exits."""
    read_csv = pyarrow.csv.read_csv

    def watched(path, read, parse, convert):
        assert not (read.use_threads and parse.invalid_row_handler)
        return read_csv(path, read, parse, convert)

    monkeypatch.setattr(pyarrow.csv, "read_csv", watched)
    blank, rows = [(" ",), ("", "")], [("a", 0, 1, 0), ("a", 1, 3, 0)]
    assert score_files(write("pred.csv", "Run 7\nid,t,x,y", blank + rows), truth("a"))["ade"] == 2
    for row, cause in [(("a", 2, "7 m", 0), "line 7: x is '7 m'"), (("a", 2), "line 7: 'a,2' has 2 cells")]:
        file = write("pred.csv", "Run 7\nid,t,x,y", [*blank, *rows, row])
        assert cause in refused("score", file, "--truth", "truth.csv")


def test_the_predictions_may_carry_the_mask(command, refused):
    rows = [("a", k, t, x + k, 0, int(t < 2)) for k in (1, 0) for t, x in enumerate([1, 2, 9])]
    values = score_files(write("pred.csv", "id,mode,t,x,y,valid", rows), truth("a"))
    assert (values["min_ade"], values["min_fde"]) == (1.5, 2)
    file = write("pred.csv", "id,mode,t,x,y,valid", [*rows[:-1], ("a", 0, 2, 9, 0, 1)])
    assert "(id a) has modes whose valid_mask differs" in refused("score", file, "--truth", "truth.csv")


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("valid", -1e4, "line 2: valid_mask is -10000"), ("padding", 1, "--rename padding="), ("visible", 0, "visible")],
)
def test_a_mask_that_would_be_misread_is_refused(refused, column, value, cause):
    file = write("truth.csv", f"id,t,x,y,{column}", [("a", 0, 0, 0, value)])
    assert cause in refused("score", predictions({"a": [[1]]}), "--truth", file)


def test_a_missing_sample_is_noticed_whichever_table_has_further_ids(command, refused):
    file = write("classes.csv", "id,class_id,t,x,y", [(i, 1, 0, 0, 0) for i in "ab"])
    assert "without a prediction: (class_id 1, id b)" in refused("score", predictions({"a": [[1]]}), "--truth", file)
    file = write("windows.csv", "id,window_id,t,x,y", [("a", 1, 0, 0, 0)])
    status, _, err = command("score", file, "--truth", truth("ab"))
    assert (status, "Left out 1 samples of the truth without a prediction: (id b)" in err) == (0, True)
    line = refused("score", predictions({"z": [[1]]}), "--truth", truth("a"), "--allow-missing")
    assert "no sample to score (0 skipped). Left out predicted samples that the truth lacks: (id z)" in line


def test_ids_neither_merge_nor_split_paths(command, refused):
    true = write("truth.csv", "TrackID,t,x,y", [("a", 0, 0, 0), ("b", 1, 0, 0)])
    assert score_files(write("pred.csv", "trackId,t,x,y", [("a", 0, 1, 0), ("b", 1, 5, 0)]), true)["fde"] == 3
    file = write("pred.csv", "id,frame_id,t,x,y", [("a", 0, 0, 1, 0), ("a", 1, 1, 5, 0)])
    assert "--rename frame_id= " in refused("score", file, "--truth", truth("a"))
    assert score_files(file, "truth.csv", rename={"frame_id": ""})["fde"] == 5
    Path("univ").mkdir()
    Path("univ/a.txt").write_text("0 1 0 0\n")
    Path("univ/b.txt").write_text("10 1 5 5\n")
    file = write("pred.csv", "track_id,frame,x,y", [(1, 0, 0, 0), (1, 10, 0, 0)])
    assert "a.txt and b.txt each number their own tracks" in refused("score", file, "--truth", "univ")


@pytest.mark.parametrize(("dtype", "x"), [(np.float32, 4477000.1), (np.float16, 1000.1)])
def test_a_truth_that_was_rounded_away_is_refused(refused, dtype, x):
    pq.write_table(pa.table({"id": ["a"], "t": [0], "x": np.array([x], dtype), "y": [0.0]}), "truth.parquet")
    assert dtype.__name__ in refused("score", predictions({"a": [[x]]}), "--truth", "truth.parquet")


@pytest.mark.parametrize("seed", range(3))
def test_windows_find_their_points_in_tracks_with_gaps(command, seed):
    rng = random.Random(seed)
    true = {(i, t): rng.random() for i in rng.sample(range(6), 6) for t in range(i, 9 * i + 1) if rng.random() < 0.8}
    windows = {(rng.choice(list(true))[0], rng.randrange(-4, 45), rng.choice([1, 2])) for _ in range(80)}
    rows = [(w, i, start + stride * t, 0, 0) for w, (i, start, stride) in enumerate(windows) for t in range(5)]
    seen = [[true[i, t] for own, i, t, *_ in rows if own == w and (i, t) in true] for w in range(len(windows))]
    file = write("truth.csv", "id,t,x,y", [(*key, x, 0) for key, x in true.items()])
    values = score_files(write("pred.csv", "window_id,id,t,x,y", rows), file)
    want = np.mean([(np.mean(errors), errors[-1]) for errors in seen if errors], 0)
    assert (values["ade"], values["fde"]) == pytest.approx(want)


@pytest.mark.parametrize("rename", ["k=mode,conf=prob", "k=mode_id,conf=probability", "k=Mode,conf=PROBS"])
def test_a_new_name_counts_as_it_would_in_the_header(command, rename):
    file = write("pred.csv", "id,k,conf,t,x,y", [("a", 0, 0.2, 0, 1, 0), ("a", 1, 0.8, 0, 3, 0)])
    values = score_files(file, truth("a"), rename=rename, k=(1, 2))
    assert (values["min_ade/k=1"], values["min_ade/k=2"]) == (3, 1)


def test_a_mode_name_means_the_same_in_every_file(command):
    def shards(*parts):
        return [write(f"{i}.csv", "scene_id,id,mode,t,x,y", rows) for i, rows in enumerate(parts)]

    a_left, a_right, b_left, b_right = (
        ("s", agent, mode, 0, x, 0) for agent, mode, x in zip("aabb", ["left", "right"] * 2, (0, 2, 2, 0))
    )
    for parts in (([a_left, a_right], [b_right, b_left]), ([a_left, b_left], [a_right, b_right])):
        values = score_files(shards(*parts), truth("ab"), "ethucy")
        assert (values["min_ade"], values["joint_min_ade"]) == (0, 1)


@pytest.mark.parametrize("separator", ", \t")
def test_a_table_from_numpy_savetxt(command, separator):
    rows = [(780, i, k, 0, x, 0) for i, modes in {0: (0, 2), 10**10: (2, 0)}.items() for k, x in enumerate(modes)]
    np.savetxt("pred.txt", rows, delimiter=separator, header=separator.join(["scene_id", "id", "mode", "t", "x", "y"]))
    pq.write_table(pa.table({"id": [0.0, 1e10], "t": [0, 0], "x": [0, 0], "y": [0, 0]}), "truth.parquet")
    for file in (truth([0, 10**10]), "truth.parquet"):
        values = score_files("pred.txt", file, "ethucy")
        assert (values["min_ade"], values["joint_min_ade"]) == (0, 1)


@pytest.mark.parametrize(("own", "true"), [(0.0333, 0.033333), (0.067, 0.066667), (8.900001, 8.9)])
def test_times_that_were_rounded_differently_are_refused(command, refused, own, true):
    file = write("pred.csv", "id,t,x,y", [("a", 0, 1, 0), ("a", own, 3, 0)])
    for times in ((0, true), (0, true, 10)):
        assert f"{own} is nearly the truth's {true}" in refused("score", file, "--truth", truth("a", times))
    assert score_files(file, truth("a", (0, own - 0.01, own + 0.01)))["ade"] == 1


def test_uneven_seconds_are_not_labelled_as_10_hz(command):
    times = (0.5, 1, 2, 3, 5)
    values = score_files(write("pred.csv", "id,t,x,y", [("a", t, t, 0) for t in times]), truth("a", times))
    assert values["fde"] == 5
    assert not any("by_t" in key for key in values)


def test_steps_are_not_matched_with_seconds(command, refused):
    file = write("pred.csv", "id,step,x,y", [("a", step, step, 0) for step in (1, 2)])
    assert "only one has fractions" in refused("score", file, "--truth", truth("a", (0.5, 1)))
    assert score_files(file, truth("a", (0.5, 1, 1.5, 2)), rename="step=t")["ade"] == 1.5
    assert score_files(file, truth("a"))["ade"] == 1.5


def test_a_question_id_is_an_id_like_any_other(command):
    file = write("pred.csv", "question_id,t,x,y", [("a", 0, 3, 4)])
    assert score_files(file, write("truth.csv", "question_id,t,x,y", [("a", 0, 0, 0)]))["ade"] == 5


def test_a_compressed_table_is_named_as_one(refused):
    Path("pred.csv.gz").write_bytes(gzip.compress(Path(predictions({"a": [[1]]})).read_bytes()))
    assert "a compressed table" in refused("score", "pred.csv.gz", "--truth", truth("a"))
