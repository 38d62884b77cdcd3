"""DisplacementMetrics.update against the usual code, with the goal for each cell."""

from functools import partial

import torch
import usual
from timing import arguments, best_times, milliseconds, print_header, print_row

from trajmetrics import DisplacementMetrics

SHAPES = [(32, 1, 6, 80, 2), (2048, 1, 6, 80, 2), (8192, 4, 6, 64, 3)]


def main():
    device = arguments(__doc__).device
    print_header("Work", "B, N, K, T, D", "usual, ms", "ours, ms", "ratio", "goal", "input read once, ms")
    for work, masked, horizons, metrics, goals in [
        ("four metrics", False, (5, 10, 30, 50), (usual.ade, usual.fde, usual.min_ade, usual.min_fde), (3, 6, 10)),
        ("masked, no horizons", True, (), (usual.min_ade, usual.min_fde), (1.5, 3, 3)),
    ]:
        for shape, goal in zip(SHAPES, goals):
            pred, gt = torch.randn(shape, device=device), torch.randn(shape[0], *shape[3:], device=device)
            inputs = pred, gt, torch.rand(gt.shape[:2], device=device) > 0.2 if masked else None
            baseline = usual.Usual(*metrics, horizons=horizons).to(device)
            ours = DisplacementMetrics(timestep_horizons=horizons).to(device)
            times = best_times(partial(baseline.update, *inputs), partial(ours.update, *inputs), pred.sum)
            slow, fast, read = map(milliseconds, times)
            print_row(work, ", ".join(map(str, shape)), slow, fast, f"{times[0] / times[1]:.1f}x", f"{goal}x", read)


if __name__ == "__main__":
    main()
