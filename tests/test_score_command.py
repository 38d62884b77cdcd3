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
from trajmetrics.cli import runs
from trajmetrics.cli.options import BENCHMARKS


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


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_shards_of_both_kinds_give_the_value_of_the_class(command, benchmark):
    cls = BENCHMARKS[benchmark][0]
    inputs = batch(cls)
    first, second = (rows(inputs, part) for part in (slice(3), slice(3, None)))
    for shard in (first, second):
        shard.update(vars(shard.pop("scene")) if "scene" in shard else {})
    np.savez_compressed("a.npz", **first)
    torch.save(second, "b.pt")
    options = ["--benchmark", benchmark] * bool(benchmark)
    status, out, _ = command("score", ".", "--json", "--per-sample", "out.csv", "--plot", "out.png", *options)
    want = {key: value if value == value else None for key, value in scored(cls(error_bars=True), **inputs).items()}
    assert (status, json.loads(out)) == (0, want)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert {row["file"] for row in table("out.csv")} == {"a.npz", "b.pt"}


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
    alive, read = [], runs.read_shard

    def watched(*args, **kwargs):
        assert not any(tensor() is not None for tensor in alive)
        shard = read(*args, **kwargs)
        alive.extend(map(weakref.ref, shard.inputs.values()))
        return shard

    monkeypatch.setattr(runs, "read_shard", watched)
    assert command("score", save("a.npz"), save("b.pt"), save("c.npz"), "--per-sample", "out.csv")[0] == 0
    assert len(alive) == 9


def test_per_sample_values_and_ids_that_stay_text(command):
    ids = {"sample_id": ['=HYPERLINK("x")', "007", 'a,"b"\n'], "track_id": torch.tensor([138951, -1, 10**17])}
    command("score", save("@run.pt", **ids), "--per-sample", "out.csv")
    assert [[row[name] for name in ("file", "row", *ids, "min_ade")] for row in table("out.csv")] == [
        ["'@run.pt", "0", '\'=HYPERLINK("x")', "138951", "1.5"],
        ["'@run.pt", "1", "'007", "'-1", "3.5"],
        ["'@run.pt", "2", 'a,"b"\n', f"'{10**17}", ""],
    ]


def test_each_agent_gets_the_values_of_its_scene(command):
    command("score", save(scene_index=torch.tensor([4, 4, 2])), "--benchmark", "ethucy", "--per-sample", "out.csv")
    assert [(row["min_fde"], row["joint_min_fde"]) for row in table("out.csv")] == [("2", "3"), ("4", "3"), ("", "")]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_runs_no_code(refused):
    assert "could run code" in refused("score", save("run.pt", gt_xyz=Payload()))
    assert "could run code" in refused("score", save(gt_xyz=np.array([Payload()])))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["run.npz", "run.pt"])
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
    assert "bare.pt: it holds a Tensor" in refused("score", "bare.pt")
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
    assert "Only some shards have a valid_mask" in command("score", save(), save("b.npz", valid_mask=None))[2]
    assert "ids repeat" in command("score", save(ids=[0, 2, 4]), save("b.npz", ids=[1, 3, 0]))[2]
    assert "first modes" in command("score", save(pred_xyz=torch.ones(3, 6, 2, 2)), "-k", "1")[2]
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
