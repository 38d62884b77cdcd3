"""Runs every exported class, function and loss on the CPU and on a pretend GPU, and prints what differs.

A new class is found through the catalogue. A new function takes forecasts, or needs an entry in ``FUNCTIONS``.
"""

import inspect
import json
import sys
import traceback
import warnings

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import trajmetrics as tm
from tests.catalogue import CLASSES, MAY_READ_SIZES, OPTIONS, apply, batch, fitted, new, rows, subset_shape
from tests.pretend_gpu import GPU, OnGpu, held, pretending, waits
from trajmetrics import functional as F
from trajmetrics import leaderboards, losses

#: The functions that the manual says read values.
READ_VALUES = {
    "compute_agent_collision_rate",
    "has_box_collision",
    "is_off_road",
    "pdm_score",
    "score_plans",
    "compare",
}


def moved(inputs, device, only_first=False):
    """For Apple's GPU, scenes and whatever else is in float64 stay on the host."""
    names = [
        name for name, value in inputs.items() if not APPLE or getattr(value, "dtype", torch.float64) != torch.float64
    ]
    return inputs | apply(
        lambda tensor: tensor.to(device), {name: inputs[name] for name in names[: 1 if only_first else None]}
    )


def of_class(cls, options, variant):
    def run(device):
        torch.manual_seed(0)
        inputs = fitted(batch(cls, 4, variant), options)
        if variant == 2 and "valid_mask" in inputs:
            inputs = apply(torch.nan_to_num, {name: value for name, value in inputs.items() if name != "valid_mask"})
        common = {"subsets": ("a", "b"), "error_bars": True, "quantiles": (0.5,) * (variant == 2)}
        metric, on_host = new(cls, **options | common).to(device), new(cls, **options | common)
        inputs["subset"] = torch.randint(-1, 2, subset_shape(inputs))
        there, here, mixed = moved(inputs, device), moved(inputs, "cpu"), moved(inputs, device, only_first=True)
        empty = rows(there, slice(0))
        waits.clear()
        for given in (there, there, there, empty):
            metric.update(**given)
        own = metric(**there)
        if not APPLE and cls.__name__ not in MAY_READ_SIZES and "size" not in options:
            assert not waits, f"waits for the device in {waits}"
        for given in (here, mixed, mixed):
            metric.update(**given)
        on_host.update(**here)
        metric.merge_state(on_host)
        return own, metric.flush()

    return run


def of_function(function, make, options):
    def run(device):
        torch.manual_seed(0)
        inputs = {name: value for name, value in make().items() if name in inspect.signature(function).parameters}
        results = []
        for only_first in (False, True):
            there = moved(inputs, device, only_first)
            first = next(iter(there.values())).clone().requires_grad_()
            waits.clear()
            result = function(**there | {next(iter(there)): first}, **options)
            if not (APPLE or only_first or function.__name__ in READ_VALUES):
                assert not waits, f"waits for the device in {waits}"
            totals = [value.nansum() for value in tree_leaves(result) if value.requires_grad]
            results += [result, torch.autograd.grad(totals, first, allow_unused=True) if totals else ()]
        return results

    return run


def like(cls, **options):
    return lambda: fitted(batch(cls, 4), options)


def heads():
    inputs = batch(tm.ADE, 4)
    pred = inputs["pred_xyz"]
    return inputs | {"logits": pred[..., 0, 0].clone(), "log_sigma": pred.tanh(), "rho": pred[..., 0].tanh() / 2}


def tracks():
    return {
        "history": torch.randn(4, 9, 2).cumsum(1),
        "future": torch.randn(4, 9, 2),
        "valid_mask": torch.rand(4, 9) > 0.3,
    }


def summarize_metric(values):
    return F.summarize_metric({"x": values})


