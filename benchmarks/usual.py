"""The usual displacement code, as baseline: broadcast, ``linalg.norm``, one pass per metric, multiply by the mask."""

import torch
from torchmetrics import Metric


def distances(pred, gt):
    """[B, N, K, T, D] against [B, T, D]."""
    return torch.linalg.norm((pred - gt[:, None, None])[..., :2], dim=-1)


def indices(tensor, axis=0):
    return torch.arange(tensor.shape[axis], device=tensor.device)


def top_k(pred, probs, k):
    if k is None:
        return pred
    rows, groups = indices(pred)[:, None, None], indices(pred, 1)[:, None]
    return pred[rows, groups, probs.topk(k).indices]


def time_mean(errors, mask, horizon):
    if mask is None:
        return errors[..., :horizon].mean(-1)
    mask = mask[:, None, None, :horizon]
    return (errors[..., :horizon] * mask).sum(-1) / mask.sum(-1).clamp_min(1)


def last_step(mask):
    return (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).argmax(-1)


def finals(errors, mask, horizons):
    if mask is None:
        return [errors[..., -1], *(errors[..., h - 1] for h in horizons)]
    last = errors[indices(errors), :, :, last_step(mask)]
    return [last, *(errors[..., h - 1] * mask[:, None, None, h - 1] for h in horizons)]


def endpoint_finals(pred, gt, mask, horizons):
    """The faster way that some projects use: slice first, then measure."""
    steps = [h - 1 for h in horizons]
    if mask is None:
        steps = [-1, *steps] if steps else slice(-1, None)
        return distances(pred[..., steps, :], gt[:, steps]).unbind(-1)
    rows, last = indices(pred), last_step(mask)
    whole = torch.linalg.norm((pred[rows, :, :, last] - gt[rows, last][:, None, None])[..., :2], dim=-1)
    if not steps:
        return [whole]
    return [whole, *(distances(pred[..., steps, :], gt[:, steps]) * mask[:, None, None, steps]).unbind(-1)]


# Each metric returns one [B, N] tensor for the whole path and one for each horizon.


def ade(pred, gt, mask, horizons):
    errors = distances(pred, gt)
    return [time_mean(errors, mask, h).mean(2) for h in (None, *horizons)]


def fde(pred, gt, mask, horizons):
    return [final.mean(2) for final in finals(distances(pred, gt), mask, horizons)]


def min_ade(pred, gt, mask, horizons):
    errors = distances(pred, gt)
    whole, best = time_mean(errors, mask, None).min(2)
    if not horizons:
        return [whole]
    winner = errors.gather(2, best[..., None, None].expand(-1, -1, 1, errors.shape[-1]))
    return [whole, *(time_mean(winner, mask, h)[..., 0] for h in horizons)]


def min_fde(pred, gt, mask, horizons):
    return [final.amin(2) for final in finals(distances(pred, gt), mask, horizons)]


def sliced_fde(pred, gt, mask, horizons):
    return [final.mean(2) for final in endpoint_finals(pred, gt, mask, horizons)]


def sliced_min_fde(pred, gt, mask, horizons):
    return [final.amin(2) for final in endpoint_finals(pred, gt, mask, horizons)]


def winner_min_ade(pred, gt, mask, horizons):
    """minADE of the mode with the lowest FDE, measuring that mode alone."""
    best = endpoint_finals(pred, gt, mask, ())[0].argmin(2)
    winner = pred[indices(pred)[:, None], indices(pred, 1), best]
    errors = distances(winner[:, :, None], gt)
    return [time_mean(errors, mask, h)[..., 0] for h in (None, *horizons)]


def summarize(values):
    """[B, N] to the mean over groups and, if there are several, their spread."""
    return [v.mean(1) for v in values] + [v.std(1, correction=0) for v in values if v.shape[1] > 1]


class Usual(Metric):
    """Float sums and a count, for the metrics given."""

    full_state_update = False

    def __init__(self, *metrics, horizons=(), k=None, subsets=0):
        super().__init__()
        self.metrics, self.horizons, self.k, self.subsets = metrics, horizons, k, subsets
        self.add_state("total", torch.zeros(1 + subsets, 2 * len(metrics) * (1 + len(horizons))), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros(1 + subsets, 1), dist_reduce_fx="sum")

    def update(self, pred, gt, mask=None, probs=None, subset=None):
        pred, horizons = top_k(pred, probs, self.k), [h for h in self.horizons if h <= gt.shape[1]]
        values = torch.stack(summarize([v for metric in self.metrics for v in metric(pred, gt, mask, horizons)]))
        self.total[0, : len(values)] += values.sum(1)
        self.count[0] += len(gt) if mask is None else mask.any(1).sum()
        for index in range(self.subsets):
            self.total[1 + index, : len(values)] += (values * (subset == index)).sum(1)
            self.count[1 + index] += (subset == index).sum()

    def compute(self):
        return {f"{id(self)}/{i}": value for i, value in enumerate((self.total / self.count).flatten())}
