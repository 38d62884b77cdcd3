"""Metrics as users write them, and ours with scalar=True among torchmetrics' wrappers."""

import pickle
import sys
import traceback

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics import MetricCollection, MetricTracker
from torchmetrics.wrappers import BootStrapper, MinMaxMetric

import trajmetrics as tm
from tests.catalogue import batch
from tests.helpers import floats, on_x_axis, scored
from trajmetrics.leaderboards import Argoverse, WaymoMotion


class Within(tm.ForecastMetric):
    def __init__(self, radius=1.0, **options):
        super().__init__(**options)
        self.radius = radius

    def per_sample(self, errors):
        return (errors.fde <= self.radius).float().mean(-2)


class Forgetful(tm.TrajectoryMetric):
    def __init__(self, limit=1.0, **options):
        super().__init__(["above"], {}, **options)
        self.limit = limit

    def measure(self, pred, gt):
        return tm.Scores(("above",), (pred[..., 0, :1] > self.limit).float())


class Four(tm.ForecastMetric):
    names, final_names = ("ade", "fde"), ("fde",)

    def per_sample(self, errors):
        return {
            "fde": errors.at_ends(errors.per_step).mean(-2),
            "ade": errors.mean_over_steps(errors.per_step).mean(-2),
        }


def errors(*values):
    return on_x_axis([[value] for value in values]), torch.zeros(len(values), 1, 2)


def test_a_short_metric_gets_masks_k_horizons_and_subsets():
    metric = Within(2.5, k=(1, 2), timestep_horizons=(1, 2), time_step=0.5, subsets=("a",))
    modes = on_x_axis([[[9, 0, 1], [1, 0, 3], [0, 0, 0]]])
    values = scored(metric, modes, torch.zeros(1, 3, 2), [[1, 0, 1]], logits=[[1, 2, 0]], subset=["a"])
    want = {"within/k=1": 0, "within/k=1/by_t=0.5": 1, "within/k=2": 0.5, "within/k=2/by_t=0.5": 0.5}
    assert values == want | {f"{key}/subset=a": value for key, value in want.items()}


def test_a_dict_gives_each_name_its_own_samples():
    inputs, options = batch(tm.ADE, variant=2), {"k": 3, "error_bars": True}
    assert scored(Four(**options), **inputs) == scored(tm.ADE(**options), **inputs) | scored(
        tm.FDE(**options), **inputs
    )


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda errors: errors.fde, r"\[S, N, H\]"),
        (lambda errors: errors.fde.min(-2), "a tensor or a dict"),
        (lambda errors: errors.mean_over_steps(errors.per_step.amin(2)), r"\[S, N, K, T\]"),
        (lambda errors: errors.mean_over_steps(errors.per_step.diff()).mean(2), r"\[S, N, K, T\]"),
        (lambda errors: errors.mean_over_steps(errors.per_step.unsqueeze(2)), r"\[S, N, K, T\]"),
        (lambda errors: errors.at_ends(errors.per_step.amin(2)), r"\[S, N, K, T\]"),
        (lambda errors: {"other": errors.fde.amin(-2)}, "names"),
        (lambda errors: (errors.ade + errors.fde).amin(-2), "final_names"),
    ],
)
def test_a_formula_that_cannot_be_read_is_refused_at_once(formula, cause):
    with pytest.raises(ValueError, match=cause):
        type("Mine", (tm.ForecastMetric,), {"per_sample": staticmethod(formula)})().update(**batch(tm.ADE))


@pytest.mark.parametrize(("cls", "key", "want"), [(Within, "within", (0.5, 1)), (Forgetful, "above", (0.5, 0))])
def test_a_forgotten_setting_cannot_merge_two_metrics(cls, key, want):
    collection = MetricCollection({"a": cls(), "b": cls(3.0)})
    collection.update(*errors(0))
    assert scored(collection, *errors(2)) == {f"a_{key}": want[0], f"b_{key}": want[1]}
    saved = collection["a"]
    saved.persistent(True)
    with pytest.raises(RuntimeError, match=r"saved by .* into .*=3\b"):
        cls(3.0).load_state_dict(saved.state_dict())


class Plain:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    "make",
    [
        float,
        torch.tensor,
        np.float32,
        Plain,
        lambda v: [v],
        lambda v: {"v": v},
        lambda v: torch.full((500,), v),
        lambda v: lambda: v,
    ],
)
def test_arguments_of_any_kind_tell_metrics_apart_by_their_content(make):
    assert Within(make(2.0)).state_name == Within(radius=make(2.0)).state_name != Within(make(3.0)).state_name


def test_the_spelling_of_an_option_is_no_part_of_the_identity():
    metric = tm.MissRate(k=6, threshold=3)
    metric.merge_state(tm.MissRate(k=[6], threshold=3.0, disable_summary=False, flat_keys=True, sync_on_compute=False))
    assert Within(1, scalar=True).state_name == Within().state_name


