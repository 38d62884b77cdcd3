"""The leaderboard classes beside the official evaluators, on the same core and the same inputs, compute included.

The evaluators are no dependency. Install each in an environment of its own, and name that environment's Python:
  --waymo-python     pip install tensorflow-cpu==2.13.0 numpy==1.23.5
                     pip install --no-deps waymo-open-dataset-tf-2-12-0==1.6.7
  --av2-python       pip install numpy pandas universal_pathlib; pip install --no-deps av2==0.3.6
  --nuscenes-python  pip install nuscenes-devkit==1.2.0
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import arguments, best_times, print_header, print_row

from trajmetrics.leaderboards import Argoverse, ArgoverseMultiWorld, NuScenes, WaymoMotion


def drive(*shape, steps, time_step=0.1):
    """Smooth paths from the origin, and their velocities."""
    velocity = 6 * torch.randn(*shape, 1, 2) * torch.rand(*shape, 1, 1) + 0.1 * torch.randn(*shape, steps, 2).cumsum(-2)
    return time_step * velocity.cumsum(-2), velocity


def agents(count, modes, steps):
    gt = 30 * torch.randn(count, 1, 2) + drive(count, steps=steps, time_step=6 / steps)[0]
    pred = gt[:, None] + 0.2 * drive(count, modes, steps=steps, time_step=6 / steps)[0]
    return {"pred_xyz": pred, "gt_xyz": gt, "probs": torch.randn(count, modes).softmax(-1)}


def worlds(scenes):
    scene_index = torch.arange(scenes).repeat_interleave(torch.randint(1, 9, (scenes,)))
    probs = torch.randn(scenes, 6).softmax(-1)[scene_index]
    return agents(len(scene_index), 6, 60) | {"probs": probs, "scene_index": scene_index}


def waymo_scenes(scenes, slots=128, targets=8):
    path, velocity = drive(scenes, slots, steps=91)
    xy, heading = 40 * torch.randn(scenes, slots, 1, 2) + path, velocity[..., 1:].atan2(velocity[..., :1])
    in_use = torch.arange(slots) < torch.randint(20, slots, (scenes, 1))
    errors = 0.2 * drive(scenes, targets, 6, 1, steps=16, time_step=0.5)[0]
    return {
        "prediction_trajectory": xy[:, :targets, None, None, 15::5] + errors,
        "prediction_score": torch.randn(scenes, targets, 6).softmax(-1),
        "ground_truth_trajectory": torch.cat([xy, torch.tensor([4.5, 2.0]).expand_as(xy), heading, velocity], -1),
        "ground_truth_is_valid": in_use[..., None] & (torch.rand(scenes, slots, 91) > 0.05),
        "prediction_ground_truth_indices": torch.arange(targets).repeat(scenes, 1)[..., None],
        "prediction_ground_truth_indices_mask": torch.ones(scenes, targets, 1, dtype=torch.bool),
        "object_type": torch.randint(1, 4, (scenes, slots)),
    }


def official(python, name, inputs):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), **inputs)
        command = [python, Path(__file__).with_name("official.py"), name, Path(folder, "inputs.npz")]
        done = subprocess.run(command, capture_output=True, text=True)
    if "ModuleNotFoundError" in done.stderr:
        return None
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def batches(inputs, size):
    """Of ``size`` scenes, or agents if there are no scenes."""
    counts = (
        inputs["scene_index"].div(size, rounding_mode="floor").bincount().tolist() if "scene_index" in inputs else size
    )
    return [dict(zip(inputs, parts)) for parts in zip(*(t.split(counts) for t in inputs.values()))]


def main():
    args = arguments(
        __doc__, **{f"{name}_python": {"default": sys.executable} for name in ("waymo", "av2", "nuscenes")}
    )
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    print_header("Class", "Official, agents/s", "One batch", "Batches of 64", "Batches of 1", "Largest difference")
    for cls, name, python, make in [
        (WaymoMotion, "waymo", args.waymo_python, lambda: waymo_scenes(1000)),
        (Argoverse, "av2", args.av2_python, lambda: agents(25_000, 6, 60)),
        (ArgoverseMultiWorld, "av2_worlds", args.av2_python, lambda: worlds(5000)),
        (NuScenes, "nuscenes", args.nuscenes_python, lambda: agents(9000, 10, 12)),
    ]:
        if args.only not in cls.__name__:
            continue
        inputs, metric = make(), cls().to(args.device)
        count = (
            len(inputs["gt_xyz"]) if "gt_xyz" in inputs else int(inputs["prediction_ground_truth_indices_mask"].sum())
        )
        peer = official(python, name, inputs)
        inputs = {key: tensor.to(args.device) for key, tensor in inputs.items()}

        def evaluate(parts, metric=metric):
            for part in parts:
                metric.update(**part)
            return metric.flush()

        times = best_times(
            *(partial(evaluate, parts) for parts in ([inputs], batches(inputs, 64), batches(inputs, 1))), rounds=3
        )
        if peer is None:
            print_row(f"`{cls.__name__}`", "not installed", *(f"{count / t:,.0f}/s" for t in times), "-")
            continue
        ours = evaluate([inputs])
        gap = max(abs(ours[key].item() - value) for key, value in peer["values"].items())
        ratios = (f"{peer['seconds'] / t:.1f}x" for t in times)
        print_row(f"`{cls.__name__}`", f"{count / peer['seconds']:,.0f}", *ratios, f"{gap:.0e}")


if __name__ == "__main__":
    main()
