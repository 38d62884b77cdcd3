"""Evaluate with accelerate, in two ways. Run it with `python`, `accelerate launch` or `torchrun`."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

from trajmetrics import FDE
from trajmetrics.baselines import constant_velocity
from trajmetrics.distributed import EvalSampler
from trajmetrics.synthetic import junction_scenes

accelerator = Accelerator(cpu=not torch.cuda.is_available())
dataset = TensorDataset(*junction_scenes(1001)[:3])

# 1. Each rank scores its own samples. The loader stays out of accelerator.prepare, which would shard it again.
metric = FDE(timestep_horizons=(), error_bars=True).to(accelerator.device)
for batch in DataLoader(dataset, batch_size=64, sampler=EvalSampler(dataset)):
    history, future, valid_mask = (tensor.to(accelerator.device) for tensor in batch)
    metric.update(constant_velocity(history, steps=50), future, valid_mask)
sharded = metric.flush()  # on every rank

# 2. For a model that runs a collective in each step, as under FSDP: every rank gathers and scores all samples.
# The ranks' states must then not be added, hence sync_on_compute=False.
metric = FDE(timestep_horizons=(), error_bars=True, sync_on_compute=False).to(accelerator.device)
for history, future, valid_mask in accelerator.prepare(DataLoader(dataset, batch_size=64)):
    pred = constant_velocity(history, steps=50)
    metric.update(*accelerator.gather_for_metrics((pred, future, valid_mask.byte())))  # old gloo has no bool
gathered = metric.flush()

for values in (sharded, gathered):
    accelerator.print(f"fde {values['fde']:.4f} +/- {values['fde_sem']:.4f} m, n = {values['fde_n']}")
accelerator.end_training()
