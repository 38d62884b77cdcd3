import csv
import json
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.catalogue import batch, rows
from tests.helpers import NAN, on_x_axis, python, scored
from trajmetrics import DisplacementMetrics
from trajmetrics.scoring import per_sample, score_files
from trajmetrics.scoring.formats import arrays as arrays_format
from trajmetrics.scoring.table import BENCHMARKS, FORMATS

NO_PT = torch.__version__ < "2.6"
needs_pt = pytest.mark.skipif(NO_PT, reason=".pt files are refused before torch 2.6")
KINDS = ["run.npz", pytest.param("run.pt", marks=needs_pt)]


def save(name="run.npz", **changes):
    """Errors of [1, 2], [3, 4] and, never observed, [9, 9]."""
    arrays = {"pred_xyz": on_x_axis([[1, 2], [3, 4], [9, 9]]), "gt_xyz": torch.zeros(3, 2, 2)}
    arrays |= {"valid_mask": torch.tensor([[1, 1], [1, 1], [0, 0]])} | changes
    arrays = {key: value for key, value in arrays.items() if value is not None}
    np.savez(name, **arrays) if name.endswith(".npz") else torch.save(arrays, name)
    return name


def table(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_table(command):
    status, out, err = command("score", "--horizons", "1", "2", save(), "--time-step", "0.5")
    assert (status, err) == (0, "")
    assert "Convention: " in out
    assert "2 samples scored, 1 skipped" in out
    assert "metric 0.5 s 1.0 s whole path ade 2.0000 +/- 1.0000 2.5000 +/- 1.0000" in " ".join(out.split())


@pytest.mark.parametrize("benchmark", FORMATS[0].benchmarks)
def test_shards_of_both_kinds_give_the_value_of_the_class(command, benchmark):
    cls, steps = BENCHMARKS[benchmark].metric, BENCHMARKS[benchmark].steps
    inputs, other = batch(cls), "b.npz" if NO_PT else "b.pt"
    if steps:
        chosen = torch.arange(steps[-1]) % inputs["valid_mask"].shape[-1]
        inputs |= {name: inputs[name][..., chosen, :] for name in ("pred_xyz", "gt_xyz")}
        inputs["valid_mask"] = inputs["valid_mask"][..., chosen]
    first, second = (rows(inputs, part) for part in (slice(3), slice(3, None)))
    for shard in (first, second):
        shard.update(vars(shard.pop("scene")) if "scene" in shard else {})
    np.savez_compressed("a.npz", **{name: value for name, value in first.items() if value is not None})
    save(other, **{"pred_xyz": None, "gt_xyz": None, "valid_mask": None} | second)
    options = ["--benchmark", benchmark] * bool(benchmark)
    status, out, _ = command("score", ".", "--json", "--per-sample", "out.csv", "--plot", "out.png", *options)
    want = {key: value if value == value else None for key, value in scored(cls(error_bars=True), **inputs).items()}
    assert (status, json.loads(out)) == (0, want)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert {row["file"] for row in table("out.csv")} == {"a.npz", other}


def test_options_reach_the_class(command):
    inputs = batch(DisplacementMetrics) | {"subset": torch.randint(2, (7, 3))}
    np.savez("run.npz", **inputs)
    out = command("score", "-k", "1,3", "run.npz", "--horizons=7", "--select=fde", "--subsets=a,b", "--json")[1]
    metric = DisplacementMetrics(k=(1, 3), timestep_horizons=7, select="fde", subsets=("a", "b"), error_bars=True)
    assert json.loads(out) == scored(metric, **inputs)


def test_nan_is_null_and_the_warning_stays_off_stdout(tmp_path):
    file = save(str(tmp_path / "run.npz"), pred_xyz=torch.full((3, 2, 2), NAN))
    done = python("-m", "trajmetrics", "score", file, "--json")
    assert json.loads(done.stdout, parse_constant=pytest.fail)["min_fde"] is None
    assert done.stderr.count("\n") == 1
    assert "valid_mask" in done.stderr


def test_one_shard_is_in_memory_at_a_time(command, monkeypatch):
    alive, read = [], arrays_format.read_named

    def watched(*args, **kwargs):
        assert not any(tensor() is not None for tensor in alive)
        shard = read(*args, **kwargs)
        alive.extend(map(weakref.ref, shard.inputs.values()))
        return shard

    monkeypatch.setattr(arrays_format, "read_named", watched)
    assert command("score", save("a.npz"), save("b.npz"), save("c.npz"), "--per-sample", "out.csv")[0] == 0
    assert len(alive) == 9


def test_per_sample_values_and_ids_that_stay_text(command):
    ids = {"sample_id": ['=HYPERLINK("x")', "007", 'a,"b"\n'], "track_id": torch.tensor([138951, -1, 10**17])}
    command("score", save("@run.npz", **ids), "--per-sample", "out.csv")
    assert [[row[name] for name in ("file", "row", *ids, "min_ade")] for row in table("out.csv")] == [
        ["'@run.npz", "0", '\'=HYPERLINK("x")', "138951", "1.5"],
        ["'@run.npz", "1", "'007", "'-1", "3.5"],
        ["'@run.npz", "2", 'a,"b"\n', f"'{10**17}", ""],
    ]


def test_each_agent_gets_the_values_of_its_scene(command):
    command("score", save(scene_index=torch.tensor([4, 4, 2])), "--benchmark", "ethucy", "--per-sample", "out.csv")
    assert [(row["min_fde"], row["joint_min_fde"]) for row in table("out.csv")] == [("2", "3"), ("4", "3"), ("", "")]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_runs_no_code(refused):
    assert ("needs torch 2.6" if NO_PT else "could run code") in refused("score", save("run.pt", gt_xyz=Payload()))
    assert "could run code" in refused("score", save(gt_xyz=np.array([Payload()])))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", KINDS)
def test_bad_files_give_one_line(refused, name):
    assert f"{name}: No such file" in refused("score", name)
    whole = Path(save(name)).read_bytes()
    assert "twice" in refused("score", name, f"./{name}")
    for content, cause in [(b"", "empty"), (whole[:-99], "truncated"), (whole[:9], "truncated"), (b"1,2\n", "not a")]:
        Path(name).write_bytes(content)
        line = refused("score", name)
        assert name in line
        assert cause in line
    for changes, cause in [
        ({"gt_xyz": None, "truth": torch.zeros(1)}, "no array named gt_xyz; found: pred_xyz, valid_mask, truth"),
        ({"gt_xyz": torch.zeros(3, 5, 2)}, "pred_xyz (3, 2, 2) does not fit gt_xyz (3, 5, 2)"),
        ({"gt_xyz": "text"}, "gt_xyz must be a tensor"),
        ({"valid_mask": None, "gt_mask": torch.ones(3, 2)}, "the array gt_mask would not be read: name it valid_mask"),
        ({"pred_xyz": torch.ones(0, 2, 2), "gt_xyz": torch.ones(0, 2, 2), "valid_mask": None}, "there is no sample"),
    ]:
        assert f"{name}: {cause}" in refused("score", save(name, **changes))


def test_other_bad_input_gives_one_line(refused, command, monkeypatch):
    torch.save(torch.zeros(3), "bare.pt")
    np.save("bare.npy", np.zeros(3))
    assert NO_PT or "bare.pt: it holds a Tensor" in refused("score", "bare.pt")
    assert "bare.npy: not a kind of file" in refused("score", "bare.npy")
    assert "only one has scores" in refused("score", save(), save("b.npz", probs=torch.ones(3)))
    assert "takes no --horizons" in refused("score", save(), "--benchmark", "nuscenes", "--horizons", "2")
    assert "--device cuda:99" in refused("score", save(), "--device", "cuda:99")
    assert "not seconds" in command("score", save(), "--horizons", "3.0")[2]
    assert "Arrays not used: history" in command("score", save(history=torch.zeros(1)))[2]
    monkeypatch.delitem(sys.modules, "trajmetrics.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in refused("score", save(), "--plot", "out.png")


def test_a_damaged_file_is_refused(refused):
    for name in ("run.npz", "run.pt"):
        whole = Path(save(name, gt_xyz=torch.ones(3, 2, 2))).read_bytes()
        Path(name).write_bytes(whole.replace(torch.ones(12).numpy().tobytes(), bytes(48)))
        assert name in refused("score", name)


def test_scene_ids_give_the_scenes(command, refused):
    arguments = ("--benchmark", "ethucy", "--json")
    first = save(scenario_id=np.array([b"x", b"x", "\u00e9".encode()]))
    assert json.loads(command("score", first, *arguments)[1])["joint_min_fde"] == 3
    second = save("b.npz", scenario_id=["x", "y", "y"])
    assert "b.npz: scene x is in an earlier shard" in refused("score", first, *arguments, second)
    assert command("score", first, second)[0] == 0


def test_doubtful_runs_get_a_warning(command):
    assert "first modes" in command("score", save(pred_xyz=torch.ones(3, 6, 2, 2)), "-k", "1")[2]
    twelve = {"pred_xyz": torch.ones(3, 12, 2), "gt_xyz": torch.zeros(3, 12, 2), "valid_mask": None}
    _, out, err = command("score", save(**twelve), "--json")
    assert ("by_t" in out, "--time-step" in err) == (False, True)
    assert "beyond T" in command("score", save(), "--horizons", "3")[2]
    assert "Ids left out" in command("score", save(ids=np.array([None] * 3)))[2]


@pytest.mark.parametrize("option", ["--plot", "--per-sample"])
def test_output_never_overwrites_an_input(refused, option):
    before = Path(save()).read_bytes()
    os.link("run.npz", "link.png")
    for arguments in (["run.npz", "run.npz"], ["link.png", "run.npz"], ["run.npz", save("other.npz")]):
        assert "overwritten" in refused("score", option, *arguments)
    assert Path("run.npz").read_bytes() == before
    assert "folder that exists" in refused("score", "run.npz", option, "nowhere/out.png")


def agents(name, errors, **arrays):
    """One step and one mode for each error."""
    pred = on_x_axis(errors).view(-1, 1, 2)
    return save(name, **{"pred_xyz": pred, "gt_xyz": torch.zeros_like(pred), "valid_mask": None} | arrays)


@pytest.mark.filterwarnings("ignore:.*repeat earlier")
@pytest.mark.parametrize("name", ["id", "sample_ids", "track_id", "scenario_id"])
def test_a_repeated_sample_counts_once(command, refused, name):
    assert score_files(agents("one.npz", [4, 1, 1, 4], **{name: list("abca")}))["ade"] == 2
    first = agents("a.npz", [4, 1], **{name: ["a", "b"]})
    second = agents("b.npz", [1, 4], **{name: ["c", "a"]}, gt_xyz=np.zeros((2, 1, 2)))
    values = score_files([first, second], per_sample="out.csv")
    assert (values["ade"], values["ade_n"]) == (2, 3)
    assert [(row["row"], row[name]) for row in table("out.csv")] == [("0", "a"), ("1", "b"), ("0", "c")]
    if name != "scenario_id":
        line = refused("score", first, agents("b.npz", [1, 5], **{name: ["c", "a"]}))
        assert f"b.npz: {name} a occurs twice with different values" in line


def test_rows_that_only_look_repeated_all_count(command):
    assert score_files(agents("scene.npz", [9, 9, 0], scene_id=[1, 1, 2]))["ade_n"] == 3
    windows = agents("windows.npz", [4, 4], track_id=[7, 7], gt_xyz=on_x_axis([[0], [2]]))
    assert score_files(windows)["ade"] == 3
    assert score_files(agents("kinds.npz", [1, 2, 1], class_id=[0, 0, 0]))["ade_n"] == 3


@pytest.mark.filterwarnings("ignore:.*repeat earlier")
def test_a_repeated_scene_counts_once_in_joint_keys(command):
    first = agents("a.npz", [2, 4, 0], scene_id=list("xxy"), track_id=[1, 2, 1])
    second = agents("b.npz", [2, 4, 9, 9], scene_id=list("xxzz"), track_id=[1, 2, 1, 1])
    values = score_files([first, second], benchmark="ethucy")
    assert (values["joint_min_ade"], values["joint_min_ade_n"], values["min_ade_n"]) == (4, 3, 4)


def test_no_shard_is_passed_over(command, refused):
    Path("run/late").mkdir(parents=True)
    for name in ("run/a.npz", "run/late/b.npz", "run/c.npz"):
        save(name)
    Path("run/c.npz").rename("run/c.NPZ")
    Path("run/config.json").write_text("{}")
    assert score_files("run")["ade_n"] == 6
    for name, write in [("two.npz", lambda f: np.savez(f, x=[1])), ("two.pt", lambda f: torch.save({}, f))][
        : 2 - NO_PT
    ]:
        with open(name, "wb") as file:
            write(file), write(file)
        assert "saved to more than once" in refused("score", name)


def test_joined_batches_are_scenes_by_their_ids(command):
    joined = agents("a.npz", [2, 4, 9], scene_index=[0, 0, 0], scene_id=list("xxy"))
    assert score_files(joined, benchmark="ethucy")["joint_min_ade"] == 6
    windows = agents("a.npz", [2, 4, 9], scene_index=[0, 0, 1], scene_id=["eth"] * 3)
    assert score_files(windows, benchmark="ethucy")["joint_min_ade"] == 6


def test_a_mask_under_another_name_is_used_or_refused(command, refused):
    mask = np.array([[1, 1], [1, 1], [0, 0]])
    assert score_files(save(valid_mask=None, VALID_MASK=mask))["ade"] == 2.5
    for name, values in {"observed": mask, "ok": mask > 0, "keep": mask * 1.0, "agent_mask": mask[:, 0] > 0}.items():
        assert f"--rename {name}=valid_mask" in refused("score", save(valid_mask=None, **{name: values}))
    assert score_files(save(valid_mask=None, ok=mask), rename={"ok": "valid_mask"})["ade"] == 2.5
    assert score_files(save(valid_mask=None, ok=mask), rename={"ok": ""})["ade_n"] == 3
    assert "only one has valid_mask" in refused("score", save(), save("b.npz", valid_mask=None))


def test_other_data_and_other_frames(command, refused):
    paths = {"pred_xyz": np.zeros((3, 80, 2)), "gt_xyz": np.full((3, 80, 2), [1200.0, 1600]), "valid_mask": None}
    assert "80 steps, but those of nuscenes have 12" in refused("score", save(**paths), "--benchmark", "nuscenes")
    status, out, err = command("score", save(**paths), "--json")
    assert (status, json.loads(out)["fde"], "agent's frame" in err) == (0, 2000, True)
    assert command("score", save(**paths | {"pred_xyz": paths["gt_xyz"] + 30}))[2] == ""


@needs_pt
def test_lists_in_a_pt_file_keep_float64(command):
    file = save("run.pt", pred_xyz=[[[4477000.03, 0.0]]], gt_xyz=[[[4477000.0, 0.0]]], valid_mask=[[True]])
    assert score_files(file)["fde"] == pytest.approx(0.03, abs=1e-8)


def test_subsets_by_name(command, refused):
    file = agents("a.npz", [1, 3, 8], subset=["car", "", "bike"])
    assert score_files(file, subsets=["bike", "car"])["ade/subset=bike"] == 8
    assert "'bike', which is not among" in refused("score", file, "--subsets", "car")


def test_truth_in_a_file_of_its_own(command, refused):
    np.savez("truth.npz", target=on_x_axis([[1], [2], [3]]), id=list("abc"))
    np.savez("a.npz", pred=on_x_axis([[3], [5]]), id=["c", "a"])
    np.savez("b.npz", pred=on_x_axis([[4], [3]]), id=["b", "c"])
    options = ("--truth", "truth.npz", "--rename", "pred=pred_xyz,target=gt_xyz", "--json")
    assert json.loads(command("score", "a.npz", "b.npz", *options)[1])["ade"] == 2
    assert "without a prediction: (id b)" in refused("score", "a.npz", *options)
    _, out, err = command("score", "a.npz", *options, "--allow-missing")
    assert (json.loads(out)["ade_n"], "Left out 1 " in err) == (2, True)
    np.savez("b.npz", pred=on_x_axis([[4], [3]]), id=["b", "d"])
    assert "the truth lacks: (id d)" in refused("score", "a.npz", "b.npz", *options)
    np.savez("a.npz", pred=on_x_axis([[1], [2]]))
    np.savez("b.npz", pred=on_x_axis([[9]]))
    assert json.loads(command("score", "a.npz", "b.npz", *options)[1])["ade"] == 2
    np.savez("scenes.npz", target=np.zeros((3, 1, 2)), scene_index=[0, 1, 1])
    assert "scene 1 is in an earlier" in refused(
        "score", "a.npz", "b.npz", *options, "--truth=scenes.npz", "--benchmark=ethucy"
    )
    assert "there are 2 rows, but truth.npz has 3" in refused("score", "a.npz", *options)


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 1)])
def test_an_interrupted_output_leaves_the_old_file(command, monkeypatch, failure, status):
    def fail(column):
        raise failure

    Path("out.csv").write_text("old")
    monkeypatch.setattr(per_sample, "_numbers", fail)
    found, out, err = command("score", save(), "--per-sample", "out.csv")
    assert (found, out, err.count("\n")) == (status, "", 1)
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == ("old", ["out.csv", "run.npz"])


