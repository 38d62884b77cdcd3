"""The picture in the guide to plots: python plots.py OUT.png"""

import sys

import matplotlib.pyplot as plt
import torch

from trajmetrics import MinFDE
from trajmetrics.baselines import constant_velocity
from trajmetrics.plot import plot_worst
from trajmetrics.synthetic import MANOEUVRES, junction_scenes

history, future, valid_mask, manoeuvre = junction_scenes(120)
pred = constant_velocity(history, 50, k=6, generator=torch.Generator().manual_seed(0))
logits = -(pred - constant_velocity(history, 50)[:, None])[:, :, -1].norm(dim=-1) / 10  # straighter is likelier

metric = MinFDE(timestep_horizons=(10, 20, 30, 40, 50), subsets=MANOEUVRES, error_bars=True)
metric.update(pred, future, valid_mask, subset=manoeuvre)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
metric.plot(ax=axes[0])
plot_worst(pred, future, valid_mask, history=history, logits=logits, ax=axes[1:])
figure.savefig(sys.argv[1], dpi=100)
