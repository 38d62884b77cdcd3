"""Reproduce the constant velocity model's published ETH/UCY table. Also runs under torchrun.

C. Schöller et al., "What the Constant Velocity Model Can Teach Us About Pedestrian Motion Prediction", RA-L 2020.
FOLDER holds Social GAN's text files (frame, pedestrian, x, y), such as datasets/raw/all_data of Social-STGCNN.
"""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

import torch
import torch.distributed as dist

from trajmetrics import DisplacementMetrics
from trajmetrics.baselines import constant_velocity
from trajmetrics.distributed import EvalSampler

FILES = {
    "eth": ["biwi_eth.txt"],
    "hotel": ["biwi_hotel.txt"],
    "univ": ["students001.txt", "students003.txt"],
    "zara1": ["crowds_zara01.txt"],
    "zara2": ["crowds_zara02.txt"],
}
# ADE and FDE as published (truncated to two decimals), then as the authors' evaluate.py prints them.
REFERENCE = {
    "eth": (0.58, 1.15, 0.584790, 1.158593),
    "hotel": (0.27, 0.51, 0.277905, 0.511506),
    "univ": (0.46, 1.02, 0.465889, 1.025884),
    "zara1": (0.34, 0.76, 0.346094, 0.764142),
    "zara2": (0.31, 0.69, 0.313648, 0.694736),
    "average": (0.39, 0.83, 0.397665, 0.830972),
}
OBSERVED, FUTURE, SHORTEST = 8, 12, 10


def read_windows(path):
    """Every stretch of 10 to 20 points of one pedestrian, as [windows, 20, 2] padded with NaN."""
    tracks = defaultdict(list)
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if line.strip():
            try:
                frame, pedestrian, x, y = map(float, line.split())
            except ValueError:
                raise ValueError(f"{path}, line {number}: expected frame, pedestrian, x and y; got {line!r}") from None
            tracks[pedestrian].append((frame, x, y))
    padding = torch.full((OBSERVED + FUTURE - SHORTEST, 2), torch.nan)
    padded = [torch.cat([torch.tensor(sorted(t))[:, 1:], padding]) for t in tracks.values() if len(t) >= SHORTEST]
    if not padded:
        raise ValueError(f"{path}: no track has {SHORTEST} points")
    return torch.cat([track.unfold(0, OBSERVED + FUTURE, 1).mT for track in padded])


def score(windows, k=None):
    history, future = windows[:, :OBSERVED], windows[:, OBSERVED:]
    prediction = constant_velocity(history, FUTURE, k, generator=torch.Generator().manual_seed(0))
    metric = DisplacementMetrics(timestep_horizons=())
    for batch in torch.utils.data.BatchSampler(EvalSampler(windows), batch_size=1024, drop_last=False):
        metric.update(prediction[batch], future[batch], future[batch].isfinite().all(-1))
    values = metric.compute()
    return [values["min_ade"].item(), values["min_fde"].item()]


def table(folder):
    """For each scene and their average: ADE, FDE, and the same for the best of 20 sampled headings."""
    rows = {}
    for scene, names in FILES.items():
        windows = torch.cat([read_windows(folder / name) for name in names])
        rows[scene] = score(windows) + score(windows, k=20)
    return {**rows, "average": [sum(column) / len(rows) for column in zip(*rows.values())]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    try:
        rows = table(folder)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    gap = max(abs(rows[scene][i] - REFERENCE[scene][2 + i]) for scene in rows for i in (0, 1))
    if int(os.environ.get("RANK", 0)) == 0:
        print("ADE / FDE   ours              authors' code     published     ours, best of 20")
        for scene, (ade, fde, best_ade, best_fde) in rows.items():
            paper_ade, paper_fde, code_ade, code_fde = REFERENCE[scene]
            print(
                f"{scene:12}{ade:.4f} / {fde:.4f}   {code_ade:.4f} / {code_fde:.4f}   "
                f"{paper_ade:.2f} / {paper_fde:.2f}   {best_ade:.4f} / {best_fde:.4f}"
            )
        print(f"Largest difference from the authors' code: {gap:.1e}")
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(not gap <= 1e-4)


if __name__ == "__main__":
    main()
