"""A module whose errors are its data, and loaders for it, for tests with real Trainers."""

import torch
from torch.utils.data import DataLoader

from tests.helpers import on_x_axis
from trajmetrics import ADE
from trajmetrics.lightning import LogMetrics

PACKAGES = ["lightning.pytorch", "pytorch_lightning"]
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def ade(**options):
    return ADE(timestep_horizons=1, error_bars=True, **options)


def module(pl, step=None, epoch_end=None, **metrics):
    """Each step calls `step(self, batch)`, which by default updates every metric in `self.held`."""

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))
            self.held = torch.nn.ModuleDict(metrics or {"ade": ade()})

        def training_step(self, batch, batch_idx, dataloader_idx=0):
            self.loader_index = dataloader_idx
            (step or update_all)(self, batch)
            return 0 * self.weight

        validation_step = test_step = training_step

        if epoch_end:
            on_validation_epoch_end = on_test_epoch_end = epoch_end

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    return Module()


def update_all(model, batch):
    for metric in model.held.values():
        metric.update(**{**batch, "pred_xyz": batch["pred_xyz"] * model.weight})


def flush(model):
    model.log_dict({f"val/{key}": value.float() for key, value in model.held["ade"].flush().items()}, sync_dist=True)


def trainer(pl, callbacks=None, **options):
    """A quiet Trainer, by default with `LogMetrics`."""
    callbacks = [LogMetrics()] if callbacks is None else callbacks
    return pl.Trainer(callbacks=callbacks, **{**QUIET, "accelerator": "cpu", "max_epochs": 1, **options})


def inputs(errors):
    pred = on_x_axis(errors).unsqueeze(-2)
    return {"pred_xyz": pred, "gt_xyz": torch.zeros_like(pred)}


def loader(items, collate=inputs, batch_size=4, **options):
    return DataLoader(items, batch_size, collate_fn=collate, **options)
