"""Evaluate in a plain loop. Run it with `python`, or with `torchrun --nproc-per-node 2` for the same figures."""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset

from trajmetrics import DisplacementMetrics
from trajmetrics.baselines import constant_velocity
from trajmetrics.distributed import EvalSampler
from trajmetrics.synthetic import MANOEUVRES, junction_scenes

rank = int(os.environ.get("RANK", 0))
if "RANK" in os.environ:
    dist.init_process_group("gloo")  # on GPUs: "nccl", with the metric and the batches moved to this rank's device

dataset = TensorDataset(*junction_scenes(1001))
metric = DisplacementMetrics(timestep_horizons=(), subsets=MANOEUVRES, error_bars=True)

with torch.inference_mode():
    for history, future, valid_mask, manoeuvre in DataLoader(dataset, batch_size=64, sampler=EvalSampler(dataset)):
        metric.update(constant_velocity(history, steps=50), future, valid_mask, subset=manoeuvre)
values = metric.flush()  # on every rank

if rank == 0:
    for key in ("fde", *(f"fde/subset={name}" for name in MANOEUVRES)):
        print(f"{key:22}{values[key]:8.4f} +/- {values[key + '_sem']:.4f} m, n = {values[key + '_n']}")
if dist.is_initialized():
    dist.destroy_process_group()
