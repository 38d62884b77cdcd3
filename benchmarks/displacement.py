"""An epoch of DisplacementMetrics, with its compute, against as many calls of plain torch."""

from functools import partial

import peers
import torch
from timing import arguments, best_times, epoch, print_header, print_row

from trajmetrics import DisplacementMetrics

#: B, N, K, T, D, and the number of batches.
EPOCHS = [
    ((5, 1, 6, 60, 2), 1000),
    ((40, 1, 6, 60, 2), 300),
    ((256, 1, 6, 80, 2), 50),
    ((1500, 1, 6, 60, 2), 12),
    ((8192, 4, 6, 64, 3), 1),
]


def calls(function, batches):
    for batch in batches:
        function(*batch)


def main():
    device = arguments(__doc__).device
    print_header("B, N, K, T, D", "Ours, µs a batch", "One careful pass", "A pass for each metric", "Masked")
    for shape, count in EPOCHS:
        sizes = shape, (shape[0], *shape[3:])
        distinct = [[torch.randn(size, device=device) for size in sizes] for _ in range(min(count, 4))]
        plain = [distinct[i % len(distinct)] for i in range(count)]
        masked = [(pred, gt, torch.rand(gt.shape[:2], device=device) > 0.2) for pred, gt in plain]
        ours, one_pass, four, ours_masked, their_masked = best_times(
            partial(epoch, DisplacementMetrics().to(device), plain),
            partial(calls, peers.four_in_one_pass, plain),
            partial(calls, peers.four, plain),
            partial(epoch, DisplacementMetrics(timestep_horizons=()).to(device), masked),
            partial(calls, peers.masked, masked),
        )
        ratios = (f"{ratio:.1f}x" for ratio in (one_pass / ours, four / ours, their_masked / ours_masked))
        print_row(", ".join(map(str, shape)), f"{ours / count * 1e6:,.0f}", *ratios)


if __name__ == "__main__":
    main()
