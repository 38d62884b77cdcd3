"""The contract on real process groups: idle, uneven and differently shaped ranks."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.catalogue import CLASSES, apply, batch, new
from tests.helpers import floats, needs_cuda, on_x_axis, scored
from tests.ranks import on_ranks
from trajmetrics import ADE
from trajmetrics.distributed import EvalSampler

# The (items, variant) of each batch, for each rank.
SCHEDULES = {
    "idle": [[(5, 0)], [], []],
    "uneven": [[(1, 0)], [(6, 0), (2, 0), (3, 0)], [(4, 0), (4, 0)]],
    "shapes": [[(3, 0)], [(4, 1)], [(2, 2)]],
    "no data": [[], [], []],
}


class Collectives(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function.namespace == "c10d"
        return function(*args, **(kwargs or {}))


def feed(call, cls, schedule, rank):
    for step, (items, variant) in enumerate(SCHEDULES[schedule][rank]):
        call(**batch(cls, items, variant, seed=10 * rank + step))


def work(rank, world_size):
    results = {}
    for cls in CLASSES:
        for schedule in SCHEDULES:
            metric = new(cls)
            feed(metric.update, cls, schedule, rank)
            results[cls, schedule] = floats(metric.compute())
        metric = new(cls)
        with Collectives() as in_forward:
            feed(metric, cls, "idle", rank)
        with Collectives() as in_compute:
            metric.compute()
        results[cls, "collectives"] = in_forward.count, in_compute.count
        feed(metric.update, cls, "idle", rank)  # rank 0 alone goes on
        results[cls, "again"] = floats(metric.compute())

    errors, sampled, local = on_x_axis([[4], [1], [1]]), ADE(), ADE(sync_on_compute=False)
    for index in EvalSampler(errors):
        sampled.update(errors[index], torch.zeros(1, 2))
    results["sampled"] = floats(sampled.compute())
    results["local"] = scored(local, on_x_axis([rank]), torch.zeros(1, 2))
    return results


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, tmp_path_factory):
    return on_ranks(work, request.param, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("cls", CLASSES)
def test_every_rank_gets_the_bits_of_one_process(ranks, cls):
    for schedule in SCHEDULES:
        metric = new(cls)
        for rank in range(len(ranks)):
            feed(metric.update, cls, schedule, rank)
        assert [results[cls, schedule] for results in ranks] == [floats(metric.compute())] * len(ranks)


@pytest.mark.parametrize("cls", CLASSES)
def test_compute_runs_one_collective_and_can_be_repeated(ranks, cls):
    metric = new(cls)
    feed(metric.update, cls, "idle", 0)
    feed(metric.update, cls, "idle", 0)
    for results in ranks:
        assert results[cls, "again"] == floats(metric.compute())
        # Average precision also gathers its scores: a barrier, their sizes, the scores.
        assert results[cls, "collectives"] == (0, 4 if cls.__name__ == "WaymoMotion" else 1)


def test_the_sampler_repeats_nothing_and_sync_can_be_turned_off(ranks):
    assert [results["sampled"] for results in ranks] == [{"ade": 2}] * len(ranks)
    assert [results["local"] for results in ranks] == [{"ade": rank} for rank in range(len(ranks))]


def work_on_cuda(rank, world_size):
    return {cls: scored(new(cls).cuda(), **apply(torch.Tensor.cuda, batch(cls))) for cls in CLASSES}


@needs_cuda
def test_nccl_at_one_rank(tmp_path):
    for cls, values in on_ranks(work_on_cuda, 1, tmp_path, "nccl")[0].items():
        assert values == pytest.approx(scored(new(cls), **batch(cls)), rel=1e-5, abs=1e-6)
