"""The usual plain-torch code for everything but ADE and FDE, as baseline. It checks nothing and ignores NaN."""

import math

import torch
import torch.nn.functional as F
from torchmetrics import Metric
from usual import distances, endpoint_finals, indices, last_step, time_mean


class Mean(Metric):
    """A float sum and a count of what ``function`` returns."""

    full_state_update = False

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.add_state("total", torch.zeros(()), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, *inputs):
        values = self.function(*inputs)
        self.total += values.sum()
        self.count += values.numel()

    def compute(self):
        return self.total / self.count


# Forecasts are [B, K, T, D] here.


def mode_ade(pred, gt, mask):
    return time_mean(distances(pred[:, None], gt), mask, None)[:, 0]


def mode_fde(pred, gt, mask):
    return endpoint_finals(pred[:, None], gt, mask, ())[0][:, 0]


def miss_rate(pred, gt, mask):
    return (mode_fde(pred, gt, mask).amin(1) > 2).float()


def brier_min_fde(pred, gt, mask, probs):
    lowest, best = mode_fde(pred, gt, mask).min(1)
    return lowest + (1 - probs[indices(best), best]) ** 2


def brier_min_ade(pred, gt, mask, probs):
    rows, best = indices(pred), mode_fde(pred, gt, mask).argmin(1)
    return mode_ade(pred[rows, best, None], gt, mask)[:, 0] + (1 - probs[rows, best]) ** 2


def wrapped(angle):
    return ((angle + math.pi) % math.tau - math.pi).abs()


def min_ahe(pred, gt, mask, pred_heading, gt_heading):
    turns = wrapped(pred_heading[indices(pred), mode_fde(pred, gt, mask).argmin(1)] - gt_heading)
    return time_mean(turns[:, None, None], mask, None).flatten()


def min_fhe(pred, gt, mask, pred_heading, gt_heading):
    rows, last = indices(pred), -1 if mask is None else last_step(mask)
    return wrapped(pred_heading[rows, mode_fde(pred, gt, mask).argmin(1), last] - gt_heading[rows, last])


def laplace_nll(pred, gt, mask, probs, scale):
    cost = ((pred - gt[:, None]).abs() / scale + (2 * scale).log()).sum(-1)
    return time_mean(-(probs.log()[..., None] - cost).logsumexp(1)[:, None, None], mask, None).flatten()


def joint_minimum(per_mode, pred, gt, mask, scene_index):
    errors, sizes = per_mode(pred, gt, mask), scene_index.bincount()
    return (errors.new_zeros(len(sizes), errors.shape[1]).index_add_(0, scene_index, errors) / sizes[:, None]).amin(1)


def agent_collisions(pred, gt, mask, scene_index):
    rates, sizes = [], scene_index.bincount().tolist()
    for paths, seen in zip(pred.split(sizes), [None] * len(sizes) if mask is None else mask.split(sizes)):
        near = torch.linalg.norm(paths[:, None] - paths, dim=-1) < 1
        near = near if seen is None else near & (seen[:, None] & seen)[:, :, None]
        others = ~torch.eye(len(paths), dtype=torch.bool, device=pred.device)
        rates.append((near.any(-1) & others[..., None]).any(1).float().mean(-1))
    return torch.cat(rates)


def mixture_nll(pred, gt, mask, probs):
    offsets = pred - gt[:, None]
    offsets = offsets if mask is None else offsets * mask[:, None, :, None]
    return -(probs.log() - 0.5 * offsets.square().sum((2, 3))).logsumexp(1)


def kde_nll(pred, gt, mask):
    samples, count = pred.to(gt.dtype).transpose(1, 2), pred.shape[1]
    centred, offsets = samples - samples.mean(2, keepdim=True), samples - gt[:, :, None]
    covariance = centred.mT @ centred * count ** (-1 / 3) / (count - 1)
    exponents = -0.5 * (offsets @ torch.linalg.inv_ex(covariance)[0] * offsets).sum(-1)
    nll = -(exponents.logsumexp(-1) - covariance.logdet() / 2 - math.log(2 * math.pi * count)).clamp_min(-20)
    return time_mean(nll[:, None, None], mask, None).flatten()


def any_step(found, mask):
    return (found if mask is None else found & mask[:, None]).any(-1)


def has_collision(path, obstacles, mask, radius=1.5):
    return any_step((torch.linalg.norm(path[..., None, :] - obstacles[:, None], dim=-1) < radius).any(-1), mask)


