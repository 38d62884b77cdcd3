import argparse
import copy
import csv
import io
import json
import lzma
import pickle
import runpy
import shutil
import struct
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from tests.helpers import NAN, ROOT
from tests.makers_navsim import SAMPLES
from trajmetrics.cli import label, pack
from trajmetrics.leaderboards.navsim import MetricCaches, Scene, score_plans, simulate_plans
from trajmetrics.readers import navsim_pack
from trajmetrics.readers.navsim_cache import STAND_INS
from trajmetrics.readers.navsim_submission import read_submission
from trajmetrics.readers.pickles import Record, load_pickle
from trajmetrics.scoring.navsim.bulk import pack_caches, read_scenes, version_of
from trajmetrics.scoring.navsim.labels import label_vocabulary
from trajmetrics.scoring.navsim.result_table import COLUMNS, write_result_table
from trajmetrics.scoring.navsim.submission import TIME_STEP, in_parts, matched

V1, V2 = SAMPLES / "v1.1" / "metric_cache", SAMPLES / "v2" / "metric_cache"
SUBMISSION = SAMPLES / "v1.1" / "submission.pkl"


def official(root):
    with np.load(root.parent / "official_scores.npz") as file:
        return {
            name: file[name].tolist() if file[name].dtype.kind == "U" else torch.tensor(file[name]) for name in file
        }


def check(ours, theirs):
    assert_close(ours, theirs.double(), rtol=0, atol=1e-6)


