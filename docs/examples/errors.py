"""The picture of ADE, FDE and best-of-K in the manual: python errors.py OUT.png"""

import sys

import matplotlib.pyplot as plt
import torch

from trajmetrics.functional import compute_ade, compute_fde

time = torch.linspace(0, 1, 7)
truth = torch.stack([12 * time, 4 * time**2], -1)
sideways = torch.stack([-3 * time**3, 2.4 * (2.85 * time).sin(), -5.5 * time**1.5])
modes = truth + sideways[..., None] * torch.tensor([0.0, 1.0])
ade, fde = (error(modes[:, 1:], truth[1:]) for error in (compute_ade, compute_fde))  # step 0 is the present

figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained", sharex=True, sharey=True)
for ax in axes:
    ax.plot(*truth.t(), "o-", color="black", markersize=4, label="truth", zorder=3)
    ax.set(aspect="equal", xlabel="x (m)", ylim=(-2, 8.5))
axes[0].set_ylabel("y (m)")

for ax, steps, label in [(axes[0], slice(1, None), "distances"), (axes[1], slice(-1, None), "final distance")]:
    ax.plot(*modes[0].t(), "o-", color="C0", markersize=4, label="prediction")
    ax.vlines(truth[steps, 0], truth[steps, 1], modes[0, steps, 1], color="C3", linewidth=2, label=label)
axes[0].set_title(f"ADE: the mean distance, {ade[0]:.1f} m")
axes[1].set_title(f"FDE: the last distance, {fde[0]:.1f} m")

styles = {
    int(ade.argmin()): {"color": "C0", "label": f"minADE, {ade.min():.1f} m"},
    int(fde.argmin()): {"color": "C1", "label": f"minFDE, {fde.min():.1f} m", "linestyle": "--"},
}
for index, mode in enumerate(modes):
    axes[2].plot(*mode.t(), marker="o", markersize=4, **styles.get(index, {"color": "0.7", "label": "not scored"}))
axes[2].set_title("Best of K = 3 modes")

for ax in axes:
    ax.legend(loc="upper left", frameon=False)
figure.savefig(sys.argv[1], dpi=130, bbox_inches="tight")
