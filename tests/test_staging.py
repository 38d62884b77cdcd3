"""Small batches wait in a buffer. The contract suite checks that nothing which reads the state can tell."""

import pytest
import torch

import trajmetrics as tm
from tests.catalogue import batch
from tests.helpers import floats, on_x_axis, scored
from trajmetrics.leaderboards import ArgoverseMultiWorld, WaymoMotion


def at_once(metric, batches):
    for inputs in batches:
        metric.accumulate(metric.measure(**inputs))
    return floats(metric.compute())


def staged(metric, batches):
    for inputs in batches:
        metric.update(**inputs)
    return floats(metric.compute())


@pytest.mark.parametrize("cls", [tm.JointMinFDE, ArgoverseMultiWorld, tm.AgentCollisionRate])
@pytest.mark.parametrize("scenes", [[0, 0, 1, 1, 1], [10**15, 7, 10**15, 7, 2**62]])
def test_each_batch_numbers_its_scenes_by_itself(cls, scenes):
    def one(rows):
        paths = {"pred_xyz": torch.randn(rows, 6, 4, 2), "gt_xyz": torch.randn(rows, 4, 2)}
        return paths | {"probs": torch.ones(rows, 6), "scene_index": torch.tensor(scenes[:rows])}

    batches = [one(rows) for rows in (5, 3, 5, 1, 4)]
    assert staged(cls(), batches) == at_once(cls(), batches)


def test_waymo_scenes_of_any_size_wait_together():
    batches = [batch(WaymoMotion, 1, seed=seed) for seed in range(12)]
    for groups, inputs in zip([2, 4, 1, 3] * 3, batches):
        inputs |= {name: value[:, :groups] for name, value in inputs.items() if name.startswith("prediction")}
        spare = {name: value for name, value in inputs.items() if not name.startswith("prediction")}
        inputs |= {name: torch.cat([value, value[:, :groups]], 1) for name, value in spare.items()}
    assert staged(WaymoMotion(), batches) == at_once(WaymoMotion(), batches)


def test_one_sample_without_a_batch_axis_is_not_joined_with_the_next():
    batches = [{"pred_xyz": torch.randn(4, 4, 2), "gt_xyz": torch.randn(4, 2)} for _ in range(3)]  # K equals T
    assert staged(tm.MinADE(), batches) == at_once(tm.MinADE(), batches)


@pytest.mark.parametrize("options", [{}, {"timestep_horizons": ()}])
def test_memory_stays_within_a_few_megabytes_and_keeps_no_graph(options):
    metric, pred, gt = tm.MinFDE(**options), torch.randn(40, 6, 60, 2, requires_grad=True), torch.randn(40, 60, 2)
    with torch.inference_mode():
        want = floats(tm.MinFDE(**options)(pred, gt))
        metric.update(pred, gt)
        metric.update(pred, gt)
    for _ in range(200):
        metric.update(pred * 1, gt.numpy())
    buffers = metric._stage.buffers.values()
    assert 0 < sum(buffer.numpy().nbytes for buffer in buffers) <= 2**22
    assert floats(metric.compute()) == want


def test_a_changed_attribute_applies_from_then_on():
    class Scaled(tm.ForecastMetric):
        factor, stages = 1, True

        def per_sample(self, errors):
            return self.factor * errors.fde.amin(-2)

    metric, inputs = Scaled(), (on_x_axis([[2]]), torch.zeros(1, 1, 2))
    for _ in range(3):
        metric.update(*inputs)
    metric.factor = 5
    assert scored(metric, *inputs) == {"scaled": 4}


def test_a_users_own_scoring_waits_only_if_it_says_so():
    class Picky(tm.MissRate):
        def per_sample(self, errors):
            if errors.worst.max() > 100:
                raise ValueError("diverged")
            return errors.worst.amin(-2)

    class Hasty(Picky):
        stages = True

    metric, inputs = Picky(), {"pred_xyz": on_x_axis([[[3, 1]]]), "gt_xyz": torch.zeros(1, 2, 2)}
    assert (staged(metric, [inputs] * 3), staged(Hasty(), [inputs] * 3)) == ({"miss_rate": 3}, {"miss_rate": 3})
    with pytest.raises(ValueError, match="diverged"):
        metric.update(100 * inputs["pred_xyz"], inputs["gt_xyz"])
    assert floats(metric.compute()) == {"miss_rate": 3}


def test_an_interrupted_scoring_loses_nothing(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    metric = tm.ADE()
    for error in (1, 2, 6):
        metric.update(on_x_axis([[error]]), torch.zeros(1, 1, 2))
    with monkeypatch.context() as patch:
        patch.setattr(tm.ADE, "per_sample", lambda *_: interrupt())
        with pytest.raises(KeyboardInterrupt):
            metric.compute()
    assert floats(metric.compute()) == {"ade": 3}


@pytest.mark.parametrize("attributes", [{}, {"stages": True}])
def test_a_users_prepare_gets_whole_paths(attributes):
    class FirstStep:
        def prepare(self, forecast):
            return forecast.changed(pred=forecast.pred[..., :1, :], gt=forecast.gt[..., :1, :])

    metric = type("Early", (FirstStep, tm.MinFDE), attributes)(timestep_horizons=())
    inputs = {"pred_xyz": on_x_axis([[[1, 7]]]), "gt_xyz": torch.zeros(1, 2, 2)}
    assert metric.stages == bool(attributes)
    assert staged(metric, [inputs] * 3) == {"min_fde": 1}
