import math

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from tests.helpers import NAN, needs_fullgraph, on_x_axis
from trajmetrics.losses import WinnerTakesAllLoss, endpoint_loss, gmm_nll_loss, mode_classification_loss

MASK = torch.tensor([[1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0]]).bool()


def outputs(*modes, dtype=torch.float64):
    """A model's outputs for four samples of four steps."""
    shape = (4, *(modes or (3,)))
    tensors = {
        "pred_xyz": 2 * torch.randn(*shape, 4, 3),
        "log_sigma": torch.randn(*shape, 4, 2),
        "rho": torch.randn(*shape, 4).tanh(),
        "logits": torch.randn(shape),
    }
    return {name: tensor.to(dtype).requires_grad_() for name, tensor in tensors.items()}


def plain_losses(out, gt, mask, all_steps, margin):
    """[B, 3] from torch's own losses and distributions, one sample at a time."""
    rows = []
    for b in range(len(gt)):
        steps = [t for t in range(gt.shape[1]) if mask[b, t]]
        if not steps:
            rows.append(torch.zeros(3, dtype=gt.dtype))
            continue
        k = (out["pred_xyz"][b, :, steps[-1], :2] - gt[b, steps[-1]]).norm(dim=-1).argmin()
        terms = []
        for t in steps if all_steps else steps[-1:]:
            mean, sigma, rho = out["pred_xyz"][b, k, t, :2], out["log_sigma"][b, k, t].exp(), out["rho"][b, k, t]
            covariance = sigma.outer(sigma) * (torch.eye(2) + rho * (1 - torch.eye(2)))
            nll = -MultivariateNormal(mean, covariance).log_prob(gt[b, t])
            terms.append(torch.stack([F.huber_loss(mean, gt[b, t], reduction="sum", delta=0.7), nll]))
        logits = out["logits"][b]
        choice = F.cross_entropy(logits, k) if margin is None else F.multi_margin_loss(logits, k, margin=margin)
        rows.append(torch.cat([torch.stack(terms).mean(0), choice.view(1)]))
    return torch.stack(rows)


def three_losses(out, gt, mask, all_steps=False, margin=None, reduction="mean"):
    pred, shared = out["pred_xyz"], {"all_steps": all_steps, "reduction": reduction}
    terms = [
        endpoint_loss(pred, gt, mask, delta=0.7, **shared),
        gmm_nll_loss(pred, out["log_sigma"], out["rho"], gt, mask, **shared),
        mode_classification_loss(out["logits"], pred, gt, mask, margin=margin, reduction=reduction),
    ]
    return torch.stack(terms, -1)


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize(("all_steps", "margin"), [(False, None), (True, 0.5)])
def test_equal_to_torch_distributions_and_losses(mask, all_steps, margin):
    out, gt = outputs(), torch.randn(4, 4, 2).double()
    want = plain_losses(out, gt, torch.ones(4, 4) if mask is None else mask, all_steps, margin)
    mean = want.sum(0) / (4 if mask is None else 3)
    for reduction, expected in {"none": want, "sum": want.sum(0), "mean": mean}.items():
        assert_close(three_losses(out, gt, mask, all_steps, margin, reduction), expected)
    weights = {"endpoint_weight": 2, "nll_weight": 3, "classification_weight": 5}
    module = WinnerTakesAllLoss(**weights, delta=0.7, all_steps=all_steps, margin=margin)
    assert_close(module(**out, gt_xyz=gt, valid_mask=mask), 2 * mean[0] + 3 * mean[1] + 5 * mean[2])


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("all_steps", [False, True])
def test_groups_are_averaged_and_other_layouts_agree(mask, all_steps):
    out, gt = outputs(2, 3), torch.randn(4, 4, 2).double()

    def losses(pick, gt=gt, mask=mask):
        return three_losses({name: pick(t) for name, t in out.items()}, gt, mask, all_steps, reduction="none")

    assert_close(losses(lambda t: t), (losses(lambda t: t[:, 0]) + losses(lambda t: t[:, 1])) / 2)
    assert_close(losses(lambda t: t[:, 0, 0]), losses(lambda t: t[:, 0, :1]))
    assert_close(losses(lambda t: t[1, 0], gt[1], None if mask is None else mask[1]), losses(lambda t: t[:, 0])[1])


