"""Every exported Metric, with random input for it. A new class is found here by itself."""

import dataclasses
import inspect

import torch
from torchmetrics import Metric

import trajmetrics

ABSTRACT = {trajmetrics.TrajectoryMetric}
EXPORTED = [getattr(module, name) for module in (trajmetrics,) for name in module.__all__]
CLASSES = [c for c in EXPORTED if inspect.isclass(c) and issubclass(c, Metric) and c not in ABSTRACT]
#: These test agents against each other or a map, and may read a size to cull.
MAY_READ_SIZES = set()


def forecasts(items, variant):
    """Each item is a scene of three agents. Variants differ in T, N and K."""
    groups, modes, steps = [((), 6, 32), ((3,), 4, 12), ((2,), 9, 55)][variant]
    gt = torch.randn(items, 3, steps, 2).cumsum(2)
    pred = gt.view(items, 3, *(1 for _ in groups), 1, steps, 2) + 2 * torch.randn(items, 3, *groups, modes, steps, 2)
    mask = (torch.rand(items, 3, steps) > 0.2) & (torch.rand(items, 3, 1) > 0.1)
    probs = torch.randn(items, 1, *groups, modes).softmax(-1).expand(pred.shape[:-2])
    return {"pred_xyz": pred, "gt_xyz": gt.where(mask[..., None], torch.nan), "valid_mask": mask, "probs": probs}


MAKERS = {}


def batch(cls, items=7, variant=0, seed=0):
    """Keyword arguments for ``update``; the first axis of each runs over ``items`` independent items."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return MAKERS.get(cls.__name__, forecasts)(items, variant)


def apply(function, inputs):
    def convert(value):
        if dataclasses.is_dataclass(value):
            return type(value)(**apply(function, vars(value)))
        return function(value) if isinstance(value, torch.Tensor) else value

    return {name: convert(value) for name, value in inputs.items()}


def rows(inputs, index):
    return apply(lambda tensor: tensor[index], inputs)
