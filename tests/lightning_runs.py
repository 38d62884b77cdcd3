"""A module whose errors are its data, for real Trainers. As a script, one rank of the two-process tests."""

import importlib
import json
import sys
import warnings
from pathlib import Path

import torch
from torch.utils.data import BatchSampler, DataLoader, SubsetRandomSampler

from tests.helpers import on_x_axis
from trajmetrics import ADE
from trajmetrics.distributed import EvalSampler
from trajmetrics.lightning import LogMetrics

PACKAGES = ["lightning.pytorch", "pytorch_lightning"]


def module(pl, **metrics):
    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))
            self.held = torch.nn.ModuleDict(metrics or {"ade": ADE(timestep_horizons=1, error_bars=True)})

        def training_step(self, batch, batch_idx, dataloader_idx=0):
            self.update_all({**batch, "pred_xyz": batch["pred_xyz"] * self.weight})
            return 0 * self.weight

        def update_all(self, inputs):
            for metric in self.held.values():
                metric.update(**inputs)

        validation_step = test_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    return Module()


def trainer(pl, callbacks=(), keep_repeats=False, **options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    options = {**quiet, "accelerator": "cpu", "max_epochs": 1, **options}
    return pl.Trainer(callbacks=[*callbacks, LogMetrics(keep_repeats)], **options)


def inputs(errors):
    pred = on_x_axis(errors).unsqueeze(-2)
    return {"pred_xyz": pred, "gt_xyz": torch.zeros_like(pred)}


def padded(scenes):
    errors = torch.nn.utils.rnn.pad_sequence([torch.tensor(scene) for scene in scenes], True, torch.nan)
    return inputs(errors) | {"valid_mask": errors.isfinite().unsqueeze(-1)}


def flat(scenes):
    return inputs([error for scene in scenes for error in scene])


def ragged(scenes):
    return flat(scenes) | {"scene_index": torch.tensor([i for i, scene in enumerate(scenes) for _ in scene])}


def loader(items, collate=inputs, batch_size=4, **options):
    return DataLoader(items, batch_size, collate_fn=collate, **options)


class Backwards(BatchSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


AGENTS = [float(i * i) for i in range(11)]
SCENES = [[float(3 * i + j) for j in range(1 + (i + 1) % 3)] for i in range(11)]
EXACT = {
    "agents": lambda: loader(AGENTS),
    "shuffled": lambda: loader(AGENTS, shuffle=True),
    "repeat alone in its batch": lambda: loader(AGENTS, batch_size=5),
    "own sampler": lambda: loader(AGENTS, sampler=SubsetRandomSampler(range(11), torch.Generator().manual_seed(1))),
    "EvalSampler": lambda: loader(AGENTS, batch_size=3, sampler=EvalSampler(AGENTS)),
    "fewer items than ranks": lambda: loader(AGENTS[3:4]),
    "padded": lambda: loader(SCENES, padded),
    "ragged": lambda: loader(SCENES, ragged),
    "one scene a batch": lambda: loader(SCENES, flat, 1),
    "scenes of several items": lambda: loader(AGENTS, lambda b: inputs(b) | {"scene_index": torch.arange(len(b)) // 2}),
    "no repeats": lambda: loader(SCENES[:10], flat),
}
UNKNOWABLE = {
    "no scene_index": lambda: loader(SCENES, flat),
    "own batch sampler": lambda: DataLoader(AGENTS, batch_sampler=Backwards(range(11), 4, False), collate_fn=inputs),
}


def run_rank(package, folder):
    pl, results = importlib.import_module(package), {}
    torch.distributed.init_process_group("gloo")
    two = {"devices": 2, "strategy": "ddp"}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name, make in EXACT.items():
            model, runner = module(pl), trainer(pl, max_epochs=2, **two)
            runner.fit(model, make(), make())
            results[name] = {"fit": {key: value.item() for key, value in runner.callback_metrics.items()}}
            results[name]["validate"] = runner.validate(model, make(), verbose=False)[0]
            results[name]["test"] = runner.test(model, make(), verbose=False)[0]
    results["warnings"] = [str(warning.message) for warning in caught]
    for name, make in UNKNOWABLE.items():
        try:
            trainer(pl, limit_val_batches=1, **two).validate(module(pl), make(), verbose=False)
        except ValueError as error:
            results[name] = str(error)
    late = module(pl)
    late.validation_step = lambda batch, batch_idx: None
    late.on_validation_batch_end = lambda outputs, batch, index: late.update_all(batch)
    results["late"] = trainer(pl, **two).validate(late, loader(AGENTS), verbose=False)[0]
    results["kept"] = trainer(pl, keep_repeats=True, **two).validate(module(pl), loader(AGENTS), verbose=False)[0]
    Path(folder, f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