def test_importing_needs_no_reader():
    code = "import sys, trajmetrics.scoring; print([name for name in sys.modules if 'trajmetrics.readers' in name])"
    assert python("-c", code).stdout == "[]\n"


def test_ids_under_two_names_are_not_paired_by_position(command, refused):
    points = np.arange(6.0).reshape(3, 1, 2)
    np.savez("run.npz", pred_xyz=points, id=[0, 1, 2])
    np.savez("truth.npz", gt_xyz=points[::-1], sample_id=[2, 1, 0])
    assert "--rename id=sample_id" in refused("score", "run.npz", "--truth", "truth.npz")
    assert (
        json.loads(command("score", "run.npz", "--truth", "truth.npz", "--rename=id=sample_id", "--json")[1])["ade"]
        == 0
    )


def test_ids_that_cannot_be_read_do_not_leave_the_truth_to_position(command, refused):
    np.savez("pred.npz", pred_xyz=on_x_axis([[11], [1]]), id=np.array(["b", "a"], object))
    np.savez("truth.npz", gt_xyz=on_x_axis([[0], [10]]), id=["a", "b"])
    assert "astype(str)" in refused("score", "pred.npz", "--truth", "truth.npz")
    assert score_files("pred.npz", "truth.npz", rename="id=")["ade"] == 10


