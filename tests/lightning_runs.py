"""The cases that need several ranks. As a script, one rank, which runs them all and writes down what happened."""

import importlib
import json
import sys
import types
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, SubsetRandomSampler
from torchmetrics import MeanMetric, MetricCollection

from tests.helpers import floats
from tests.lightning_parts import PACKAGES, ade, flush, inputs, loader, module, trainer, update_all
from trajmetrics import ADE, FDE
from trajmetrics.distributed import EvalSampler
from trajmetrics.lightning import KeepRepeats, LogMetrics

AGENTS = [float((i + 3) ** 2) for i in range(11)]
SCENES = [[float(3 * i + j) for j in range(1 + (i + 1) % 3)] for i in range(11)]
TWICE = [0, 0, 1, 2, 2, 2, 5]
MADE_EARLY = EvalSampler(AGENTS)  # before there is a process group
OWN = {"use_distributed_sampler": False}


def padded(scenes):
    errors = torch.nn.utils.rnn.pad_sequence([torch.tensor(scene) for scene in scenes], True, torch.nan)
    return inputs(errors) | {"valid_mask": errors.isfinite().unsqueeze(-1)}


def flat(scenes):
    return inputs([error for scene in scenes for error in scene])


def ragged(scenes):
    index = torch.tensor([i for i, scene in enumerate(scenes) for _ in scene], dtype=torch.long)
    return flat(scenes) | {"scene_index": index}


def batched(batches, items=AGENTS):
    return DataLoader(items, batch_sampler=batches, collate_fn=inputs)


def whole_batches(batches):
    """A loader that hands its dataset a list of indices at once."""
    return loader(np.array(AGENTS), batch_size=None, sampler=batches)


def apart():
    return torch.Generator().manual_seed(dist.get_rank())


class Backwards(BatchSampler):
    def __iter__(self):
        return (batch[::-1] for batch in reversed(list(super().__iter__())))


