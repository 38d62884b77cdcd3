import csv
import importlib
import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchmetrics import MetricCollection, SumMetric

from tests.helpers import floats, python, torchrun
from tests.lightning_runs import AGENTS, EXACT, PACKAGES, UNKNOWABLE, loader, module, trainer
from trajmetrics import ADE, FDE

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|logging interval|LeafSpec|GPU available)")


@pytest.fixture(scope="module", params=PACKAGES)
def pl(request):
    return importlib.import_module(request.param)


@pytest.fixture(scope="module")
def two_ranks(pl, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    torchrun(2, "-m", "tests.lightning_runs", pl.__name__, folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("case", EXACT)
def test_two_ranks_log_the_value_of_the_dataset(two_ranks, case):
    errors = torch.cat([torch.tensor(item).flatten() for item in EXACT[case]().dataset])
    for results in two_ranks:
        for call, stage in [("fit", "train"), ("fit", "val"), ("validate", "val"), ("test", "test")]:
            assert results[case][call][f"{stage}/ade_n"] == len(errors)
            assert results[case][call][f"{stage}/ade"] == errors.double().mean().float().item()


def test_it_says_at_the_first_batch_when_it_cannot_find_the_repeats(two_ranks):
    for results in two_ranks:
        assert all("cannot tell which rows" in results[case] for case in UNKNOWABLE)
        assert results["kept"]["val/ade_n"] == len(AGENTS) + 1


def test_an_update_in_the_batch_end_hook_is_filtered_too(two_ranks):
    assert [results["late"]["val/ade_n"] for results in two_ranks] == [len(AGENTS)] * 2


def test_no_warning_on_our_account(two_ranks):
    assert not [text for text in two_ranks[0]["warnings"] if any(word in text for word in ("/ade", "ADE", ".log"))]


def test_stages_and_loaders_stay_apart_in_one_metric(pl):
    runner = trainer(pl, max_epochs=2, val_check_interval=1)  # validation interrupts each training epoch
    runner.fit(module(pl), loader([1.0] * 4 + [3.0] * 4), [loader([5.0] * 11), loader([7.0] * 3)])
    values = floats(runner.callback_metrics)
    assert (values["train/ade"], values["train/ade_n"]) == (2, 8)
    assert (values["val/ade/dataloader_idx_0"], values["val/ade_n/dataloader_idx_0"]) == (5, 11)
    assert (values["val/ade/dataloader_idx_1"], values["val/ade_n/dataloader_idx_1"]) == (7, 3)


def test_an_aborted_run_leaves_nothing_behind(pl):
    class Abort(pl.Callback):
        def on_validation_batch_end(self, *args):
            runner.callbacks.remove(self)
            raise RuntimeError("aborted")

    model, runner = module(pl), trainer(pl, [Abort()])
    with pytest.raises(RuntimeError, match="aborted"):
        runner.validate(model, loader([100.0]))
    assert runner.validate(model, loader([1.0]), verbose=False)[0]["val/ade"] == 1


def test_the_modules_own_hook_still_sees_the_epoch(pl):
    model, seen = module(pl), []
    model.on_validation_epoch_end = lambda: seen.append(model.held["ade"].compute()["ade"].item())
    trainer(pl).validate(model, loader([1.0, 3.0]), verbose=False)
    assert seen == [2]
    assert model.held["ade"].compute() == {}


def test_collections_are_searched_and_other_metrics_left_alone(pl):
    nested = MetricCollection([MetricCollection([ADE()], prefix="a_"), MetricCollection([ADE()], prefix="b_")])
    model = module(pl, plain=MetricCollection([ADE(), FDE()], prefix="val/"), nested=nested)
    model.other = SumMetric()
    model.other.update(5)
    logged = trainer(pl).validate(model, loader([1.0, 3.0], batch_size=1), verbose=False)[0]
    assert logged == {"val/ade": 2, "val/fde": 2, "val/a_ade": 2, "val/b_ade": 2}
    assert model.other.compute() == 5


def test_a_name_clash_is_an_error(pl):
    with pytest.raises(ValueError, match=r"held\.one and self\.held\.two .* 'val/ade'"):
        trainer(pl).validate(module(pl, one=ADE(), two=ADE(only_xy=False)), loader([1.0]))
    model = module(pl)
    model.on_validation_batch_end = lambda *_: model.log("val/ade", 0.0, batch_size=1)
    with pytest.raises(ValueError, match=r"self\.log and self\.held\.ade"):
        trainer(pl).validate(model, loader([1.0]))


def test_checkpoint_and_early_stopping_monitor_the_keys(pl, tmp_path):
    checkpoint = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/ade/by_t=0.1")
    stopping = pl.callbacks.EarlyStopping("train/ade", patience=1)
    runner = trainer(pl, [stopping, checkpoint], enable_checkpointing=True, max_epochs=9)
    runner.fit(module(pl), loader([1.0]), loader([4.0]))
    assert (checkpoint.best_model_score, stopping.stopped_epoch) == (4, 1)
    assert torch.load(checkpoint.best_model_path, weights_only=False)["state_dict"].keys() == {"weight"}


def test_csv_and_tensorboard_get_the_keys_unchanged(pl, tmp_path):
    table, board = pl.loggers.CSVLogger(tmp_path / "csv"), pl.loggers.TensorBoardLogger(tmp_path / "board")
    trainer(pl, logger=[table, board]).validate(module(pl), loader([4.0]), verbose=False)
    with open(f"{table.log_dir}/metrics.csv") as file:
        assert float(next(csv.DictReader(file))["val/ade/by_t=0.1"]) == 4
    assert EventAccumulator(board.log_dir).Reload().Scalars("val/ade/by_t=0.1")[0].value == 4


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_mlflow_gets_flat_keys_while_monitors_keep_theirs(pl, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    logger = pl.loggers.MLFlowLogger(tracking_uri=tmp_path.as_uri() + "/runs")
    runner = trainer(pl, logger=logger)
    runner.validate(module(pl), loader([4.0, 4.0]), verbose=False)
    stored = logger.experiment.get_run(logger.run_id).data.metrics
    assert stored["val/ade"] == stored["val/ade_by_t_0.1"] == runner.callback_metrics["val/ade/by_t=0.1"] == 4


def test_mixed_precision_and_compile_change_nothing(pl):
    torch._dynamo.reset()
    graphs, errors = [], [1000.123 + i for i in range(48)]
    compiled = torch.compile(module(pl), backend=lambda graph, _: graphs.append(graph) or graph.forward)
    plain = trainer(pl).validate(module(pl), loader(errors), verbose=False)
    assert trainer(pl, precision="bf16-mixed").validate(compiled, loader(errors), verbose=False) == plain
    assert 1 <= len(graphs) <= 2  # before and after the update, not once for each of the 12 batches
    with pytest.raises(ValueError, match="bf16-true"):
        trainer(pl, precision="bf16-true").validate(module(pl), loader(errors))


def test_importing_the_package_imports_no_lightning():
    assert (
        python("-c", "import sys, trajmetrics; print([m for m in sys.modules if m.endswith('lightning')])").stdout
        == "[]\n"
    )
