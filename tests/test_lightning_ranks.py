"""Lightning on two ranks. One launch runs every case of lightning_runs.py, in both packages."""

import json

import numpy as np
import pytest

from tests.helpers import torchrun
from tests.lightning_parts import PACKAGES
from tests.lightning_runs import AGENTS, HABITS, LOADERS, REFUSED


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    torchrun(2, "-m", "tests.lightning_runs", folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture
def runs(launch):
    return [rank[package] for rank in launch for package in PACKAGES]


def mean_and_count(errors):
    errors = np.hstack(errors)
    return np.float32(errors.mean()), len(errors)


def ade_and_count(logged, stage="val", suffix=""):
    return logged[f"{stage}/ade{suffix}"], logged[f"{stage}/ade_n{suffix}"]


@pytest.mark.parametrize("case", LOADERS)
def test_each_loader_gives_the_value_of_one_process(runs, case):
    assert [ade_and_count(run[case]) for run in runs] == [mean_and_count(LOADERS[case][0])] * 4


@pytest.mark.parametrize("case", [habit.__name__ for habit in HABITS])
def test_each_habit_gives_the_value_of_one_process(runs, case):
    errors = AGENTS * 2 if case == "one_update_for_each_scene" else AGENTS
    assert [ade_and_count(run[case]) for run in runs] == [mean_and_count(errors)] * 4


def test_a_metric_that_is_made_within_a_repeat_does_not_keep_it(runs):
    assert [run["made within a repeat"] for run in runs] == [1, 1, 0, 0]


def test_a_twin_gets_every_batch(runs):
    assert all(run["twins"]["val/twin_ade"] == run["twins"]["val/ade"] for run in runs)


@pytest.mark.parametrize(("call", "stage"), [("fit", "val"), ("resumed", "val"), ("validate", "val"), ("test", "test")])
def test_each_dataloader_of_a_whole_run(runs, call, stage):
    for run in runs:
        assert ade_and_count(run["whole run"][call], stage, "/dataloader_idx_0") == mean_and_count(AGENTS)
        assert ade_and_count(run["whole run"][call], stage, "/dataloader_idx_1") == mean_and_count(AGENTS[:5])


def test_training_keeps_its_batches_and_its_repeats(runs):
    for run in runs:
        assert run["whole run"]["trained"] == [4, 2, 4, 2]
        assert run["whole run"]["fit"]["train/ade_n"] == 12
        assert run["whole run"]["left behind"] == [2, 6]  # the loader's batches, and the keys of a working metric


def test_scalar_metrics_are_logged_by_hand_without_a_callback(runs):
    for run in runs:
        assert [run["by hand"][name] for name in ("val_ADE_epoch", "val_mean", "val_last")] == [np.mean(AGENTS)] * 3


def test_only_a_module_with_our_metrics_gets_other_batches(runs):
    assert [run["sizes"] for run in runs] == [{"ours": [4, 1, 1], "others": [4, 2]}] * 4


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        *((case, cause) for case, (cause, _, _) in REFUSED.items()),
        ("dataloader_iter", "takes dataloader_iter"),
        ("combined", "combines several loaders"),
        ("before training", "repeats samples inside"),
        ("late", "after the last batch"),
        ("late, called", "after the last batch"),
        ("made in a batch", "Make it in __init__"),
        ("only in a closure", "Make it an attribute"),
    ],
)
def test_a_refusal_names_the_cause_and_the_ways_out(runs, case, cause):
    for run in runs:
        error = run["refusals"]["errors"][case]
        assert all(words in error for words in (cause, "EvalSampler", "KeepRepeats()", "keep_repeats=True")), error


def test_a_loader_is_refused_before_any_step(runs):
    assert [run["refusals"]["steps"] for run in runs] == [0] * 4


def test_the_bias_can_be_accepted(runs):
    for run in runs:
        assert [ade_and_count(logged) for logged in run["kept"][:2]] == [mean_and_count([*AGENTS, AGENTS[0]])] * 2
        assert run["kept"][2]["val/ade_n"] == 12


def test_ranks_that_all_hold_the_whole_dataset_give_its_mean_but_no_doubled_count(runs):
    for run in runs:
        mean, count = ade_and_count(run["unsharded"], suffix="/dataloader_idx_0")
        assert mean == np.mean(AGENTS)
        assert np.isnan(count)


def test_no_warning_on_our_account(runs):
    ours = ("/ade", "ADE", ".log", "trajmetrics", "LogMetrics")
    assert not [text for run in runs for text in run["warnings"] if any(word in text for word in ours)]