class Buckets:
    """Batches of unequal sizes, from a sampler under another name."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        indices, cut = sorted(self.source), 1 + 3 * dist.get_rank()
        return iter([indices[:cut], indices[cut:]])

    def __len__(self):
        return 2


class Blocks(DistributedSampler):
    """A run of neighbours for each rank, as for a model that keeps state from frame to frame."""

    def __iter__(self):
        indices = (list(range(len(self.dataset))) * 2)[: self.total_size]
        return iter(indices[self.rank * self.num_samples :][: self.num_samples])


class Stream(IterableDataset):
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        return (AGENTS[index] for index in self.sampler)


class Preloaded(DataLoader):
    def __iter__(self):
        return iter([inputs([0.0])] * len(self))


def by_rank():
    return [index % 11 for index in range(dist.get_rank(), 12, 2)]


# The errors that one process would score, the loader, and options for the Trainer.
LOADERS = {
    "agents": (AGENTS, lambda: loader(AGENTS), {}),
    "shuffled": (AGENTS, lambda: loader(AGENTS, shuffle=True, generator=apart()), {}),
    "repeat alone in its batch": (AGENTS, lambda: loader(AGENTS, batch_size=5), {}),
    "fewer items than ranks": (AGENTS[:1], lambda: loader(AGENTS[:1]), {}),
    "no repeats": (SCENES[:10], lambda: loader(SCENES[:10], flat), {}),
    "padded": (SCENES, lambda: loader(SCENES, padded), {}),
    "ragged": (SCENES, lambda: loader(SCENES, ragged), {}),
    "no scene_index": (SCENES, lambda: loader(SCENES, flat), {}),
    "rows equal items by chance": ([9, 9, 0], lambda: loader([[9.0, 9.0], [], [0.0]], ragged, 2), {}),
    "sorting collate": (AGENTS[:7], lambda: loader(AGENTS[:7], lambda batch: inputs(sorted(batch))), {}),
    "EvalSampler": (AGENTS, lambda: loader(AGENTS, batch_size=5, sampler=EvalSampler(AGENTS)), {}),
    "EvalSampler, made early": (AGENTS, lambda: loader(AGENTS, batch_size=5, sampler=MADE_EARLY), {}),
    "own DistributedSampler": (AGENTS, lambda: loader(AGENTS, sampler=DistributedSampler(AGENTS)), {}),
    "its subclass": (AGENTS, lambda: loader(AGENTS, sampler=Blocks(AGENTS)), {}),
    "own list of indices": (AGENTS, lambda: loader(AGENTS, sampler=by_rank()), OWN),
    "seeded apart": (AGENTS, lambda: loader(AGENTS, sampler=SubsetRandomSampler(range(11), apart())), {}),
    "seeded apart, even": (AGENTS[:8], lambda: loader(AGENTS, sampler=SubsetRandomSampler(range(8), apart())), {}),
    "tensor indices": (AGENTS, lambda: loader(AGENTS, sampler=SubsetRandomSampler(torch.arange(11))), {}),
    "drawn twice on purpose": ([AGENTS[i] for i in TWICE], lambda: loader(AGENTS, sampler=TWICE), {}),
    "own batch sampler": (AGENTS, lambda: batched(Backwards(range(11), 4, False)), {}),
    "around a DistributedSampler": (AGENTS, lambda: batched(Backwards(DistributedSampler(AGENTS), 4, False)), OWN),
    "uneven buckets": (AGENTS, lambda: batched(Buckets(DistributedSampler(AGENTS))), OWN),
    "batch_size=None": (AGENTS, lambda: whole_batches(BatchSampler(range(11), 4, False)), {}),
    "the same, sharded": (AGENTS, lambda: whole_batches(BatchSampler(DistributedSampler(AGENTS), 4, False)), OWN),
    "items are batches": (SCENES, lambda: loader(SCENES, batch_size=None), {}),
    "a dataset for each rank": (AGENTS[:10], lambda: loader(AGENTS[dist.get_rank() : 10 : 2], sampler=range(5)), OWN),
    "a stream": (AGENTS, lambda: loader(Stream(EvalSampler(AGENTS)), batch_size=6), {}),
    "limit short of the repeat": (AGENTS[:8], lambda: loader(AGENTS), {"limit_val_batches": 1}),
    "limit at the repeat": (AGENTS, lambda: loader(AGENTS), {"limit_val_batches": 2}),
    "drop_last": (AGENTS[:8], lambda: loader(AGENTS, drop_last=True), {}),
}
# What the error must say, the loader, and options for the Trainer.
REFUSED = {
    "sharded twice": (
        "use_distributed_sampler=False",
        lambda: whole_batches(BatchSampler(DistributedSampler(AGENTS), 4, False)),
        {},
    ),
    "a seed for each rank": (
        "the same seed",
        lambda: loader(AGENTS, sampler=DistributedSampler(AGENTS, seed=dist.get_rank())),
        {},
    ),
    "a stream that pads": ("repeats samples inside", lambda: loader(Stream(DistributedSampler(AGENTS))), {}),
    "a loader that ignores its sampler": ("Preloaded", lambda: Preloaded(AGENTS, 4), {}),
}


def two(pl, callbacks=None, **options):
    return trainer(pl, callbacks, devices=2, strategy="ddp", **options)


def validate(pl, model, loaders=None, callbacks=None, **options):
    """What is logged, or the refusal."""
    try:
        loaders = loader(AGENTS) if loaders is None else loaders
        return two(pl, callbacks, **options).validate(model, loaders, verbose=False)[0]
    except ValueError as error:
        return str(error)


def one_update_for_each_scene(pl):
    def step(model, scenes):
        for scene in scenes:
            update_all(model, inputs(scene))

    return validate(pl, module(pl, step), loader([[error, error] for error in AGENTS], list, 2))


def collectives_in_each_step(pl):
    def step(model, batch):
        update_all(model, batch)
        model.log("rows", float(len(model.all_gather(batch["pred_xyz"]))), on_step=True, sync_dist=True, batch_size=1)

    return validate(pl, module(pl, step))


def no_callback(pl):
    return validate(pl, module(pl, epoch_end=flush), callbacks=[])


def flush_beside_the_callback(pl):
    return validate(pl, module(pl, epoch_end=flush))


def called(pl):
    return validate(pl, module(pl, lambda model, batch: model.held["ade"](**batch)))


def batch_end_hook(pl):
    model = module(pl, lambda *_: None)
    model.on_validation_batch_end = lambda outputs, batch, index: update_all(model, batch)
    return validate(pl, model)


def plain_dict(pl):
    model = module(pl)
    del model.held
    model.held = {"ade": ade()}
    return validate(pl, model)


def held_by_a_callback(pl):
    class Scorer(pl.Callback):
        def __init__(self):
            self.helper = types.SimpleNamespace(metrics=[ade()])

        def on_validation_batch_start(self, trainer, model, batch, index):
            self.helper.metrics[0].update(**batch)

    scorer = Scorer()
    validate(pl, module(pl, lambda *_: None, other=MeanMetric()), callbacks=[scorer])
    return {f"val/{key}": value for key, value in floats(scorer.helper.metrics[0].compute()).items()}


def in_a_closure(pl, loaders=None, **held):
    outside = ade().clone()
    refusal = validate(pl, module(pl, lambda _, batch: outside.update(**batch), **held), loaders, [])
    return refusal or {f"val/{key}": value for key, value in floats(outside.compute()).items()}


def in_a_closure_beside_one_that_is_held(pl):
    return in_a_closure(pl)


def in_a_closure_without_repeats(pl):
    return in_a_closure(pl, loader(AGENTS, sampler=EvalSampler(AGENTS)), other=MeanMetric())


def made_at_the_epochs_start(pl):
    model = module(pl, other=torch.nn.Identity())
    model.on_validation_epoch_start = lambda: setattr(model, "held", torch.nn.ModuleDict({"ade": ade()}))
    return validate(pl, model)


def made_within_a_repeat(pl):
    """The samples that each rank gave to a metric which it made on seeing the first agent, who is also the repeat."""

    def step(model, batch):
        if batch["pred_xyz"].max() == AGENTS[0]:
            model.held["first"] = ade(sync_on_compute=False)
            model.held["first"].update(**batch)

    model = module(pl, step)
    validate(pl, model, loader(AGENTS, batch_size=1), [])
    return int(model.held["first"].compute().get("ade_n", 0))


def late_without_repeats(pl):
    return validate(pl, late_module(pl), loader(AGENTS, sampler=EvalSampler(AGENTS)))


def twins(pl):
    pair = MetricCollection([MetricCollection([ade()], prefix=prefix) for prefix in ("twin_", "val/")])
    return validate(pl, module(pl, pair=pair))


def late_module(pl, update=update_all):
    batches = []
    return module(pl, lambda _, batch: batches.append(batch), lambda model: [update(model, b) for b in batches])


# Each logs the ADE of AGENTS.
HABITS = [
    one_update_for_each_scene,
    collectives_in_each_step,
    no_callback,
    flush_beside_the_callback,
    called,
    batch_end_hook,
    plain_dict,
    held_by_a_callback,
    in_a_closure_beside_one_that_is_held,
    in_a_closure_without_repeats,
    made_at_the_epochs_start,
    late_without_repeats,
    twins,
]


def whole_run(pl, folder):
    """Fit, resume, validate and test, with one loader object for everything and a second that has workers."""
    same = loader(AGENTS, sampler=DistributedSampler(AGENTS))
    loaders = [same, loader(AGENTS[:5], num_workers=1, persistent_workers=True)]
    model, trained = module(pl), []
    model.on_train_batch_start = lambda batch, index: trained.append(len(batch["pred_xyz"]))
    runner = two(pl, max_epochs=2, val_check_interval=1)
    runner.fit(model, same, loaders)
    results = {"fit": floats(runner.callback_metrics), "trained": trained.copy()}
    runner.save_checkpoint(Path(folder, "last.ckpt"))
    runner = two(pl, max_epochs=3)
    runner.fit(model, same, loaders, ckpt_path=Path(folder, "last.ckpt"))
    results["resumed"] = floats(runner.callback_metrics)
    results["validate"] = runner.validate(model, loaders, verbose=False)[0]
    results["test"] = runner.test(model, loaders, verbose=False)[0]
    results["left behind"] = [len(same), len(model.held["ade"](**inputs([1.0])))]
    return results


def logged_by_hand(pl):
    def step(model, batch):
        if not model.training:
            model.held["ade"](**batch)
            model.log("val_ADE", model.held["ade"], on_step=True, on_epoch=True)
            model.held["both"].update(**batch)
            model.log_dict(model.held["both"])

    both = MetricCollection({"mean": ADE(scalar=True), "last": FDE(scalar=True)}, prefix="val_")
    runner = two(pl, [], max_epochs=2)
    runner.fit(module(pl, step, ade=ADE(scalar=True), both=both), loader(AGENTS), loader(AGENTS))
    return floats(runner.callback_metrics)


def batch_sizes(pl, callbacks, **metrics):
    sizes = []
    validate(pl, module(pl, lambda _, batch: sizes.append(len(batch["pred_xyz"])), **metrics), callbacks=callbacks)
    return sizes


def refusals(pl):
    results, steps = {}, []
    for name, (_, make, options) in REFUSED.items():
        results[name] = validate(pl, module(pl, lambda *_: steps.append(1)), make(), [], **options)
    model = module(pl)
    model.validation_step = lambda dataloader_iter: steps.append(1)
    results["dataloader_iter"] = validate(pl, model)
    combined = pl.utilities.CombinedLoader([loader(AGENTS), loader(AGENTS)], "max_size")
    results["combined"] = validate(pl, module(pl, lambda *_: steps.append(1)), combined)
    try:
        runner = two(pl, num_sanity_val_steps=0)
        runner.fit(module(pl, lambda *_: steps.append(1)), loader(AGENTS), REFUSED["a stream that pads"][1]())
    except ValueError as error:
        results["before training"] = str(error)
    results["late"] = validate(pl, late_module(pl))
    results["late, called"] = validate(pl, late_module(pl, lambda model, batch: model.held["ade"](**batch)))
    lazy = module(pl, lambda model, _: model.held.update({"ade": ade()}), other=MeanMetric())
    results["made in a batch"] = validate(pl, lazy, callbacks=[])
    results["only in a closure"] = in_a_closure(pl, other=MeanMetric())
    return {"errors": results, "steps": len(steps)}


def run_package(pl, folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = {name: validate(pl, module(pl), make(), **options) for name, (_, make, options) in LOADERS.items()}
        results |= {habit.__name__: habit(pl) for habit in HABITS}
        results["whole run"] = whole_run(pl, folder)
        results["by hand"] = logged_by_hand(pl)
    results["warnings"] = [str(warning.message) for warning in caught]
    results["refusals"] = refusals(pl)
    results["made within a repeat"] = made_within_a_repeat(pl)
    results["kept"] = [
        validate(pl, module(pl), callbacks=[LogMetrics(keep_repeats=True)]),
        validate(pl, module(pl, epoch_end=flush), callbacks=[KeepRepeats()]),
        validate(pl, module(pl), REFUSED["a stream that pads"][1](), [KeepRepeats(), LogMetrics()]),
    ]
    results["unsharded"] = validate(pl, module(pl), [loader(AGENTS), loader(AGENTS[:3])], **OWN)
    results["sizes"] = {"ours": batch_sizes(pl, []), "others": batch_sizes(pl, [], other=MeanMetric())}
    return results


if __name__ == "__main__":
    dist.init_process_group("gloo")
    everything = {package: run_package(importlib.import_module(package), sys.argv[1]) for package in PACKAGES}
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(everything))
    dist.barrier()
    dist.destroy_process_group()
