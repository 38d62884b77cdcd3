"""Masked compute_minade under torch.compile, beside the usual code, the eager function and one read of the input."""

from functools import partial

import torch
import usual
from timing import arguments, best_times, milliseconds, print_header, print_row

from trajmetrics.functional import compute_minade

SHAPES = [(32, 1, 6, 80, 2), (2048, 1, 6, 80, 2), (8192, 4, 6, 64, 3)]


def main():
    device = arguments(__doc__).device
    fused = torch.compile(compute_minade, fullgraph=True, dynamic=True)
    print_header("B, N, K, T, D", "usual, ms", "eager", "compiled", "input read once")
    for shape in SHAPES:
        pred, gt = torch.randn(shape, device=device), torch.randn(shape[0], *shape[3:], device=device)
        mask = torch.rand(gt.shape[:2], device=device) > 0.2
        ours = (partial(function, pred, gt, valid_mask=mask) for function in (compute_minade, fused))
        slow, *others = best_times(partial(usual.min_ade, pred, gt, mask, (5, 10, 30, 50)), *ours, pred.sum)
        print_row(", ".join(map(str, shape)), milliseconds(slow), *(f"{slow / time:.1f}x" for time in others))


if __name__ == "__main__":
    main()