@pytest.fixture
def dump(monkeypatch):
    """Pickles stand-ins under the names of nuPlan's classes, so that a sample can be changed and written back."""
    module = types.ModuleType("nuplan")
    monkeypatch.setitem(sys.modules, "nuplan", module)

    class Writer(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
                return np.asarray(value).__reduce__()
            if not isinstance(value, Record):
                return NotImplemented
            name = type(value).__name__
            cls = vars(module).setdefault(name, type(name, (), {"__module__": "nuplan"}))
            return cls, value.args, {key: item for key, item in vars(value).items() if key != "args"}

    def write(value, path):
        data = io.BytesIO()
        Writer(data).dump(value)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(lzma.compress(data.getvalue(), preset=0) if "cache" in path.name else data.getvalue())
        return path

    return write


def sample(root, kind):
    return load_pickle(next(root.glob(f"synthetic_{kind}/*/*/*.pkl")), STAND_INS)


def trajectory(poses, interval=0.5):
    plan, plan.trajectory_sampling = Record(), Record()
    plan.poses, plan.trajectory_sampling.interval_length = np.asarray(poses), interval
    return plan


@pytest.fixture(params=["caches", "pack"])
def opened(request, tmp_path, monkeypatch):
    def open_caches(root):
        if request.param == "caches":
            return MetricCaches(root)
        monkeypatch.setattr(navsim_pack, "SCENES_PER_SHARD", 2)
        pack_caches(root, tmp_path / "pack")
        return MetricCaches(str(tmp_path / "pack"))

    return open_caches


@pytest.fixture
def damaged(tmp_path):
    """v1.1's samples with the cache of 416ed715352df1ea cut short."""
    root = shutil.copytree(V1, tmp_path / "damaged")
    file = next(root.glob("synthetic_empty/*/*/*.pkl"))
    file.write_bytes(file.read_bytes()[:500])
    return root


def test_v1_caches_give_the_official_scores(opened):
    file, caches = official(V1), opened(V1)
    assert caches.tokens == sorted(file["token"])
    scene = caches.batch(file["token"])
    check(scene.initial_state, file["initial_state"])
    assert_close(scene.reference_poses[..., :2], file["reference_poses"][..., :2], rtol=0, atol=1e-4)
    values = score_plans(file["plan"], scene)
    for key, column in COLUMNS[1].items():
        check(values[key], file[column])


def test_v2_caches_give_the_official_scores(opened):
    file = official(V2)
    scene = opened(V2).batch(file["token"])
    plain, filtered = (score_plans(file["plan"], scene, human_filter=flag) for flag in (False, True))
    check(plain["epdms"], file["pdm_score"])
    for key, column in list(COLUMNS[2].items())[:8]:
        check(plain[key], file[column])
        check(filtered[key], file[f"filtered_{column}"])


def test_a_loader_with_workers_gives_the_same_batches(opened):
    caches = opened(V2)
    whole = caches.batch(caches.tokens)
    (batch,) = DataLoader(pickle.loads(pickle.dumps(caches)), batch_size=5, num_workers=1)
    assert_close(vars(batch), vars(whole), rtol=0, atol=0)
    assert_close(vars(caches[-1]), vars(caches[caches.tokens[4]]), rtol=0, atol=0)
    assert len(list(caches)) == 5
    with pytest.raises(KeyError, match="no scene with the token 'abc'"):
        caches["abc"]


def test_a_training_cache_with_its_progress_as_a_number(dump, opened, tmp_path):
    cache, file = sample(V1, "junction"), official(V1)
    points = [(point.x, point.y) for point in cache.centerline.args[0]]
    cache.centerline = struct.pack(">BII", 0, 2, len(points)) + np.array(points, ">f8").tobytes()
    cache.pdm_progress = np.array([1000.0])
    del cache.trajectory
    dump(cache, tmp_path / "train" / "log" / "unknown" / "abc" / "metric_cache.pkl")
    row = file["kind"].index("synthetic_junction")
    values = score_plans(file["plan"][[row]], opened(tmp_path / "train")["abc"])
    original = MetricCaches(V1)[file["token"][row]]
    original.reference_poses, original.reference_progress = None, torch.tensor([1000.0])
    assert_close(values, score_plans(file["plan"][[row]], original))
    assert 0.01 < values["ep"].max() < 0.1


def test_a_red_light_whose_connector_is_not_on_the_map(dump, tmp_path):
    cache, file = sample(V2, "junction"), official(V2)
    kept = [row for row in zip(*cache.drivable_area_map.args[:3]) if row[0] != "48871"]
    cache.drivable_area_map.args = tuple(map(list, zip(*kept)))
    dump(cache, tmp_path / "abc" / "metric_cache.pkl")
    row = file["kind"].index("synthetic_junction")
    tlc = score_plans(file["plan"][[row]], MetricCaches(tmp_path)[0], human_filter=False)["tlc"]
    assert 0 < tlc.mean() < 1
    check(tlc[0], file["traffic_light_compliance"][row])


def test_folders_and_caches_that_are_refused(dump, tmp_path):
    with pytest.raises(ValueError, match=r"no metric_cache\.pkl"):
        MetricCaches(tmp_path)
    cache = sample(V2, "empty")
    cache.scene_type.args = (1,)
    dump(cache, tmp_path / "a" / "metric_cache.pkl")
    dump(print, tmp_path / "b" / "metric_cache.pkl")
    dump([1], tmp_path / "c" / "metric_cache.pkl")
    for token, reason in {"a": "second stage", "b": "builtins.print", "c": "holds a list"}.items():
        with pytest.raises(ValueError, match=f"{token}.metric_cache.pkl.*{reason}"):
            MetricCaches(tmp_path)[token]
    dump([2], tmp_path / "copy" / "c" / "metric_cache.pkl")
    with pytest.raises(ValueError, match="c has two different caches"):
        MetricCaches(tmp_path)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_mask_is_not_read_as_positions(kind):
    with pytest.raises(TypeError, match="not a mask"):
        MetricCaches(V2).batch(kind([True, False, False, False, True]))


def test_a_pack_is_whole_or_absent(damaged, tmp_path):
    out = tmp_path / "packs" / "pack"
    with pytest.raises(ValueError, match=r"416ed715352df1ea.*cut short"):
        pack_caches(damaged, out)
    assert not list(out.parent.iterdir())
    count, failed = pack_caches(damaged, out, allow_missing=True, workers=2)
    assert (count, list(failed), len(MetricCaches(out))) == (4, ["416ed715352df1ea"], 4)
    with pytest.raises(ValueError, match="exists already"):
        pack_caches(V1, out)
    (out / "scenes-00000.safetensors").write_bytes(b"")
    with pytest.raises(ValueError, match="scenes-00000"):
        MetricCaches(out)[0]
    (out / "pack.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        MetricCaches(out)


def table(file):
    header, *rows = csv.reader(file)
    return header, {row[1]: [row[2], *(float(cell or "nan") for cell in row[3:])] for row in rows}


def scores_of(submission, root):
    """Each token's scores, from the batches that the command gets."""
    plans, caches, scores = read_submission(submission), MetricCaches(root), {}
    version = version_of(caches)
    for part in in_parts(caches, version, caches.tokens):
        for tokens, inputs in matched(read_scenes(caches, version, part)[0], plans):
            plan, previous = inputs.pop("plan"), inputs.pop("previous_states", None)
            values = score_plans(plan, Scene(**inputs), previous_states=previous, time_step=TIME_STEP)
            scores |= {token: {key: v[row].item() for key, v in values.items()} for row, token in enumerate(tokens)}
    return scores


def as_csv(scores, left_out=()):
    file = io.StringIO()
    means = {key: np.nanmean([row[key] for row in scores.values()]) for key in next(iter(scores.values()))}
    write_result_table(file, scores, means, left_out)
    return table(file.getvalue().splitlines())


def test_a_submission_gives_navsims_own_table():
    scores = scores_of(SUBMISSION, V1)
    header, rows = as_csv(scores)
    their_header, their_rows = table((V1.parent / "result.csv").read_text().splitlines())
    assert (header, list(rows)[-1]) == (their_header, "average")
    assert rows == {token: pytest.approx(row, abs=1e-6) for token, row in their_rows.items()}
    rows = as_csv(scores, ["=1+1"])[1]
    assert (rows["'=1+1"][0], rows["average"][0]) == ("False", "False")


def test_submissions_that_are_refused(dump, tmp_path):
    plans = {"a": trajectory(np.zeros((8, 3)))}
    for contents, reason in [
        ({"first_stage_predictions": [plans], "second_stage_predictions": [plans]}, "two-stage.*lane graph"),
        ({"predictions": [plans, plans]}, "2 seeds"),
        ({"predictions": [{"a": trajectory(np.zeros((6, 3)))}]}, r"plan of a .*\(6, 3\)"),
        ([plans], "not a NAVSIM submission"),
    ]:
        with pytest.raises(ValueError, match=reason):
            read_submission(dump(contents, tmp_path / "submission.pkl"))
    first = dump({"predictions": [plans]}, tmp_path / "first.pkl")
    assert list(read_submission(first, first)) == ["a"]
    with pytest.raises(ValueError, match=r"second\.pkl: the plan of a occurs twice"):
        read_submission(first, dump({"predictions": [{"a": trajectory(np.ones((8, 3)))}]}, tmp_path / "second.pkl"))


@pytest.mark.parametrize("layout", ["{log}/unknown/{token}", "{token}/unknown/{token}", "{token}"])
def test_extended_comfort_pairs_each_scene_with_the_one_half_a_second_before(dump, tmp_path, layout, monkeypatch):
    monkeypatch.setattr("trajmetrics.scoring.navsim.submission.SCENES_AT_ONCE", 2)
    cache = sample(V2, "straight")
    steady = torch.zeros(8, 3, dtype=torch.float64)
    steady[:, 0] = float(cache.ego_state._dynamic_car_state._rear_axle_velocity_2d._x) * 0.5 * torch.arange(1, 9)
    moments = {"d": ("x", 0), "a": ("x", 499_900), "c": ("x", 1_000_100), "b": ("x", 2_000_000), "e": ("y", 2_500_000)}
    cache.ego_state = copy.deepcopy(cache.ego_state)  # the history shares its clock
    for token, (cache.log_name, cache.ego_state._time_point.time_us) in moments.items():
        dump(cache, tmp_path / "caches" / layout.format(log=cache.log_name, token=token) / "metric_cache.pkl")
    plans = {token: trajectory(steady * (0.3 if token == "c" else 1)) for token in moments}
    plans["b"] = trajectory(torch.arange(1, 51)[:, None] * steady[0] / 5, 0.1)  # at 10 Hz, and 5 s long
    path = dump({"first_stage_predictions": [plans], "second_stage_predictions": [{}]}, tmp_path / "submission.pkl")
    scores, scene = scores_of(path, tmp_path / "caches"), MetricCaches(tmp_path / "caches")[0]

    alone = score_plans(steady[None], scene)["epdms"]
    paired = score_plans(
        torch.stack([steady, 0.3 * steady])[None], scene, previous_states=simulate_plans(steady[None], scene)
    )
    assert paired["ec"].tolist() == [[1, 0]]
    assert [scores[token]["ec"] for token in "abcde"] == pytest.approx([1, NAN, 0, NAN, NAN], nan_ok=True)
    want = torch.cat([paired["epdms"][:, 0], alone, paired["epdms"][:, 1], alone, alone])
    assert [scores[token]["epdms"] for token in "abcde"] == pytest.approx(want.tolist())
    header, rows = as_csv(scores)
    assert rows["average_all_frames"][header.index("two_frame_extended_comfort") - 2] == 0.5


@pytest.fixture
def vocabulary(tmp_path):
    np.save(tmp_path / "vocabulary.npy", official(V1)["plan"][0, :20].numpy())
    return tmp_path / "vocabulary.npy"


def check_labels(out, vocabulary, root):
    caches = MetricCaches(root)
    want = score_plans(np.load(vocabulary)[None], caches.batch(caches.tokens))
    assert sorted(path.name for path in out.iterdir()) == [f"{token}.npz" for token in caches.tokens] + ["labels.json"]
    for row, token in enumerate(caches.tokens):
        with np.load(out / f"{token}.npz") as labels:
            assert {key: labels[key].tolist() for key in labels} == {
                k: v[row].float().tolist() for k, v in want.items()
            }


def test_labelling_goes_on_where_it_stopped(vocabulary, damaged, tmp_path):
    out = tmp_path / "labels"
    new, kept, failed, _ = label_vocabulary(vocabulary, damaged, out, workers=2)
    assert (new, kept, list(failed)) == (4, 0, ["416ed715352df1ea"])
    (out / ".416ed715352df1ea.npz.part").write_bytes(b"left by a kill")
    written = {path: path.stat().st_ino for path in out.glob("*.npz")}
    assert label_vocabulary(vocabulary, V1, out) == (1, 4, {}, 5)
    assert all(path.stat().st_ino == inode for path, inode in written.items())
    check_labels(out, vocabulary, V1)
    with pytest.raises(ValueError, match="another navsim"):
        label_vocabulary(vocabulary, V2, out)
    np.save(vocabulary, np.load(vocabulary)[::-1])
    with pytest.raises(ValueError, match="another vocabulary"):
        label_vocabulary(vocabulary, V1, out)


def test_a_killed_run_leaves_no_worker_and_no_stump(tmp_path):
    for number in range(30):
        shutil.copytree(next(V1.glob("synthetic_empty/*/*")), tmp_path / "caches" / str(number))
    np.save(tmp_path / "large.npy", official(V1)["plan"][0].repeat(60, 1, 1).numpy())
    words = ["label", tmp_path / "large.npy", "--truth", tmp_path / "caches", "--out", tmp_path / "out", "--workers=2"]
    with subprocess.Popen([sys.executable, "-m", "trajmetrics", *words], cwd=ROOT, stdout=subprocess.PIPE) as run:
        while run.poll() is None and not any(tmp_path.glob("out/*.npz")):
            time.sleep(0.01)
        run.kill()
        assert not run.communicate(timeout=60)[0]  # the pipe closes only when the workers have ended too
    assert {np.load(path)["pdms"].shape for path in tmp_path.glob("out/*.npz")} == {(2880,)}


def test_ranks_share_the_scenes(vocabulary, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, count in ((1, 2), (0, 3)):
        monkeypatch.setenv("RANK", str(rank))
        assert label_vocabulary(vocabulary, V2, tmp_path / "labels") == (count, 0, {}, 5)
    check_labels(tmp_path / "labels", vocabulary, V2)


@pytest.mark.parametrize(
    ("names", "summary"),
    [(["RANK"], "5 of 5"), (["WORLD_SIZE"], "5 of 5"), (["RANK", "WORLD_SIZE"], "other 4 are left")],
)
def test_no_scene_is_left_to_another_rank_in_silence(names, summary, vocabulary, tmp_path, monkeypatch, capsys):
    for name in names:
        monkeypatch.setenv(name, {"RANK": "2", "WORLD_SIZE": "4"}[name])
    parser = argparse.ArgumentParser()
    label.add_arguments(parser)
    label.run(parser.parse_args([str(vocabulary), "--truth", str(V2), "--out", str(tmp_path / "out")]))
    assert summary in capsys.readouterr().out


@pytest.mark.parametrize(
    ("plans", "reason"),
    [
        (np.zeros((4, 8, 2)), "x, y and heading"),
        (np.zeros((4, 9, 3)), "9 poses"),
        (np.full((4, 8, 3), np.nan), "plan 0"),
    ],
)
def test_a_bad_vocabulary_is_refused_before_any_work(plans, reason, tmp_path):
    np.save(tmp_path / "bad.npy", plans)
    with pytest.raises(ValueError, match=f"bad.npy.*{reason}"):
        label_vocabulary(tmp_path / "bad.npy", V1, tmp_path / "labels")
    assert not (tmp_path / "labels").exists()


def test_the_commands(vocabulary, tmp_path, capsys):
    def run(command, *words):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        command.run(parser.parse_args(list(map(str, words))))
        return capsys.readouterr().out

    assert run(pack, V2, tmp_path / "pack").startswith("Packed 5 scenes")
    assert run(label, vocabulary, "--truth", tmp_path / "pack", "--out", tmp_path / "out").startswith("Labelled 5")
    check_labels(tmp_path / "out", vocabulary, V2)
    with pytest.raises(ValueError, match="--device abacus"):
        run(label, vocabulary, "--truth", V2, "--out", tmp_path / "out", "--device", "abacus")


def test_the_example_learns_from_its_rewards(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(V1)])
    runpy.run_path(str(ROOT / "docs" / "examples" / "navsim_group_rewards.py"), run_name="__main__")
    rewards = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert np.mean(rewards[-5:]) > np.mean(rewards[:5]) + 0.05
