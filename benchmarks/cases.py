"""Every public function, class and loss, paired with the usual code that does its work."""

from functools import partial

import torch
import usual
import usual_others as others
from timing import epoch
from torchmetrics import MetricCollection

import trajmetrics as tm
from trajmetrics import functional as F
from trajmetrics import losses

SAMPLES = 4000  # in an epoch
HORIZONS = (5, 10, 30, 50)
VARIANTS = ("plain", "mask", "float64", "bfloat16")
DISPLACEMENT_VARIANTS = (*VARIANTS, "no horizons", "top-k", "subsets", "groups")
FOUR = (usual.ade, usual.sliced_fde, usual.min_ade, usual.sliced_min_fde)


def forecast(shape, variant, groups=()):
    batch, modes, steps = shape
    gt = 20 * torch.randn(batch, 1, 2) + torch.randn(batch, steps, 2).cumsum(1)
    gt = gt.double() if variant == "float64" else gt
    pred = gt.view(batch, *(1 for _ in groups), 1, steps, 2) + torch.randn(batch, *groups, modes, steps, 2)
    mask = torch.rand(batch, steps) > 0.2 if variant == "mask" else None
    return pred.bfloat16() if variant == "bfloat16" else pred, gt, mask, torch.randn(pred.shape[:-2]).softmax(-1)


