"""The work that a GPU would be given: kernels for each update, and graphs under torch.compile."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import NAN, needs_fullgraph
from trajmetrics import DisplacementMetrics
from trajmetrics import functional as F
from trajmetrics.losses import endpoint_loss


class Kernels(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))


def inputs(batch, steps=12, groups=(2,)):
    return torch.randn(batch, *groups, 6, steps, 3), torch.randn(batch, steps, 3), torch.rand(batch, steps) > 0.3


@pytest.mark.parametrize("groups", [(), (1,), (2,)])
def test_a_staged_update_launches_one_kernel_for_each_input(groups):
    metric, (pred, gt, mask) = DisplacementMetrics(k=(1, 6)), inputs(8, 64, groups)
    logits = pred[..., 0, 0]
    for _ in range(2):
        metric.update(pred, gt, mask, logits=logits)
    with Kernels() as kernels:
        metric.update(pred, gt, mask, logits=logits)
    assert kernels.count == 4


@pytest.mark.parametrize(("masked", "budget"), [(False, 40), (True, 56)])
def test_kernels_for_a_batch_that_is_scored_at_once(masked, budget):
    metric, batch = DisplacementMetrics(), inputs(8, 64, (1,))[: 2 + masked]
    DisplacementMetrics().update(*batch)  # uploads the constants
    with Kernels() as kernels:
        metric.update(*batch)
    assert kernels.count <= budget


def everything(pred, gt, mask):
    logits = pred[..., 0, 2]
    return [
        F.compute_ade(pred, gt, valid_mask=mask),
        F.compute_fde(pred, gt, 5, valid_mask=mask),
        F.compute_minade(pred, gt, valid_mask=mask),
        F.compute_minade(pred, gt, valid_mask=mask, logits=logits, k=(1, 3), select="fde"),
        F.compute_minfde(pred, gt, time_step=0.25, valid_mask=mask),
        F.compute_miss_rate(pred, gt, mask, at="worst"),
        F.compute_brier_minfde(pred, gt, mask, logits=logits),
        F.compute_mixture_nll(pred, gt, mask, logits=logits),
        F.summarize_metric({"x": pred[:, :, 0, 0, 0]}),
        endpoint_loss(pred, gt, mask),
    ]


@needs_fullgraph
@pytest.mark.parametrize("masked", [False, True])
def test_one_whole_graph_serves_every_batch_size(masked):
    torch._dynamo.reset()
    graphs = []
    compiled = torch.compile(
        everything, fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g.forward
    )
    for batch, steps in [(7, 12), (19, 12), (5000, 14)]:
        pred, gt, mask = inputs(batch, steps)
        mask = mask if masked else None
        assert_close(compiled(pred, gt, mask), everything(pred, gt, mask), equal_nan=True)
    assert len(graphs) == 1


@needs_fullgraph
def test_the_fused_version_keeps_masks_and_nan():
    torch._dynamo.reset()
    pred, gt, mask = inputs(9)
    mask[0], pred[0, 0, 3, 11] = True, NAN
    gt = gt.where(mask[..., None], NAN)
    fused = torch.compile(F.compute_minade, fullgraph=True, dynamic=True)(pred, gt, valid_mask=mask)
    assert fused["min_ade/by_t=0.5"][0].isnan()
    assert_close(fused, F.compute_minade(pred, gt, valid_mask=mask), equal_nan=True)


@needs_fullgraph
def test_a_compiled_check_never_calls_a_nan_path_safe():
    torch._dynamo.reset()
    assert torch.compile(F.has_collision, fullgraph=True)(torch.full((3, 2), NAN), torch.zeros(3, 1, 2))
