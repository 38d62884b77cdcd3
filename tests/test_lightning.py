"""LogMetrics in one process."""

import csv
import importlib
import re
import types

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchmetrics import MetricCollection, MetricTracker, SumMetric
from torchmetrics.wrappers import Running

from tests.helpers import floats, python
from tests.lightning_parts import PACKAGES, ade, flush, inputs, loader, module, trainer, update_all
from trajmetrics import ADE, FDE
from trajmetrics.lightning import LogMetrics

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|logging interval|LeafSpec|GPU available)")


@pytest.fixture(scope="module", params=PACKAGES)
def pl(request):
    return importlib.import_module(request.param)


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

    model, runner = module(pl), trainer(pl, [Abort(), LogMetrics()])
    with pytest.raises(RuntimeError, match="aborted"):
        runner.validate(model, loader([100.0]))
    assert runner.validate(model, loader([1.0]), verbose=False)[0]["val/ade"] == 1


def test_the_printed_table_has_each_loaders_own_value(pl, capsys):
    trainer(pl).validate(module(pl, ade=ADE()), [loader([5.0]), loader([7.0]), loader([9.0])])
    assert re.findall(r"\d\.0", capsys.readouterr().out) == ["5.0", "7.0", "9.0"]


def test_the_modules_own_hook_still_sees_the_epoch(pl):
    def epoch_end(model):
        seen.extend([model.held["ade"].compute()["ade"], model.trainer.callback_metrics["val/ade"]])

    model, seen = module(pl, epoch_end=epoch_end), []
    assert trainer(pl).validate(model, loader([1.0, 3.0]), verbose=False)[0]["val/ade"] == 2
    assert seen == [2, 2]
    assert model.held["ade"].compute() == {}


def test_an_update_at_the_epochs_end_is_logged(pl):
    def late(model):
        update_all(model, inputs([7.0]))

    model = module(pl, lambda *_: None, late)
    model.on_train_epoch_end = lambda: update_all(model, inputs([3.0]))
    runner = trainer(pl)
    runner.fit(model, loader([0.0]), loader([0.0]))
    assert (runner.callback_metrics["val/ade"], runner.callback_metrics["train/ade"]) == (7, 3)
    assert runner.test(module(pl, epoch_end=late), loader([1.0]), verbose=False)[0]["test/ade"] == 4
    with pytest.raises(ValueError, match="cannot tell for which dataloader"):
        trainer(pl).validate(model, [loader([0.0]), loader([0.0])])


def test_metrics_in_plain_containers_are_logged(pl):
    def step(model, batch):
        model.plain["metrics"][0].update(**batch)
        model.helper.fde.update(**batch)

    model = module(pl, step, other=SumMetric())
    model.plain, model.helper = {"metrics": [ADE()]}, types.SimpleNamespace(fde=FDE(), owner=model)
    assert trainer(pl).validate(model, loader([1.0, 3.0]), verbose=False) == [{"val/ade": 2, "val/fde": 2}]


def test_a_module_without_metrics_is_told_so(pl):
    with pytest.warns(UserWarning, match="found no trajmetrics metric"):
        trainer(pl).validate(module(pl, lambda *_: None, other=SumMetric()), loader([1.0]), verbose=False)


def test_wrappers_keep_their_metrics(pl):
    model = module(pl, running=Running(ADE(), 2), tracker=MetricTracker(ADE(), maximize=False), fde=FDE())
    model.held["tracker"].increment()
    assert trainer(pl).validate(model, loader([1.0, 3.0]), verbose=False) == [{"val/fde": 2}]
    assert model.held["tracker"].compute() == model.held["running"].compute() == {"ade": 2}


def test_a_metric_that_the_hook_flushes_is_left_to_it(pl):
    def step(model, batch):
        model.held[str(model.loader_index)].update(**batch)
        model.held["fde"].update(**batch)

    def epoch_end(model):
        model.log_dict({name: model.held[name].flush()["ade"] for name in "01"})

    runner = trainer(pl)
    runner.validate(module(pl, step, epoch_end, fde=FDE(), **{"0": ADE(), "1": ADE()}), [loader([1.0]), loader([3.0])])
    assert runner.callback_metrics == {"0": 1, "1": 3, "val/fde/dataloader_idx_0": 1, "val/fde/dataloader_idx_1": 3}
    assert trainer(pl).validate(module(pl, epoch_end=flush), loader([1.0, 3.0]), verbose=False)[0]["val/ade"] == 2