def interfaces(name, theirs, their_inputs, ours, *inputs, **keywords):
    """One row for each way to call a Metric."""
    count = max(4, SAMPLES // len(inputs[0]))
    their_epoch = partial(epoch, theirs, [their_inputs] * count)
    yield name, "epoch", their_epoch, partial(epoch, ours, [inputs] * count, **keywords)
    yield name, "forward", partial(theirs, *their_inputs), partial(ours, *inputs, **keywords)


def displacement(shape, variant):
    pred, gt, mask, probs = forecast(shape, variant, groups=(3 if variant == "groups" else 1,))
    horizons = [h for h in HORIZONS if h <= shape[2] and variant != "no horizons"]
    k, subset = 3 if variant == "top-k" else None, torch.randint(3, shape[:1]) if variant == "subsets" else None
    options = {"timestep_horizons": horizons, "k": k}
    probs, their_inputs = probs if k else None, (pred, gt, mask, probs, subset)

    def theirs(*metrics):
        return usual.Usual(*metrics, horizons=horizons, k=k, subsets=3 * (subset is not None))

    def ours(cls, **more):
        return cls(**options, **more, subsets=("a", "b", "c") * (subset is not None))

    singles = (tm.ADE, tm.FDE, tm.MinADE, tm.MinFDE)
    pairs = [(cls.__name__, theirs(code), ours(cls)) for cls, code in zip(singles, FOUR)]
    pairs += [
        ('MinADE(select="fde")', theirs(usual.winner_min_ade), ours(tm.MinADE, select="fde")),
        ("DisplacementMetrics", theirs(*FOUR), ours(tm.DisplacementMetrics)),
        (
            "MetricCollection of four",
            MetricCollection({code.__name__: theirs(code) for code in FOUR}, compute_groups=False),
            MetricCollection(list(map(ours, singles))),
        ),
    ]
    for name, their_metric, metric in pairs:
        yield from interfaces(name, their_metric, their_inputs, metric, pred, gt, mask, probs=probs, subset=subset)
    if subset is None:
        for function, code in ((F.compute_minade, usual.min_ade), (F.compute_minfde, usual.sliced_min_fde)):
            yield (
                function.__name__,
                "function",
                lambda code=code: usual.summarize(code(usual.top_k(pred, probs, k), gt, mask, horizons)),
                partial(function, pred, gt, valid_mask=mask, probs=probs, **options),
            )
    if variant == "groups":
        values = dict(enumerate(torch.rand(5, shape[0], 3)))
        yield (
            "summarize_metric",
            "function",
            partial(usual.summarize, values.values()),
            partial(F.summarize_metric, values),
        )


def both(function, metric, code, their_inputs, *inputs, **keywords):
    """A function and its class."""
    yield function.__name__, "function", partial(code, *their_inputs), partial(function, *inputs, **keywords)
    if metric is not None:
        yield from interfaces(type(metric).__name__, others.Mean(code), their_inputs, metric, *inputs, **keywords)


def forecasting(shape, variant):
    pred, gt, mask, probs = forecast(shape, variant)
    scene_index = torch.arange(shape[0]) // 6
    for function, metric, code, more in [
        (F.compute_ade, None, others.mode_ade, {}),
        (F.compute_fde, None, others.mode_fde, {}),
        (F.compute_miss_rate, tm.MissRate(), others.miss_rate, {}),
        (F.compute_brier_minade, tm.BrierMinADE(), others.brier_min_ade, {"probs": probs}),
        (F.compute_brier_minfde, tm.BrierMinFDE(), others.brier_min_fde, {"probs": probs}),
        (F.compute_mixture_nll, tm.MixtureNLL(), others.mixture_nll, {"probs": probs}),
        (F.compute_kde_nll, tm.KDENLL(), others.kde_nll, {}),
    ]:
        yield from both(function, metric, code, (pred, gt, mask, *more.values()), pred, gt, valid_mask=mask, **more)
    headings = {"pred_heading": torch.rand_like(pred[..., 0]), "gt_heading": torch.rand_like(gt[..., 0])}
    for metric, code, more in [
        (tm.MinAHE(), others.min_ahe, headings),
        (tm.MinFHE(), others.min_fhe, headings),
        (tm.PredictiveNLL("laplace"), others.laplace_nll, {"probs": probs, "scale": 1 + torch.rand_like(pred)}),
    ]:
        theirs = others.Mean(code), (pred, gt, mask, *more.values())
        yield from interfaces(type(metric).__name__, *theirs, metric, pred, gt, mask, **more)
    for function, metric, code in [
        (F.compute_joint_minade, tm.JointMinADE(), partial(others.joint_minimum, others.mode_ade)),
        (F.compute_joint_minfde, tm.JointMinFDE(), partial(others.joint_minimum, others.mode_fde)),
        (F.compute_agent_collision_rate, tm.AgentCollisionRate(), others.agent_collisions),
    ]:
        yield from both(function, metric, code, (pred, gt, mask, scene_index), pred, gt, mask, scene_index=scene_index)
    if mask is None:
        history = pred[:, 0, :20], shape[2]
        yield from both(tm.baselines.constant_velocity, None, others.constant_velocity, history, *history)


def planning(shape, variant):
    """A quarter of the batch and 12 steps, among 20 obstacles and 6 polygons of 16 vertices."""
    batch, modes, steps = shape[0] // 4, shape[1], 12
    path, gt, mask, _ = forecast((batch, modes, steps), variant)
    obstacles = gt[:, :, None] + 20 * torch.randn(batch, 1, 20, 2)
    yield from both(
        F.has_collision,
        tm.CollisionRate(),
        others.has_collision,
        (path, obstacles, mask),
        path,
        obstacles,
        valid_mask=mask,
    )
    close = others.Mean(partial(others.has_collision, radius=2.5)), (path, obstacles, mask)
    yield from interfaces("CloseEncounterRate", *close, tm.CloseEncounterRate(), path, obstacles, mask)
    poses = torch.cat([path, torch.rand_like(path[..., :1])], -1)
    boxes = torch.cat([obstacles, 1 + 3 * torch.rand(batch, steps, 20, 3)], -1)
    inputs = (poses, boxes, mask, (4, 2))
    yield from both(F.has_box_collision, None, others.has_box_collision, inputs, poses, boxes, (4, 2), valid_mask=mask)
    angles = torch.arange(16) * torch.pi / 8
    rings = torch.stack([angles.cos(), angles.sin()], -1) * (5 + 5 * torch.rand(batch, 6, 16, 1))
    rings = rings + gt[:, None, :1] + 8 * torch.randn(batch, 6, 1, 2)
    yield from both(
        F.is_off_road, tm.OffRoadRate(), others.is_off_road, (path, rings, mask), path, rings, valid_mask=mask
    )

    pred, gt, mask, _ = forecast(shape, variant)
    path = pred[:, 0].contiguous()
    yield from both(F.max_jerk, tm.MaxJerk(dt=0.1), others.max_jerk, (path, mask), path, valid_mask=mask)
    if mask is None:
        parts = tuple(torch.rand(5, *shape[:2]).to(pred.dtype))
        yield from both(F.pdm_score, tm.PDMScore(), others.pdm_score, parts, *parts)
    pred, gt = (torch.nn.functional.pad(xy[:batch], (0, 1)) for xy in (pred, gt))
    poses = pred, torch.randn(*pred.shape, 3).to(pred.dtype), gt, torch.randn(*gt.shape, 3).to(gt.dtype)
    mask = None if mask is None else mask[:batch]
    function, code = F.compute_grouped_corner_distance, others.corner_distance
    yield from both(function, None, code, (*poses, mask), *poses, (4, 3, 2), valid_mask=mask)
    yield from interfaces("CornerDistance", others.Mean(code), (*poses, mask), tm.CornerDistance(), *poses, mask)


def training(shape, variant):
    pred, gt, mask, probs = forecast(shape, variant)
    outputs = pred, torch.randn_like(pred), torch.rand_like(pred[..., 0]), probs.log()
    pred, log_sigma, rho, logits = (output.requires_grad_() for output in outputs)

    def together(pred, log_sigma, rho, logits, gt, mask, loss=losses.WinnerTakesAllLoss()):  # noqa: B008
        return loss(pred, gt, mask, logits=logits, log_sigma=log_sigma, rho=rho)

    def with_backward(function, *inputs):
        return lambda: torch.autograd.grad(function(*inputs, gt, mask), outputs, allow_unused=True)

    for name, code, function, inputs in [
        ("endpoint_loss", others.endpoint_loss, losses.endpoint_loss, [pred]),
        ("gmm_nll_loss", others.gmm_nll_loss, losses.gmm_nll_loss, [pred, log_sigma, rho]),
        ("mode_classification_loss", others.classification_loss, losses.mode_classification_loss, [logits, pred]),
        ("WinnerTakesAllLoss", others.all_losses, together, outputs),
    ]:
        yield name, "with backward", with_backward(code, *inputs), with_backward(function, *inputs)


#: Each yields (name, interface, the usual code, ours) for a shape (B, K, T) and a variant.
FAMILIES = {displacement: DISPLACEMENT_VARIANTS, forecasting: VARIANTS, planning: VARIANTS, training: VARIANTS}