def test_a_file_of_one_scene_may_name_it_once(command):
    """Scene b has the errors {[0], [2]} and {[2], [0]}, and scene a has {[3], [5]} twice."""
    pred = {"b": on_x_axis([[[10], [12]], [[12], [10]]]), "a": on_x_axis([[[3], [5]], [[3], [5]]])}
    gt = {"b": on_x_axis([[10], [10]]), "a": on_x_axis([[0], [0]])}
    for name in pred:
        np.savez(f"{name}.npz", pred_xyz=pred[name], scene_id=name, track_id=[0, 1])
        np.savez(f"whole_{name}.npz", pred_xyz=pred[name], gt_xyz=gt[name], scene_id=name, track_id=[0, 1])
    np.savez("truth.npz", gt_xyz=torch.cat([gt["b"], gt["a"]]), scene_id=list("bbaa"), track_id=[0, 1, 0, 1])
    for files, truth in ((["a.npz", "b.npz"], "truth.npz"), (["whole_a.npz", "whole_b.npz"], None)):
        values = score_files(files, truth, "ethucy")
        assert (values["min_ade"], values["joint_min_ade"]) == (1.5, 2)


def test_masks_on_both_sides_must_agree(command, refused):
    np.savez("pred.npz", pred_xyz=on_x_axis([[1, 9], [3, 3]]), valid_mask=[[1, 0], [1, 1]], id=[1, 0])
    np.savez("truth.npz", gt_xyz=np.zeros((2, 2, 2)), valid_mask=[[True, True], [True, False]], id=[0, 1])
    assert score_files("pred.npz", "truth.npz")["ade"] == 2
    np.savez("truth.npz", gt_xyz=np.zeros((2, 2, 2)), valid_mask=np.ones((2, 2)), id=[0, 1])
    assert "valid_mask differs" in refused("score", "pred.npz", "--truth", "truth.npz")