def corners(boxes):
    x, y, heading, length, width = boxes[..., None].unbind(-2)
    ahead, left = length * boxes.new_tensor([0.5, 0.5, -0.5, -0.5]), width * boxes.new_tensor([0.5, -0.5, -0.5, 0.5])
    return torch.stack(
        [x + ahead * heading.cos() - left * heading.sin(), y + ahead * heading.sin() + left * heading.cos()], -1
    )


def has_box_collision(poses, obstacles, mask, size):
    """Separating axes, for every pair."""
    ego = torch.cat([poses.to(obstacles.dtype), obstacles.new_tensor(size).expand(*poses.shape[:-1], 2)], -1)
    a, b = torch.broadcast_tensors(corners(ego)[:, :, :, None], corners(obstacles)[:, None])
    axes = torch.cat([a[..., :3, :].diff(dim=-2), b[..., :3, :].diff(dim=-2)], -2).mT
    on_a, on_b = a @ axes, b @ axes
    return any_step(((on_a.amax(-2) >= on_b.amin(-2)) & (on_b.amax(-2) >= on_a.amin(-2))).all(-1).any(-1), mask)


def is_off_road(path, polygons, mask):
    """A ray from every point against every edge."""
    x, y = path[..., None, None, :].unbind(-1)
    (x0, y0), (x1, y1) = (ring[:, None, None].unbind(-1) for ring in (polygons, polygons.roll(1, -2)))
    crossings = ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * ((x1 - x0) / (y1 - y0)))
    return any_step(~(crossings.sum(-1) % 2).bool().any(-1), mask)


def max_jerk(path, mask):
    jerk = torch.linalg.norm(path.diff(n=3, dim=-2), dim=-1) / 0.1**3
    return (jerk if mask is None else jerk * mask.unfold(-1, 4, 1).all(-1)).amax(-1)


def pdm_score(no_collision, drivable, progress, time_to_collision, comfort):
    return no_collision * drivable * (5 * progress + 5 * time_to_collision + 2 * comfort) / 12


def corner_distance(pred, pred_rot, gt, gt_rot, mask):
    box = torch.cartesian_prod(*gt.new_tensor([[-2, 2], [-1.5, 1.5], [-1, 1]]))
    ours, theirs = (xyz[..., None, :] + box @ rot.to(gt.dtype).mT for xyz, rot in ((pred, pred_rot), (gt, gt_rot)))
    nearest = torch.linalg.norm(ours - theirs[:, None], dim=-1).amin(1).mean(-1)
    return time_mean(nearest[:, None, None], mask, None).flatten()


def constant_velocity(history, steps):
    times = torch.arange(1, steps + 1, device=history.device)[:, None]
    return history[:, -1:] + times * (history[:, -1:] - history[:, -2:-1])


def winner(pred, gt, mask):
    """Indices of each sample's nearest endpoint, and the truth there."""
    rows, last = indices(pred), -1 if mask is None else last_step(mask)
    truth = gt[rows, last]
    return (rows, torch.linalg.norm(pred.detach()[rows, :, last] - truth[:, None], dim=-1).argmin(1), last), truth


def endpoint_loss(pred, gt, mask, chosen=None):
    index, truth = chosen or winner(pred, gt, mask)
    return F.huber_loss(pred[index].to(gt.dtype), truth, reduction="none").sum(-1).mean()


def gmm_nll_loss(pred, log_sigma, rho, gt, mask, chosen=None):
    index, truth = chosen or winner(pred, gt, mask)
    log_sigma, rho = log_sigma[index].clamp_min(-14), rho[index].clamp(-0.999, 0.999)
    x, y = ((pred[index] - truth) / log_sigma.exp()).unbind(-1)
    squares = (x**2 + y**2 - 2 * rho * x * y) / (1 - rho**2)
    return (0.5 * squares + 0.5 * (1 - rho**2).log() + log_sigma.sum(-1) + math.log(2 * math.pi)).mean()


def classification_loss(logits, pred, gt, mask, chosen=None):
    return F.cross_entropy(logits, (chosen or winner(pred, gt, mask))[0][1])


def all_losses(pred, log_sigma, rho, logits, gt, mask):
    chosen = winner(pred, gt, mask)
    regression = endpoint_loss(pred, gt, mask, chosen) + gmm_nll_loss(pred, log_sigma, rho, gt, mask, chosen)
    return regression + classification_loss(logits, pred, gt, mask, chosen)