def from_rows(prediction_trajectory, prediction_score, ground_truth_trajectory, ground_truth_is_valid, object_type):
    metric, scene = leaderboards.WaymoMotion().to(prediction_trajectory.device), torch.arange(4)
    picked = prediction_trajectory[:, 0, :, 0], prediction_score[:, 0], scene, scene % 3
    return metric(*metric.from_rows(*picked, ground_truth_trajectory, ground_truth_is_valid, object_type))


def compare(pred_xyz, gt_xyz, valid_mask):
    run = {"pred_xyz": pred_xyz, "gt_xyz": gt_xyz, "valid_mask": valid_mask}
    with torch.device(pred_xyz.device):  # as the default device too
        differences = tm.compare(run, run, resamples=100)
    return torch.tensor(differences["ade"]).to(pred_xyz.device)


READ_VALUES.add("from_rows")
FUNCTIONS = {
    **{getattr(F, name): (like(tm.ADE), {}) for name in set(F.__all__) - {"open_vs_closed_loop", "summarize_metric"}},
    F.compute_minade: (like(tm.ADE), {"k": (1, 3), "select": "fde"}),
    F.compute_heading_errors: (like(tm.MinAHE), {}),
    F.compute_predictive_nll: (like(tm.PredictiveNLL), {}),
    F.compute_grouped_corner_distance: (like(tm.CornerDistance), {"dims": (4, 3, 2)}),
    F.compute_nuscenes_planning: (like(leaderboards.NuScenesPlanning), {"protocol": "vad"}),
    F.compute_rater_feedback: (like(leaderboards.WaymoE2E), {}),
    F.has_collision: (like(tm.CollisionRate), {}),
    F.has_box_collision: (like(tm.CollisionRate, size=True), {"size": (4, 2)}),
    F.is_off_road: (like(tm.OffRoadRate), {}),
    F.max_jerk: (like(tm.MaxJerk), {}),
    F.pdm_score: (like(tm.PDMScore), {}),
    summarize_metric: (lambda: {"values": torch.randn(4, 3)}, {}),
    tm.baselines.constant_velocity: (tracks, {"steps": 5, "k": 3}),
    tm.breakdowns.manoeuvre: (tracks, {}),
    tm.breakdowns.difficulty: (tracks, {}),
    leaderboards.navsim.score_plans: (like(leaderboards.NavsimPDM), {}),
    from_rows: (like(leaderboards.WaymoMotion), {}),
    compare: (like(tm.ADE), {}),
}


def cases():
    for cls in CLASSES:
        for options, variant in [({}, 0), ({}, 2), *((options, 1) for options in OPTIONS.get(cls.__name__, ()))]:
            if cls.__module__.split(".")[2] not in ("navsim", "waymo") or not options:  # the slow ones
                yield f"{cls.__name__}({options})", of_class(cls, options, variant)
    for function, (make, options) in FUNCTIONS.items():
        yield function.__name__, of_function(function, make, options)
    for name in losses.__all__:
        for options in ({}, {"margin": 0.2} if "classification" in name else {"all_steps": True}):
            loss = getattr(losses, name)
            yield (
                name,
                of_function(loss(**options).forward, heads, {})
                if inspect.isclass(loss)
                else of_function(loss, heads, options),
            )


def failure_of(run):
    want = run("cpu")
    try:
        with pretending(APPLE):
            got = run(GPU)
        assert all(isinstance(t, OnGpu) for t in tree_leaves(got) if t is not None), "a result is on the host"
        assert_close(held(got), want, equal_nan=True, rtol=1e-6, atol=1e-7, check_dtype=not APPLE)
    except Exception as error:
        ours = [frame for frame in traceback.extract_tb(error.__traceback__) if tm.__path__[0] in frame.filename]
        return f"{error!r:.200} at {ours[-1].filename}:{ours[-1].lineno}" if ours else f"{error!r:.300}"


if __name__ == "__main__":
    APPLE = sys.argv[1] == "apple"
    warnings.simplefilter("ignore")
    outcomes = [(name, failure_of(run)) for name, run in cases()]
    print(json.dumps({"cases": len(outcomes), "failures": {name: failure for name, failure in outcomes if failure}}))