@pytest.mark.parametrize(("all_steps", "margin"), [(False, None), (True, 0.5)])
def test_gradcheck(all_steps, margin):
    out, gt = outputs(), torch.randn(4, 4, 2).double()
    assert torch.autograd.gradcheck(
        lambda *tensors: three_losses(dict(zip(out, tensors)), gt, MASK, all_steps, margin),
        tuple(out.values()),
    )


@pytest.mark.parametrize("all_steps", [False, True])
@pytest.mark.parametrize("mask", [MASK, torch.zeros(4, 4).bool()])
def test_nan_padding_gets_no_gradient(all_steps, mask):
    out, gt = outputs(), torch.randn(4, 4, 2).double()
    clean = three_losses(out, gt, mask, all_steps)
    with torch.no_grad():
        for name in ("pred_xyz", "log_sigma", "rho"):
            out[name].transpose(1, 2)[~mask] = NAN
        out["logits"][~mask.any(1)] = NAN
    padded = three_losses(out, gt.where(mask[..., None], NAN), mask, all_steps)
    padded.sum().backward()
    assert torch.equal(padded, clean)
    assert bool(padded.any()) == bool(mask.any())
    for tensor in out.values():
        assert tensor.grad.isfinite().all()
        assert not tensor.grad[tensor.isnan()].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rho", [-1.0, 0.999999, 1.0])
@pytest.mark.parametrize("log_sigma", [-math.inf, -100.0, -13.0, 100.0])
def test_finite_at_degenerate_gaussians(dtype, rho, log_sigma):
    inputs = [on_x_axis([[1000]]), torch.full((1, 1, 2), log_sigma), torch.full((1, 1), rho)]
    inputs = [tensor.to(dtype).requires_grad_() for tensor in inputs]
    loss = gmm_nll_loss(*inputs, torch.zeros(1, 2, dtype=dtype))
    assert all(tensor.isfinite().all() for tensor in (loss, *torch.autograd.grad(loss, inputs)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_input_is_widened(dtype):
    out, gt = outputs(dtype=dtype), torch.randn(4, 4, 2).to(dtype)
    wide = {name: tensor.float() for name, tensor in out.items()}
    assert torch.equal(three_losses(out, gt, MASK), three_losses(wide, gt.float(), MASK))


def test_a_diverged_mode_shows_in_every_loss():
    out = outputs()
    out["pred_xyz"].data[0, 2] = NAN
    assert three_losses(out, torch.zeros(4, 4, 2), MASK).isnan().all()


@needs_fullgraph
@pytest.mark.parametrize("all_steps", [False, True])
def test_compiles_without_a_graph_break(all_steps):
    torch._dynamo.reset()
    out, gt = outputs(), torch.randn(4, 4, 2).double()
    module = WinnerTakesAllLoss(all_steps=all_steps)

    def everything(out):
        return three_losses(out, gt, MASK, all_steps).sum() + module(**out, gt_xyz=gt, valid_mask=MASK)

    losses = torch.compile(everything, fullgraph=True, backend="aot_eager")(out), everything(out)
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, list(out.values())) for loss in losses))


def test_bad_input_is_named():
    out, gt = outputs(), torch.zeros(4, 4, 2)
    for name in ("log_sigma", "rho", "logits"):
        with pytest.raises(ValueError, match=f"{name} must be"):
            three_losses({**out, name: out[name][:, :2]}, gt, None)
        with pytest.raises(ValueError, match=f"{name}=.*weight=0"):
            WinnerTakesAllLoss()(**{**out, name: None}, gt_xyz=gt)
    with pytest.raises(ValueError, match="reduction"):
        endpoint_loss(out["pred_xyz"], gt, reduction="average")
