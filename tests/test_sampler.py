import pytest

from trajmetrics.distributed import EvalSampler


@pytest.mark.parametrize("size", [0, 1, 2, 11, 12])
@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_each_sample_goes_to_exactly_one_rank(size, ranks):
    samplers = [EvalSampler(range(size), ranks, rank) for rank in range(ranks)]
    assert sorted(index for sampler in samplers for index in sampler) == list(range(size))
    assert [len(sampler) for sampler in samplers] == [len(list(sampler)) for sampler in samplers]


def test_without_a_process_group_it_gives_everything():
    assert list(EvalSampler("abc")) == [0, 1, 2]


def test_a_dataset_without_a_length_is_refused():
    with pytest.raises(TypeError, match="length"):
        EvalSampler(iter("abc"))


@pytest.mark.parametrize("rank", [-1, 2])
def test_a_rank_that_does_not_exist_is_refused(rank):
    with pytest.raises(ValueError, match="there are 2 ranks"):
        EvalSampler("abc", 2, rank)
