"""Inputs and options of the driving benchmarks' classes, for the catalogue."""

import torch


def nuscenes_plans(items, variant):
    """For the grids of 200 cells. Variants differ in their channels and in the grid's dtype."""
    gt = (torch.randn(items, 6, 2 + variant % 2) + 1).cumsum(1)
    mask = torch.arange(6) < torch.tensor([6, 6, 6, 4, 6, 0]).repeat(items)[:items, None]
    occupancy = torch.zeros(items, 6, 200, 200, dtype=torch.uint8 if variant else torch.bool)
    occupancy[..., 70:130, 70:130] = torch.rand(items, 6, 60, 60) < 0.02
    return {
        "pred_xyz": gt + 2 * torch.randn_like(gt),
        "gt_xyz": gt.where(mask[..., None], torch.nan),
        "valid_mask": mask,
        "occupancy": occupancy,
    }


def rated_frames(items, variant):
    modes, paths, points = [(4, 3, 21), (1, 4, 20), (9, 2, 16)][variant]
    rater_xyz = (0.3 * torch.randn(items, paths, points, 2) + torch.tensor([0.5, 0])).cumsum(2)
    lengths = torch.randint(8, 2 * points, (items, paths)).clamp_max(points)
    lengths[:, 1:] *= torch.rand(items, paths - 1) > 0.3
    return {
        "pred_xyz": (0.3 * torch.randn(items, modes, 20, 2) + torch.tensor([0.5, 0])).cumsum(2),
        "rater_xyz": rater_xyz.where((torch.arange(points) < lengths[..., None])[..., None], torch.nan),
        "rater_score": 10 * torch.rand(items, paths),
        "initial_speed": 14 * torch.rand(items),
        "rater_len": lengths,
        "probs": torch.randn(items, modes).softmax(-1),
    }


MAKERS = {"NuScenesPlanning": nuscenes_plans, "WaymoE2E": rated_frames}
OPTIONS = {
    "WaymoE2E": [{"subsets": ("a",), "cluster_mean": True}],
    "NuScenesPlanning": [{"protocol": "uniad"}, {"protocol": "stp3"}],
}
REQUIRED_OPTIONS = {"NuScenesPlanning": {"protocol": "vad"}}
MAY_READ_SIZES = set()