def test_a_prefix_that_names_the_stage_is_not_doubled(pl):
    runner = trainer(pl, [LogMetrics(prog_bar="val_ade")])
    model = module(pl, one=MetricCollection([ADE()], prefix="val_"), two=MetricCollection([FDE()], prefix="valid_"))
    assert runner.validate(model, loader([2.0]), verbose=False) == [{"val/ade": 2, "val/valid_fde": 2}]
    assert runner.callback_metrics["val_ade"] == 2  # for a monitor
    assert runner.progress_bar_metrics == {"val_ade": 2}


def test_twins_in_a_collection_get_every_batch_of_every_stage(pl):
    twins = MetricCollection([MetricCollection([ade()], prefix=prefix) for prefix in ("a_", "b_")])
    runner = trainer(pl, max_epochs=2, val_check_interval=1)
    runner.fit(module(pl, twins=twins), loader([1.0] * 4 + [3.0] * 8), [loader([5.0] * 11), loader([7.0] * 9)])
    for twin in "ab":
        names = [f"train/{twin}_ade_n", *(f"val/{twin}_ade_n/dataloader_idx_{index}" for index in range(2))]
        assert [runner.callback_metrics[name] for name in names] == [12, 11, 9]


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
    runner = trainer(pl, [stopping, checkpoint, LogMetrics()], enable_checkpointing=True, max_epochs=9)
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


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("WandbLogger", ["val_ade", "val_ade_by_t_0_1"]),
        ("NeptuneLogger", ["val/ade", "val/ade_by_t_0.1"]),
    ],
)
@pytest.mark.parametrize("loaders", [1, 2])
def test_hosted_loggers_get_names_that_they_accept(pl, kind, names, loaders):
    stored = {}
    methods = {"name": "mock", "version": 0, "log_hyperparams": lambda *_: None}
    mock = type(kind, (pl.loggers.Logger,), methods | {"log_metrics": lambda _, metrics, step: stored.update(metrics)})
    assert hasattr(pl.loggers, kind) or kind == "NeptuneLogger"  # which Lightning is retiring
    runner = trainer(pl, logger=type("Subclass", (mock,), {})())
    runner.validate(module(pl, ade=ADE(timestep_horizons=1)), [loader([4.0])] * loaders, verbose=False)
    suffixes = [""] if loaders == 1 else ["_dataloader_idx_0", "_dataloader_idx_1"]
    assert stored == {"epoch": 0} | {name + suffix: 4 for name in names for suffix in suffixes}
    assert runner.callback_metrics["val/ade/by_t=0.1" + suffixes[0].replace("_", "/", 1)] == 4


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


def test_a_metric_is_not_computed_where_it_got_no_batch(pl):
    class Doubled(ADE):
        def compute(self):
            return {"doubled": 2 * super().compute()["ade"]}

    def step(model, batch):
        if not model.training and model.loader_index == 0:
            update_all(model, batch)

    runner = trainer(pl)
    runner.fit(module(pl, step, ade=Doubled()), loader([0.0]), [loader([1.0, 3.0]), loader([9.0])])
    assert floats(runner.callback_metrics) == {"val/doubled/dataloader_idx_0": 4}


@pytest.mark.parametrize(
    ("epoch_end", "name"), [(None, "val/Bare"), (lambda model: model.log("mine", model.held["ade"]), "mine")]
)
def test_a_subclass_may_compute_a_bare_number(pl, epoch_end, name):
    class Bare(ADE):
        def compute(self):
            return super().compute()["ade"]

    model = module(pl, epoch_end=epoch_end, ade=Bare())
    assert trainer(pl).validate(model, loader([1.0, 3.0]), verbose=False) == [{name: 2}]
