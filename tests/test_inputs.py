import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.helpers import scored
from trajmetrics import DisplacementMetrics, MinFDE
from trajmetrics.functional import compute_ade, compute_fde, compute_minade


@pytest.mark.parametrize(
    ("pred", "gt"),
    [((2, 3, 4, 5, 2), (2, 5, 2)), ((2, 4, 5, 2), (2, 5, 2)), ((2, 3, 4, 5, 2), (2, 3, 5, 2)), ((4, 5, 2), (5, 2))],
)
def test_results_are_shaped_like_the_prediction(pred, gt):
    for function in (compute_ade, compute_fde):
        assert function(torch.ones(pred), torch.ones(gt)).shape == pred[:-2]
        assert function(torch.ones(gt), torch.ones(gt)).shape == gt[:-2]
    assert compute_minade(torch.ones(pred), torch.ones(gt))["min_ade"].shape == gt[:-2]


@pytest.mark.parametrize(
    ("pred", "gt", "cause"),
    [
        ((8, 6, 60, 2), (8, 1, 2), "nothing broadcasts"),
        ((8, 6, 60, 2), (1, 60, 2), "nothing broadcasts"),
        ((6, 8, 60, 2), (8, 60, 2), "modes first"),
        ((60, 8, 6, 2), (8, 60, 2), "time first"),
        ((8, 6, 60, 2), (60, 8, 2), "time first"),
        ((8, 6, 60, 2), (8, 110, 2), "history"),
        ((8, 6, 60, 2), (8, 1, 60, 2), "size 1"),
        ((8, 60, 2), (8, 6, 60, 2), "swapped"),
        ((8, 25, 6, 2), (8, 25, 2), r"broadcasts. If pred_xyz has its modes after time.*transpose\(-3, -2\)"),
        ((8, 6, 2, 30), (8, 30, 2), "channels first"),
    ],
)
def test_shape_errors_give_both_shapes_and_the_cause(pred, gt, cause):
    with pytest.raises(ValueError, match=cause) as error:
        compute_ade(torch.zeros(pred), torch.zeros(gt))
    assert str(pred) in str(error.value)
    assert str(gt) in str(error.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"valid_mask": torch.ones(2, 5, 1)}, "spare axis"),
        ({"valid_mask": torch.ones(2)}, "valid_mask"),
        ({"probs": torch.ones(2, 3), "logits": torch.ones(2, 3)}, "not both"),
        ({"probs": torch.ones(3)}, "probs"),
        ({"scene_index": torch.zeros(3).long()}, "scene_index"),
        ({"scene_index": torch.zeros(2)}, "integers"),
        ({"gt_xyz": torch.zeros(2, 5, 2).bfloat16()}, "bf16-true"),
        ({"gt_xyz": torch.zeros(2, 5, 2).half()}, "bf16-mixed"),
        ({"gt_xyz": torch.zeros(2, 5, 1)}, "x and y"),
        ({"pred_xyz": torch.zeros(2, 0, 5, 2)}, "no mode"),
        ({"pred_xyz": torch.zeros(5)}, "steps and channels"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        MinFDE().update(**{"pred_xyz": torch.zeros(2, 3, 5, 2), "gt_xyz": torch.zeros(2, 5, 2), **change})


@pytest.mark.parametrize(
    "options",
    [
        {"timestep_horizons": (0, 5)},
        {"timestep_horizons": (1.5,)},
        {"time_step": 0},
        {"time_step": "0.1"},
        {"k": 0},
        {"k": ()},
        {"select": "best"},
        {"dist_sync_on_step": True},
        {"horizons": (5,)},
    ],
)
def test_bad_options_are_refused_at_construction(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MinFDE(**options)


def test_extra_channels_are_ignored_unless_all_are_asked_for():
    pred, gt = torch.randn(2, 3, 4, 5), torch.randn(2, 4, 3)
    assert torch.equal(compute_ade(pred, gt), compute_ade(pred[..., :2].clone(), gt[..., :2].clone()))
    with pytest.raises(ValueError, match="equal D"):
        compute_ade(pred, gt, only_xy=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int32])
def test_predictions_are_widened_before_subtracting(dtype):
    pred, gt = torch.tensor([[[1000, 0]]]).to(dtype), torch.tensor([[1000.25, 0]])
    assert_close(compute_ade(pred, gt), torch.tensor([0.25]))
    assert scored(MinFDE(), pred, gt) == {"min_fde": 0.25}


def test_large_integer_coordinates_lose_nothing():
    assert compute_fde(np.array([[500_000_001, 0]]), np.array([[500_000_000, 0]])) == 1


def test_a_mask_in_the_wrong_place_is_named():
    pred, mask = torch.zeros(2, 5, 2), torch.ones(2, 5).bool()
    for function in (compute_ade, compute_minade):
        with pytest.raises(ValueError, match="valid_mask="):
            function(pred, pred, mask)
    with pytest.raises(ValueError, match="masked array"):
        compute_ade(pred, np.ma.masked_equal(pred.numpy(), 0))


def test_float64_is_kept():
    pred = torch.tensor([[[4e6 + 1e-3, 0]]], dtype=torch.float64)
    metric = MinFDE()
    metric.update(pred, torch.tensor([[4e6, 0]], dtype=torch.float64))
    assert_close(metric.compute()["min_fde"], torch.tensor(1e-3, dtype=torch.float64), rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32, torch.bfloat16])
def test_any_nonzero_mask_entry_means_observed(dtype):
    pred, gt, mask = torch.randn(9, 3, 12, 2), torch.randn(9, 12, 2), torch.rand(9, 12) > 0.4
    assert scored(DisplacementMetrics(), pred, gt, (mask * 2).to(dtype)) == scored(
        DisplacementMetrics(), pred, gt, mask
    )


def test_arrays_and_strided_tensors_give_the_same_bits():
    pred, gt = torch.randn(40, 3, 12, 2), torch.randn(40, 12, 2)
    reversed_view = np.ascontiguousarray(pred.numpy()[:, ::-1])[:, ::-1]
    read_only = gt.numpy().copy()
    read_only.flags.writeable = False
    time_first = pred.movedim(2, 0).contiguous().movedim(0, 2)
    assert torch.equal(compute_ade(reversed_view, read_only), compute_ade(pred, gt))
    assert torch.equal(compute_ade(time_first, gt), compute_ade(pred, gt))


def test_one_huge_scene_is_split_among_its_agents(small_pieces):
    pred, gt = torch.randn(2, 3, 30, 12, 2).transpose(1, 2), torch.randn(2, 30, 12, 2)
    assert_close(compute_ade(pred, gt), (pred - gt[:, :, None]).norm(dim=-1).mean(-1))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_wide_unsigned_arrays_are_read_as_their_values(dtype):
    pred, gt, mask = (np.array(v, dtype) for v in ([[[0, 0], [0, 0]]], [[[40000, 0], [9, 9]]], [[1, 0]]))
    assert scored(MinFDE(), pred, gt, mask) == {"min_fde": 40000}
