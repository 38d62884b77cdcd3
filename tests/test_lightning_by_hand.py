"""Logging with `self.log`, and the entry points."""

import importlib
import json
import pickle

import pytest
from torchmetrics import MetricCollection, SumMetric

from tests.helpers import floats, python
from tests.lightning_parts import PACKAGES, loader, module, trainer
from trajmetrics import ADE, FDE
from trajmetrics.lightning import LogMetrics

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|logging interval|LeafSpec|GPU available)")
with_and_without = pytest.mark.parametrize("callbacks", [list, lambda: [LogMetrics()]], ids=["alone", "LogMetrics"])


@pytest.fixture(scope="module", params=PACKAGES)
def pl(request):
    return importlib.import_module(request.param)


@with_and_without
def test_a_metric_is_logged_on_each_step_and_epoch(pl, callbacks):
    def step(model, batch):
        name = "train" if model.training else "val"
        model.held[f"{name}_ade"](**batch)
        model.log(name, model.held[f"{name}_ade"], on_step=model.training, on_epoch=True)

    steps = []
    model = module(pl, step, train_ade=ADE(scalar=True), val_ade=ADE(scalar=True))
    model.on_train_batch_end = lambda *_: steps.append(model.trainer.callback_metrics["train_step"].item())
    runner = trainer(pl, callbacks(), max_epochs=2, val_check_interval=1)
    runner.fit(model, loader([1.0] * 4 + [6.0]), loader([0.0] * 8 + [9.0]))
    assert steps == [1, 6, 1, 6]
    assert floats(runner.callback_metrics) == {"train": 2, "train_epoch": 2, "train_step": 6, "val": 1}


@with_and_without
def test_a_collection_is_logged_under_the_users_names(pl, callbacks):
    def step(model, batch):
        model.held["all"].update(**batch)
        model.log_dict(model.held["all"])

    members = {"mean": ADE(scalar=True), "twin": ADE(scalar=True), "last": FDE(scalar=True)}
    model = module(pl, step, all=MetricCollection(members, prefix="val_"))
    runner = trainer(pl, callbacks())
    for errors, mean in [([0.0] * 8 + [9.0], 1), ([3.0] * 5, 3)]:
        assert runner.validate(model, loader(errors), verbose=False) == [{f"val_{name}": mean for name in members}]


@with_and_without
def test_metrics_are_logged_at_the_epochs_end(pl, callbacks):
    def epoch_end(model):
        model.log("one", model.held["one"])
        model.log("two", model.held["two"])
        model.log_dict(model.held["three"].flush())

    model = module(pl, epoch_end=epoch_end, one=ADE(scalar=True), two=ADE(scalar=True), three=FDE())
    runner = trainer(pl, callbacks())
    for errors, mean in [([0.0] * 8 + [9.0], 1), ([3.0] * 5, 3)]:
        assert runner.validate(model, loader(errors), verbose=False) == [{"one": mean, "two": mean, "fde": mean}]
        assert runner.callback_metrics.keys() == {"one", "two", "fde"}


@with_and_without
def test_a_metric_logged_at_the_epochs_end_covers_all_dataloaders(pl, callbacks):
    model = module(pl, epoch_end=lambda model: model.log("all", model.held["ade"]), ade=ADE(scalar=True))
    runner = trainer(pl, callbacks())
    for _ in range(2):
        runner.validate(model, [loader([9.0]), loader([1.0] * 6), loader([1.0])], verbose=False)
        assert floats(runner.callback_metrics) == {"all": 2}


def test_a_flush_that_would_get_only_the_last_dataloader_is_refused(pl):
    model = module(pl, epoch_end=lambda model: model.log_dict(model.held["ade"].flush()), ade=ADE())
    with pytest.raises(ValueError, match="only the last one"):
        trainer(pl).validate(model, [loader([9.0]), loader([1.0])], verbose=False)


@with_and_without
def test_a_sum_of_metrics_is_logged(pl, callbacks):
    def step(model, batch):
        model.held["sum"].update(**batch)
        model.log("sum", model.held["sum"])

    first = ADE(scalar=True)
    model = module(pl, step, first=first, sum=first + FDE(scalar=True))
    assert trainer(pl, callbacks()).validate(model, loader([0.0] * 8 + [9.0]), verbose=False) == [{"sum": 2}]


def test_the_callback_logs_what_the_module_does_not(pl):
    def step(model, batch):
        for metric in model.held.values():
            metric.update(**batch)
        model.log("mine", model.held["mine"])

    model = module(pl, step, mine=ADE(scalar=True), other=FDE(scalar=True))
    assert trainer(pl).validate(model, loader([1.0, 3.0]), verbose=False) == [{"mine": 2, "val/fde": 2}]


def test_every_trainer_gets_the_entry_points_callback(pl):
    runner = trainer(pl, [])
    callback = runner.callbacks[0]  # fails until the package is installed
    assert isinstance(pickle.loads(pickle.dumps(callback)), pl.Callback)
    runner.validate(module(pl, lambda *_: None, other=SumMetric()), loader([1.0]), verbose=False)
    assert not callback.state_dict()


def test_an_entry_point_imports_only_its_own_lightning():
    code = "import sys, trajmetrics.lightning.entry_points as e; e.for_pytorch_lightning(); print(list(sys.modules))"
    assert "'lightning'" not in python("-c", code).stdout


@pytest.mark.parametrize("package", PACKAGES)
def test_a_port_of_qcnet_fits_under_ddp_spawn(package, tmp_path):
    printed = python("-m", "tests.qcnet_port", package, tmp_path).stdout
    logged = json.loads(printed.splitlines()[-1])
    assert logged["got"] == pytest.approx(logged["expected"], rel=1e-6)
    assert len(list(tmp_path.glob("*.ckpt"))) == 1
