"""Evaluate with Lightning Fabric. Run it with `python`, or with `torchrun --nproc-per-node 2` for the same figures."""

import os

from lightning.fabric import Fabric
from torch.utils.data import DataLoader, TensorDataset

from trajmetrics import FDE
from trajmetrics.baselines import constant_velocity
from trajmetrics.distributed import EvalSampler
from trajmetrics.synthetic import junction_scenes

fabric = Fabric(accelerator="cpu", devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # or accelerator="cuda"
fabric.launch()

dataset = TensorDataset(*junction_scenes(1001)[:3])
# Fabric keeps this sampler. Without it, Fabric would add a DistributedSampler, which repeats samples.
loader = fabric.setup_dataloaders(DataLoader(dataset, batch_size=64, sampler=EvalSampler(dataset)))
metric = FDE(timestep_horizons=(), error_bars=True).to(fabric.device)

for history, future, valid_mask in loader:
    metric.update(constant_velocity(history, steps=50), future, valid_mask)
values = metric.flush()  # on every rank

fabric.print(f"fde {values['fde']:.4f} +/- {values['fde_sem']:.4f} m, n = {values['fde_n']}")