def test_a_misnamed_truth_is_told_its_arrays(refused):
    np.savez("labels.npz", target=np.zeros((3, 2, 2)))
    assert "no array named gt_xyz; found: target." in refused("score", save(gt_xyz=None), "--truth", "labels.npz")


def test_whole_floats_are_the_ids_of_their_integers(command):
    np.savez("pred.npz", pred_xyz=on_x_axis([[11], [1]]), track_id=[7.0, 2.0])
    np.savez("truth.npz", gt_xyz=on_x_axis([[0], [10]]), track_id=[2, 7])
    assert score_files("pred.npz", "truth.npz")["ade"] == 1


@pytest.mark.parametrize(("errors", "ade"), [([4, 4], 2.5), ([4, 8], 3.5)])
def test_every_window_of_a_standing_agent_counts(command, errors, ade):
    """Pedestrian 1 walks and 2 stands, for two windows each. A sampler repeats the first row."""
    gt = on_x_axis([[0, 1], [1, 2], [5, 5], [5, 5], [0, 1]])
    pred, ids = gt + on_x_axis([[error] for error in (1, 1, *errors, 1)]), [1, 1, 2, 2, 1]
    np.savez("run.npz", pred_xyz=pred, gt_xyz=gt, ped_id=ids)
    assert json.loads(command("score", "run.npz", "--json")[1])["ade"] == ade
    np.savez("pred.npz", pred_xyz=pred[:4], ped_id=ids[:4])
    np.savez("truth.npz", gt_xyz=gt[:4], ped_id=ids[:4])
    assert score_files("pred.npz", "truth.npz")["ade"] == ade


def test_a_column_of_ids_matches_a_vector(command):
    np.savez("pred.npz", pred_xyz=on_x_axis([[11], [1]]), track_id=[[7], [2]])
    np.savez("truth.npz", gt_xyz=on_x_axis([[0], [10]]), track_id=[2, 7])
    assert score_files("pred.npz", "truth.npz")["ade"] == 1
