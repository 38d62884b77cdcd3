import math
import statistics
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests import oracle
from tests.helpers import scored
from trajmetrics import ADE, FDE, DisplacementMetrics, MinADE, MinFDE
from trajmetrics.functional import compute_minade, compute_minfde

pytestmark = pytest.mark.filterwarnings("ignore:.*(Is valid_mask inverted|has k=)")

FUNCTIONS = {"min_ade": compute_minade, "min_fde": compute_minfde}


@st.composite
def cases(draw):
    b, n, k, t = (draw(st.integers(1, most)) for most in (5, 3, 7, 9))
    torch.manual_seed(draw(st.integers(0, 2**31)))
    seen = draw(st.sampled_from([None, 0.3, 0.8]))
    return SimpleNamespace(
        pred=5 * torch.randn(b, n, k, t, draw(st.sampled_from([2, 3, 5])), dtype=torch.float64),
        gt=5 * torch.randn(b, t, draw(st.sampled_from([2, 3])), dtype=torch.float64),
        mask=None if seen is None else torch.rand(b, t) < seen,
        scores=torch.randint(4, (b, n, k)).double() if draw(st.booleans()) else None,  # with many ties
        options={
            "timestep_horizons": draw(st.lists(st.integers(1, 10), max_size=3, unique=True)),
            "time_step": 1.0,
            "k": draw(st.none() | st.integers(1, 8)),
            "select": draw(st.sampled_from([None, "ade", "fde", "horizon"])),
        },
    )


def minima(case, **changes):
    case = SimpleNamespace(**{**vars(case), **changes})
    inputs = {"valid_mask": case.mask, "logits": case.scores, **case.options}
    return compute_minade(case.pred, case.gt, **inputs) | compute_minfde(case.pred, case.gt, **inputs)


def expected(name, case):
    lists = [None if t is None else t.tolist() for t in (case.pred, case.gt, case.mask, case.scores)]
    return oracle.per_sample(name, *lists, *(case.options[key] for key in ("timestep_horizons", "k", "select")))


@given(cases(), st.booleans())
def test_functions_equal_the_plain_loops(case, with_grad):
    want = {
        key: torch.tensor([math.nan if value is None else value for value in values], dtype=torch.float64)
        for name in FUNCTIONS
        for key, values in expected(name, case).items()
    }
    assert_close(minima(case, pred=case.pred.requires_grad_(with_grad)), want, equal_nan=True, rtol=0, atol=1e-12)


@given(cases())
def test_classes_equal_the_plain_loops(case):
    apart = {}
    for name, cls in {"ade": ADE, "fde": FDE, "min_ade": MinADE, "min_fde": MinFDE}.items():
        found = {key: [v for v in values if v is not None] for key, values in expected(name, case).items()}
        values = scored(cls(**case.options), case.pred, case.gt, case.mask, logits=case.scores)
        assert values == pytest.approx({key: statistics.fmean(v) for key, v in found.items() if v}, abs=1e-9, rel=0)
        apart |= values
    assert scored(DisplacementMetrics(**case.options), case.pred, case.gt, case.mask, logits=case.scores) == apart


@given(cases(), st.floats(-math.pi, math.pi), st.floats(-1e4, 1e4))
def test_rigid_motion_changes_nothing(case, angle, shift):
    turn = torch.tensor([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]], dtype=torch.float64)
    moved = minima(case, pred=case.pred[..., :2] @ turn + shift, gt=case.gt[..., :2] @ turn + shift)
    assert_close(moved, minima(case), equal_nan=True)


@given(cases())
def test_mode_order_changes_nothing(case):
    scores, order = torch.randn(case.pred.shape[:3]), torch.randperm(case.pred.shape[2])
    shuffled = minima(case, pred=case.pred[:, :, order], scores=scores[:, :, order])
    assert_close(shuffled, minima(case, scores=scores), equal_nan=True, rtol=0, atol=0)


@given(cases(), st.sampled_from([math.nan, math.inf, 0.0, -1.0, 1e30]))
def test_what_lies_under_the_mask_changes_neither_value_nor_gradient(case, filler):
    mask = torch.rand(case.gt.shape[:2]) < 0.6

    def values_and_gradient(pred, gt):
        values = minima(case, pred=pred.requires_grad_(), gt=gt, mask=mask)
        gradient = torch.autograd.grad(torch.stack(list(values.values())).nansum(), pred)[0]
        assert gradient.isfinite().all()
        return values, gradient, minima(case, pred=pred.detach(), gt=gt, mask=mask)

    filled = case.pred.where(mask[:, None, None, :, None], filler), case.gt.where(mask[..., None], filler)
    assert_close(values_and_gradient(*filled), values_and_gradient(case.pred, case.gt), equal_nan=True, rtol=0, atol=0)


@given(cases(), st.sampled_from([torch.float32, torch.float64]))
def test_batching_changes_no_bit(case, dtype):
    def inputs(rows):
        tensors = {"pred_xyz": case.pred.to(dtype), "gt_xyz": case.gt.to(dtype)}
        tensors |= {"valid_mask": case.mask, "logits": case.scores}
        return {name: tensor[rows] for name, tensor in tensors.items() if tensor is not None}

    one_by_one = DisplacementMetrics(**case.options)
    for row in torch.randperm(len(case.gt)).tolist():
        values = scored(one_by_one, **inputs([row]))
    assert values == scored(DisplacementMetrics(**case.options), **inputs(slice(None)))


@given(cases())
def test_more_modes_never_worsen_a_minimum(case):
    options = {**case.options, "k": None, "select": "horizon", "disable_summary": True}
    fewer = minima(case, pred=case.pred[:, :, :2], scores=None, options=options)
    for key, value in minima(case, options=options).items():
        assert not (value > fewer[key]).any()
