"""The contract on real process groups: idle, uneven and differently shaped ranks."""

import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics import MetricCollection

from tests.catalogue import CLASSES, apply, batch, new
from tests.helpers import NAN, floats, ignore_advice, needs_cuda, on_x_axis, scored
from tests.ranks import on_ranks
from trajmetrics import ADE, FDE, DisplacementMetrics, MetricWarning, MissRate
from trajmetrics.distributed import EvalSampler
from trajmetrics.leaderboards import WaymoMotion

pytestmark = ignore_advice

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


def disagreements(rank):
    def one(*errors):
        return on_x_axis(errors)[:, None], torch.zeros(len(errors), 1, 2)

    results, pairs = {}, {"order": [ADE(), FDE()], "size": [ADE(), DisplacementMetrics(k=(1, 2), error_bars=True)]}
    for name, metrics in (pairs | {"options": [MissRate(), MissRate(threshold=1)]}).items():
        for metric in metrics:
            metric.update(*one(2.0))
        with pytest.raises(ValueError, match="same order"):
            metrics[rank > 0].compute()
        results[name] = floats(metrics[0].compute())

    gathered, apart = MissRate(error_bars=True), MissRate(error_bars=True)
    with pytest.warns(MetricWarning, match="sync_on_compute=False"):
        results["gathered"] = scored(gathered, *one(1.0, 4.0))
    twins = MetricCollection({name: ADE(scalar=name, error_bars=True) for name in ("ade", "ade_n")})
    for _ in range(2):
        twins.reset()
        with pytest.warns(MetricWarning, match="same samples"):
            results["gathered twins"] = scored(twins, *one(1.0, 4.0))
    padded = on_x_axis([[rank, -1]]), on_x_axis([[0, -1]]), [[True, False]]
    results["same padding"] = scored(ADE(error_bars=True), *padded)["ade_n"]
    return results | {"equal rates": scored(apart, *one(1.0 / 2**rank, 4.0 * 2**rank))}


def resumed(rank):
    metric, loaded = WaymoMotion(), WaymoMotion()
    metric.persistent(True)
    metric.update(**batch(WaymoMotion, seed=rank))
    with metric.sync_context():
        saved = metric.state_dict()
    if rank == 0:
        loaded.load_state_dict(saved)
    return scored(loaded, **batch(WaymoMotion, seed=10 + rank))


class WithOwnStates(ADE):
    def __init__(self):
        super().__init__()
        self.add_state("most_rows", torch.tensor(0), dist_reduce_fx="max")
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, pred, gt):
        super().update(pred, gt)
        self.most_rows = self.most_rows.clamp_min(len(pred))
        self.rows.append(torch.tensor([len(pred)]))

    def compute(self):
        return super().compute(), self.most_rows.item(), self.rows.tolist()


def own_states(rank):
    metric = WithOwnStates()
    metric.update(torch.ones(3 + rank, 1, 2), torch.ones(3 + rank, 1, 2))
    return metric.compute()[1:]


def work(rank, world_size):
    results = {}
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", MetricWarning)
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
    results |= disagreements(rank) | {"resumed": resumed(rank), "own state": own_states(rank)}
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
        # Average precision also gathers its scores: their sizes, then the scores.
        assert results[cls, "collectives"] == (0, 3 if cls.__name__ == "WaymoMotion" else 1)


def test_the_sampler_repeats_nothing_and_sync_can_be_turned_off(ranks):
    assert [results["sampled"] for results in ranks] == [{"ade": 2}] * len(ranks)
    assert [results["local"] for results in ranks] == [{"ade": rank} for rank in range(len(ranks))]


def test_ranks_that_compute_different_metrics_are_refused_and_lose_nothing(ranks):
    for results in ranks:
        assert (results["order"], results["size"], results["options"]) == ({"ade": 2}, {"ade": 2}, {"miss_rate": 0})


def test_the_same_samples_on_every_rank_give_no_count_but_equal_rates_do(ranks):
    for results in ranks:
        refused = {"miss_rate": 0.5, "miss_rate_sem": NAN, "miss_rate_n": NAN}
        assert results["gathered"] == pytest.approx(refused, nan_ok=True)
        assert results["gathered twins"] == pytest.approx({"ade": 2.5, "ade_n": NAN}, nan_ok=True)
        assert results["same padding"] == len(ranks)
        assert results["equal rates"]["miss_rate_n"] == 2 * len(ranks)


def test_a_state_saved_while_synced_goes_on(ranks):
    metric = WaymoMotion()
    for seed in [*range(len(ranks)), *range(10, 10 + len(ranks))]:
        metric.update(**batch(WaymoMotion, seed=seed))
    assert [results["resumed"] for results in ranks] == [floats(metric.compute())] * len(ranks)


def test_a_subclass_reduces_its_own_states_as_it_declares(ranks):
    rows = list(range(3, 3 + len(ranks)))
    assert [results["own state"] for results in ranks] == [(max(rows), rows)] * len(ranks)


def work_on_cuda(rank, world_size):
    return {cls: scored(new(cls).cuda(), **apply(torch.Tensor.cuda, batch(cls))) for cls in CLASSES}


@needs_cuda
def test_nccl_at_one_rank(tmp_path):
    for cls, values in on_ranks(work_on_cuda, 1, tmp_path, "nccl")[0].items():
        assert values == pytest.approx(scored(new(cls), **batch(cls)), rel=1e-5, abs=1e-6)