@pytest.mark.parametrize("rows", [2, 40_000])
def test_the_formula_lies_at_most_twelve_frames_down(rows):
    depths = []

    class Depth(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "sub.Tensor":
                files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
                depths.append(sum(file.startswith(tm.__path__[0]) for file in files))
            return function(*args, **(kwargs or {}))

    metric, inputs = tm.MinFDE(), (torch.zeros(rows, 20, 5, 2), torch.zeros(rows, 5, 2))
    with Depth():
        metric.update(*inputs)
        metric.update(*inputs)
        metric.compute()
    assert 0 < max(depths) <= 12


def test_scalar_takes_the_only_whole_path_key():
    modes, gt = on_x_axis([[[0, 3], [2, 2]]]), torch.zeros(1, 2, 2)
    assert tm.MinFDE(scalar=True, k=2, timestep_horizons=1, error_bars=True, subsets=("a",))(modes, gt) == 2
    assert tm.MinFDE(scalar="min_fde/by_t=0.1", timestep_horizons=1, flat_keys=True)(modes, gt) == 0
    for several in (lambda: tm.MinFDE(k=(1, 6), scalar=True), lambda: Argoverse(scalar=True)):
        with pytest.raises(ValueError, match="min_fde/k=6"):
            several()
    assert [WaymoMotion(scalar=key).higher_is_better for key in ("soft_map", "min_ade/subset=vehicle")] == [True, False]


def test_a_scalar_metric_is_an_ordinary_one():
    def ade():
        return tm.ADE(scalar=True)

    tracker, extremes = MetricTracker(ade(), maximize=None), MinMaxMetric(ade())
    for epoch in ([4, 6], [1, 3], [7]):
        tracker.increment()
        tracker.update(*errors(*epoch))
    assert tracker.best_metric(return_step=True) == (2, 1)
    extremes.update(*errors(1, 3))
    assert floats(extremes.compute()) == {"raw": 2, "min": 2, "max": 2}
    assert (100 * ade() + tm.FDE(scalar=True))(*errors(1, 3)) == 202
    assert scored(MetricCollection({"val_ADE": ade(), "val_FDE": tm.FDE(scalar=True)}), *errors(1, 3)) == {
        "val_ADE": 2,
        "val_FDE": 2,
    }
    assert pickle.loads(pickle.dumps(ade()))(*errors(1, 3)) == 2

    bootstrap = BootStrapper(ade(), 200, sampling_strategy="multinomial")
    for _ in range(2):
        bootstrap.update(*errors(*[1, 3] * 25))
    assert floats(bootstrap.compute()) == pytest.approx({"mean": 2, "std": 0.1}, abs=0.02)


@pytest.mark.parametrize("demand", ["unit range", "any scale", "sum to one"])
def test_a_formula_may_read_the_probabilities(demand):
    class Expected(tm.ForecastMetric):
        def per_sample(self, errors):
            return (errors.probabilities(demand).unsqueeze(-1) * errors.fde).sum(2)

    metric, inputs = Expected(), (on_x_axis([[[1], [3]]]), torch.zeros(1, 1, 2))
    assert scored(metric, *inputs, probs=[[0.25, 0.75]]) == {"expected": 2.5}
    with pytest.warns(tm.MetricWarning, match="1 input row.* logits="):
        assert np.isnan(scored(metric, *inputs, probs=[[-1.0, 2.0]])["expected"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_mixed_precision_does_not_reach_a_formula(dtype):
    class Apart(tm.ForecastMetric):
        stages = True

        def per_sample(self, errors):
            along = (errors.pred[:, :, :1] - errors.pred[:, :, 1:]) @ torch.tensor([1.0, 0.0])
            return errors.mean_over_steps(along).squeeze(2)

    metric, pred = Apart(), on_x_axis([[[1024], [-0.25]]], dtype)
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(3):  # the first is scored at once, and the others later
            metric.update(pred, torch.zeros(1, 1, 2))
    assert floats(metric.compute()) == {"apart": 1024.25}  # which 16 bits cannot hold


@pytest.mark.parametrize(
    ("name", "attributes", "cause"),
    [
        ("Mine", {"names": "mine"}, "tuple"),
        ("Mine", {"final_names": "mine"}, "tuple"),
        ("Mine", {"names": ("mean", "last"), "final_names": ("final",)}, "some of them"),
        ("ErrorStd", {}, "statistics"),
    ],
)
def test_names_that_would_be_misread_are_refused(name, attributes, cause):
    with pytest.raises(ValueError, match=cause):
        type(name, (tm.ForecastMetric,), attributes)()


def test_a_copy_made_during_a_discarded_batch_counts_later_ones():
    metric = tm.ADE()
    metric.discarding = True
    assert scored(metric.clone(), *errors(1, 3)) == {"ade": 2}
