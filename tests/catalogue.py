"""Every exported Metric, with random input for it. A new class is found here by itself."""

import dataclasses
import inspect

import torch
from torchmetrics import Metric

import trajmetrics
from tests import makers_driving, makers_navsim

#: The judge takes text, and has the contract in tests of its own.
ABSTRACT = {trajmetrics.TrajectoryMetric, trajmetrics.ForecastMetric, trajmetrics.LingoJudge}
MODULES = (trajmetrics, trajmetrics.leaderboards, trajmetrics.leaderboards.navsim)
EXPORTED = {name: getattr(module, name) for module in MODULES for name in module.__all__}.values()
CLASSES = [c for c in EXPORTED if inspect.isclass(c) and issubclass(c, Metric) and c not in ABSTRACT]
#: These test agents against each other or a map, and may read a size to cull.
MAY_READ_SIZES = {"AgentCollisionRate", "ArgoverseMultiWorld", "OffRoadRate", "WaymoMotion"}
MAY_READ_SIZES |= makers_navsim.MAY_READ_SIZES | makers_driving.MAY_READ_SIZES


def forecasts(items, variant):
    """Each item is a scene of three agents. Variants differ in T, N and K."""
    groups, modes, steps = [((), 6, 32), ((3,), 4, 12), ((2,), 9, 55)][variant]
    gt = torch.randn(items, 3, steps, 2).cumsum(2)
    pred = gt.view(items, 3, *(1 for _ in groups), 1, steps, 2) + 2 * torch.randn(items, 3, *groups, modes, steps, 2)
    mask = (torch.rand(items, 3, steps) > 0.2) & (torch.rand(items, 3, 1) > 0.1)
    probs = torch.randn(items, 1, *groups, modes).softmax(-1).expand(pred.shape[:-2])
    return {"pred_xyz": pred, "gt_xyz": gt.where(mask[..., None], torch.nan), "valid_mask": mask, "probs": probs}


def with_headings(items, variant):
    inputs = forecasts(items, variant)
    pred, gt = inputs["pred_xyz"], inputs["gt_xyz"]
    return inputs | {"pred_heading": 4 * torch.randn(pred.shape[:-1]), "gt_heading": gt[..., 0] / 2}


def with_scales(items, variant):
    inputs = forecasts(items, variant)
    return inputs | {"scale": 0.5 + torch.rand(inputs["pred_xyz"].shape)}


def waymo(items, variant):
    tracks, groups, modes, members = [(6, 4, 6, 1), (4, 2, 3, 2), (5, 3, 8, 1)][variant]
    velocity = 3 * torch.randn(items, tracks, 1, 2) + 0.2 * torch.randn(items, tracks, 91, 2).cumsum(2)
    xy = 5 * torch.randn(items, tracks, 1, 2) + 0.1 * velocity.cumsum(2)
    heading = velocity[..., 1:].atan2(velocity[..., :1])
    index = torch.rand(items, tracks).argsort(1)[:, : groups * members].view(items, groups, members)
    future = xy[torch.arange(items).view(-1, 1, 1), index][:, :, None, :, 15::5]
    return {
        "prediction_trajectory": future + 1.5 * torch.randn(items, groups, modes, members, 16, 2),
        "prediction_score": torch.randint(1, 9, (items, groups, modes)) / 8,
        "ground_truth_trajectory": torch.cat([xy, 1 + 3 * torch.rand(items, tracks, 91, 2), heading, velocity], -1),
        "ground_truth_is_valid": torch.rand(items, tracks, 91) > 0.1,
        "prediction_ground_truth_indices": index,
        "prediction_ground_truth_indices_mask": torch.rand(items, groups, members) > 0.2,
        "object_type": torch.randint(5, (items, tracks)),
    }


def paths(items, variant):
    modes, steps = [((6,), 12), ((2, 3), 8), ((), 20)][variant]
    return {"path": torch.randn(items, *modes, steps, 2).cumsum(-2), "valid_mask": torch.rand(items, steps) > 0.2}


def among_obstacles(items, variant):
    inputs = paths(items, variant)
    shape = (*inputs["valid_mask"].shape, 3 + variant)
    return inputs | {"obstacles": 8 * torch.randn(*shape, 2), "obstacle_mask": torch.rand(shape) > 0.3}


def on_a_map(items, variant):
    angles = torch.arange(7 + variant) * 2 * torch.pi / (7 + variant)
    stars = torch.stack([angles.cos(), angles.sin()], -1) * (2 + 5 * torch.rand(items, 3, len(angles), 1))
    return paths(items, variant) | {"polygons": stars + torch.randn(items, 3, 1, 2)}


def single_paths(items, variant):
    return {"path": torch.randn(items, 13 + variant, 2), "valid_mask": torch.rand(items, 13 + variant) > 0.2}


def score_parts(items, variant):
    names = ("no_collision", "drivable", "progress", "time_to_collision", "comfort")
    return {name: torch.rand(items, 2 + variant) for name in names}


