"""Input that would put agents into the wrong subset, or into none, in silence."""

import pytest
import torch

from trajmetrics.breakdowns import difficulty, manoeuvre

both = pytest.mark.parametrize("breakdown", [difficulty, manoeuvre])
PATH = torch.arange(40.0).view(1, 40, 1) * torch.tensor([1.0, 0.0])
UTM = torch.tensor([585000.0, 4477000.0])


def found(subsets):
    return [name for name, members in subsets.items() if members.all()]


@both
@pytest.mark.parametrize("name", ["valid_mask", "history_mask"])
def test_an_additive_mask_is_refused(breakdown, name):
    mask = torch.zeros(1, 20).index_fill(1, torch.tensor(3), -torch.inf)
    with pytest.raises(ValueError, match="additive"):
        breakdown(*PATH.split(20, 1), **{name: mask})
    assert found(breakdown(*PATH.split(20, 1), **{name: (mask == 0).float()})) in (["easy"], ["straight"])


@both
def test_float32_far_from_the_origin_is_refused_unless_it_is_padding(breakdown):
    with pytest.raises(ValueError, match="from the origin"):
        breakdown(*(PATH + UTM).split(20, 1))
    assert found(breakdown(*(PATH.double() + UTM).split(20, 1))) in (["easy"], ["straight"])
    history, future = PATH.index_fill(1, torch.tensor(39), 1e9).split(20, 1)
    assert found(breakdown(history, future, future[..., 0] < 1e9)) in (["easy"], ["straight"])


@both
def test_a_history_with_channels_first_is_refused(breakdown):
    with pytest.raises(ValueError, match=r"history .* channels first"):
        breakdown(PATH[:, :20].transpose(1, 2), PATH[:, 20:])


@both
def test_a_history_in_16_bits_is_refused(breakdown):
    history, future = (PATH + 1000).split(20, 1)
    with pytest.raises(ValueError, match=r"history is torch\.bfloat16"):
        breakdown(history.bfloat16(), future)


@both
def test_nonzero_means_observed_as_in_the_metrics(breakdown):
    mask = -torch.ones(1, 20, dtype=torch.int8)
    assert found(breakdown(*PATH.split(20, 1), mask, history_mask=mask)) in (["easy"], ["straight"])
