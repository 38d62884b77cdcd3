"""The schedule on more ranks than can be started here: threads stand in for them."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from torch.utils.data import DataLoader, DistributedSampler

from trajmetrics.lightning import schedule


def schedules(monkeypatch, loaders):
    local, barrier, shared = threading.local(), threading.Barrier(len(loaders), timeout=20), [None] * len(loaders)

    def all_gather_object(everyone, mine):
        shared[local.rank] = mine
        barrier.wait()
        everyone[:] = shared

    def run(rank):
        local.rank = rank
        return schedule.make_schedule(loaders[rank], len(loaders[rank]), epoch=3)

    group = {"is_initialized": lambda: True, "get_rank": lambda: local.rank, "get_world_size": lambda: len(loaders)}
    monkeypatch.setattr(schedule, "dist", SimpleNamespace(all_gather_object=all_gather_object, **group))
    with ThreadPoolExecutor(len(loaders)) as pool:
        return list(pool.map(run, range(len(loaders))))


def sharded(size, batch_size, ranks, rank, shuffle=False):
    return DataLoader(range(size), batch_size, sampler=DistributedSampler(range(size), ranks, rank, shuffle))


def scored(plans):
    return sorted(i for plan in plans for n, batch in enumerate(plan.batches) if n not in plan.repeats for i in batch)


@pytest.mark.parametrize("ranks", [3, 8])
def test_each_item_is_scored_once_in_batches_of_equal_shapes(monkeypatch, ranks):
    for size, batch_size, shuffle in itertools.product([1, 2, 7, 9, 24, 25, 41], [1, 3, 64], [False, True]):
        loaders = [sharded(size, batch_size, ranks, rank, shuffle) for rank in range(ranks)]
        plans = schedules(monkeypatch, loaders)
        assert scored(plans) == list(range(size))
        assert len({tuple(map(len, plan.batches)) for plan in plans}) == 1
        assert len(plans[0].batches) <= len(loaders[0]) + (size % ranks > 0)


def test_processes_that_share_a_model_are_not_each_others_repeats(monkeypatch):
    plans = schedules(monkeypatch, [sharded(7, 3, 2, rank // 2) for rank in range(4)])
    assert scored(plans[::2]) == scored(plans[1::2]) == list(range(7))


def test_each_node_may_have_a_dataset_of_its_own(monkeypatch):
    plans = schedules(monkeypatch, [sharded(size, 3, 2, rank) for size in (7, 9) for rank in range(2)])
    assert (scored(plans[:2]), scored(plans[2:])) == (list(range(7)), list(range(9)))