def poses(items, variant):
    inputs = forecasts(items, variant)
    pred, gt = (torch.nn.functional.pad(inputs[name], (0, 1)) for name in ("pred_xyz", "gt_xyz"))
    rotations = {"pred_rot": torch.randn(*pred.shape, 3), "gt_rot": torch.randn(*gt.shape, 3)}
    return {"pred_xyz": pred, "gt_xyz": gt, "valid_mask": inputs["valid_mask"], **rotations}


MAKERS = {
    "CloseEncounterRate": among_obstacles,
    "CollisionRate": among_obstacles,
    "CornerDistance": poses,
    "MaxJerk": single_paths,
    "MinAHE": with_headings,
    "MinFHE": with_headings,
    "PredictiveNLL": with_scales,
    "OffRoadRate": on_a_map,
    "PDMScore": score_parts,
    "WaymoMotion": waymo,
    **makers_navsim.MAKERS,
    **makers_driving.MAKERS,
}


_K = [{"k": 2}]
_FORECAST = [*_K, {"only_xy": False}]
_SUMMARY = [{"disable_summary": True}]
_HORIZONS = [{"timestep_horizons": (2, 7)}, {"timestep_horizons": (2, 7), "time_step": 0.5}]
_DISPLACEMENT = [*_FORECAST, *_SUMMARY, *_HORIZONS]
_OBSTACLES = [*_K, {"radius": 4.0}, {"size": (4, 2)}]
#: For each class, every option of its own at a value that changes its results.
OPTIONS = {
    **dict.fromkeys(("ADE", "FDE", "MinAHE", "MinFHE"), _DISPLACEMENT),
    "MinADE": [*_DISPLACEMENT, {"select": "fde"}, {"time_step": 0.1, "select": "horizon"}],
    **dict.fromkeys(
        ("MinFDE", "DisplacementMetrics"), (*_DISPLACEMENT, {"select": "ade"}, {"time_step": 0.1, "select": "fde"})
    ),
    "MissRate": [*_DISPLACEMENT, {"threshold": 1.0}, {"at": "worst"}, {"inclusive": True}],
    **dict.fromkeys(("BrierMinADE", "BrierMinFDE"), (*_FORECAST, *_SUMMARY, {"k": 2, "renormalise": True})),
    **dict.fromkeys(("JointMinADE", "JointMinFDE"), _FORECAST),
    "AgentCollisionRate": [*_K, {"threshold": 3.0}, {"between_steps": True}, {"per_scene": True}],
    "MixtureNLL": [{"count_unobserved": True}],
    "PredictiveNLL": [*_SUMMARY, *_HORIZONS, {"distribution": "laplace"}],
    "CollisionRate": _OBSTACLES,
    "CloseEncounterRate": [*_OBSTACLES, {"margin": 3.0}],
    "OffRoadRate": [*_K, {"size": (4, 2)}],
    "MaxJerk": [{"dt": 0.5}, {"only_xy": False}],
    "PDMScore": [{"weights": (1, 2, 3)}],
    "CornerDistance": [*_SUMMARY, {"dims": (1, 2, 3)}],
    **dict.fromkeys(("Argoverse", "NuScenes"), (*_FORECAST, {"miss_threshold": 5.0})),
    "ArgoverseMultiWorld": [*_FORECAST, {"miss_threshold": 1.0}, {"collision_threshold": 3.0}],
    "EthUcy": [{"only_xy": False}],
    "WaymoMotion": [
        {"max_predictions": 2},
        {"measurement_steps": (3, 9, 15)},
        {"lateral_miss_thresholds": (0.1, 0.2, 0.3)},
        {"longitudinal_miss_thresholds": (0.1, 0.2, 0.3)},
        {"speed_bounds": (0.1, 0.2)},
        {"speed_scales": (2, 3)},
        {"track_steps_per_second": 5, "prediction_steps_per_second": 1},
    ],
    **makers_navsim.OPTIONS,
    **makers_driving.OPTIONS,
}


def fitted(inputs, options):
    """The inputs with what makes these options matter: a third channel, boxes, or an error of exactly 2 m."""
    changed = dict(inputs)
    if "size" in options:
        changed["path"] = torch.nn.functional.pad(inputs["path"], (0, 1), value=0.3)
        if "obstacles" in inputs:
            changed["obstacles"] = torch.nn.functional.pad(inputs["obstacles"], (0, 3), value=2.0)
    if "only_xy" in options:
        for name in inputs.keys() & {"pred_xyz", "gt_xyz", "path"}:
            changed[name] = torch.cat([inputs[name], 3 * torch.randn_like(inputs[name][..., :1])], -1)
    if "inclusive" in options:
        changed["gt_xyz"] = torch.zeros_like(inputs["gt_xyz"])
        changed["pred_xyz"] = torch.tensor([2.0, 0.0]).expand_as(inputs["pred_xyz"])
    return changed


def new(cls, **options):
    return cls(**makers_driving.REQUIRED_OPTIONS.get(cls.__name__, {}) | options)


def subset_shape(inputs):
    if "gt_xyz" in inputs:
        return inputs["gt_xyz"].shape[:-2]
    first = next(iter(inputs.values()))
    return first.shape[: 2 if first.ndim in (2, 6) else 1]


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
