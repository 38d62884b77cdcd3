"""Heading errors, the predictive likelihood, quantiles and the breakdowns."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Independent, Laplace, MixtureSameFamily, MultivariateNormal
from torch.testing import assert_close

import trajmetrics as tm
from tests.catalogue import batch
from tests.helpers import NAN, floats, on_x_axis, scored
from trajmetrics import MetricWarning, breakdowns
from trajmetrics import functional as F


def test_heading_errors_equal_a_plain_loop():
    inputs = batch(tm.MinAHE)
    rows, want = {name: value.flatten(0, 1).tolist() for name, value in inputs.items()}, []
    for modes, truth, seen, probs, headings, true_headings in zip(*rows.values()):
        if steps := [t for t, observed in enumerate(seen) if observed]:
            kept = sorted(range(6), key=lambda k: -probs[k])[:3]
            best = min(kept, key=lambda k: math.dist(modes[k][steps[-1]], truth[steps[-1]]))
            turns = [abs(math.remainder(headings[best][t] - true_headings[t], math.tau)) for t in steps]
            want.append((np.mean(turns), turns[-1]))
    values = scored(tm.MinAHE(k=3), **inputs) | scored(tm.MinFHE(k=3), **inputs)
    assert list(values.values()) == pytest.approx(np.mean(want, 0).tolist(), rel=1e-6)
    assert {key: v.nanmean().item() for key, v in F.compute_heading_errors(**inputs, k=3).items()} == pytest.approx(
        values
    )


def test_headings_wrap_and_a_nan_in_any_mode_shows():
    modes, gt = on_x_axis([[0, 0], [1, 1]]), torch.zeros(2, 2)
    values = F.compute_heading_errors(modes, gt, pred_heading=[[3.0, 0.0], [NAN, 0.0]], gt_heading=[-3.0, 7.0])
    assert floats(values) == pytest.approx({"min_ahe": NAN, "min_fhe": 7 - math.tau}, nan_ok=True)
    with pytest.raises(ValueError, match="pred_heading"):
        tm.MinAHE().update(modes, gt, pred_heading=torch.zeros(2), gt_heading=torch.zeros(2))


@pytest.mark.parametrize("family", ["normal", "correlated", "laplace"])
@pytest.mark.parametrize("shrink", [1, 0.1])
def test_the_predictive_likelihood_equals_torch_distributions(family, shrink):
    pred, gt, logits = torch.randn(5, 4, 7, 2).double(), torch.randn(5, 7, 2).double(), torch.randn(5, 4).double()
    scale, rho = shrink * (0.2 + torch.rand_like(pred)), (family == "correlated") * torch.randn(5, 4, 7).double().tanh()
    correlation = torch.stack([torch.ones_like(rho), rho, rho, torch.ones_like(rho)], -1).unflatten(-1, (2, 2))
    covariance = correlation * scale[..., None] * scale[..., None, :]
    modes = MultivariateNormal(pred.transpose(1, 2), covariance.transpose(1, 2))
    if family == "laplace":
        modes = Independent(Laplace(pred.transpose(1, 2), scale.transpose(1, 2)), 1)
    nll = -MixtureSameFamily(Categorical(logits=logits[:, None].expand(5, 7, 4)), modes).log_prob(gt)

    mask = torch.tensor([1, 0, 1, 1, 1, 0, 0]).bool().expand(5, 7)
    hidden = ~mask[:, None, :, None]
    inputs = {"scale": scale.masked_fill(hidden, NAN).requires_grad_(), "rho": rho if family == "correlated" else None}
    name, gt = "laplace" if family == "laplace" else "normal", gt.masked_fill(hidden[:, 0], NAN)
    values = F.compute_predictive_nll(pred, gt, mask, logits=logits, distribution=name, **inputs)
    assert_close(values, {"anll": nll[:, mask[0]].mean(1), "fnll": nll[:, 4]})
    assert torch.autograd.grad(values["anll"].sum(), inputs["scale"])[0].isfinite().all()
    means = scored(tm.PredictiveNLL(name), pred, gt, mask, probs=logits.softmax(-1), **inputs)
    assert means == pytest.approx({key: value.mean().item() for key, value in values.items()})


@pytest.mark.parametrize("bad", [{"scale": [[0.0, 1.0]]}, {"scale": [[-1.0, -1.0]]}, {"rho": [1.0]}, {"rho": [-2.0]}])
def test_scales_that_are_no_scales_are_reported(bad):
    with pytest.warns(MetricWarning, match="scale that is not above 0"):
        values = scored(tm.PredictiveNLL(), torch.zeros(1, 2), torch.zeros(1, 2), **{"scale": [[1.0, 1.0]]} | bad)
    assert all(map(math.isnan, values.values()))
    with pytest.raises(ValueError, match="rho"):
        tm.PredictiveNLL("laplace").update(torch.zeros(1, 2), torch.zeros(1, 2), scale=[[1.0, 1.0]], rho=[0.0])


@pytest.mark.parametrize("count", [1, 2, 20, 1000])
@pytest.mark.parametrize("size", [1e-4, 1, 1e5])
def test_quantiles_equal_numpys_within_one_percent(count, size):
    levels = (0, 0.05, 0.35, 0.5, 0.95, 0.999, 1)
    errors, subset = size * (2 * torch.randn(count)).exp() * (torch.rand(count) > 0.1), torch.arange(count) % 2
    metric, other = (tm.FDE(quantiles=levels, subsets=("even", "odd"), error_bars=True) for _ in range(2))
    for i, part in enumerate(torch.arange(count).split(7)):
        (other if i % 3 else metric).update(
            on_x_axis(errors[part, None]), torch.zeros(len(part), 1, 2), subset=subset[part]
        )
    metric.merge_state(other)
    values = floats(metric.compute())
    for key, samples in {"fde": errors, "fde/subset=even": errors[::2]}.items():
        got = [values[f"{key}_q{name}"] for name in (0, 5, 35, 50, 95, 99.9, 100)]
        want = np.quantile(samples.numpy(), levels, method="inverted_cdf").tolist()
        assert got == pytest.approx(want, rel=0.01, abs=1e-4)


def test_a_quantile_at_a_third_takes_numpys_rank():
    values = floats(tm.FDE(quantiles=2 / 3)(on_x_axis([[1], [10], [100]]), torch.zeros(3, 1, 2)))
    assert values["fde_q66.6667"] == pytest.approx(10, rel=0.01)


def test_quantiles_skip_what_is_masked_show_nan_and_may_be_negative():
    metric, inputs = tm.FDE(quantiles=1), (on_x_axis([[2], [NAN]]), torch.zeros(2, 1, 2))
    assert floats(metric(*inputs, [[1], [0]])) == pytest.approx({"fde": 2, "fde_q100": 2}, rel=0.01)
    assert metric(*inputs)["fde_q100"].isnan()
    sharp = tm.PredictiveNLL("laplace", quantiles=0.5)(torch.zeros(1, 2), torch.zeros(1, 2), scale=[[0.01, 0.01]])
    assert sharp["fnll_q50"] == pytest.approx(2 * math.log(0.02), rel=0.01)
    with pytest.raises(ValueError, match="quantiles"):
        tm.FDE(quantiles=(50, 95))


def arc(turn, length=30.0, drift=0.0):
    """20 steps of history straight along x, then 50 that turn evenly."""
    heading = torch.cat([torch.zeros(20), torch.linspace(0, turn, 50)])
    path = (length / 50 * torch.stack([heading.cos(), heading.sin()], -1)).cumsum(0)
    path[20:, 1] += drift * (1 - torch.linspace(0, math.pi, 50).cos()) / 2
    return path


def test_each_manoeuvre_in_any_frame():
    paths = [arc(0, 1), arc(0), arc(0, drift=-3.5), arc(0, drift=3.5), arc(-1.5), arc(1.5), arc(3.6), arc(-3.6)]
    turn = torch.tensor([[math.cos(2), math.sin(2)], [-math.sin(2), math.cos(2)]])
    paths = torch.stack(paths) @ turn + 100
    found = breakdowns.manoeuvre(paths[:, :20], paths[:, 20:])
    assert list(found) == list(breakdowns.MANOEUVRES)
    assert torch.equal(torch.stack(list(found.values())), torch.eye(8).bool())
    values = scored(tm.FDE(subsets=breakdowns.MANOEUVRES), paths[:, 20:], paths[:, 20:], subset=found)
    assert values["fde/subset=left_u_turn"] == 0


def test_manoeuvres_of_agents_that_stand_still_at_one_end_or_have_gaps():
    left, mask = arc(1.5), torch.ones(4, 50).bool()
    waits, stops = torch.cat([left[19:20].expand(20, 2), left[20:]]), torch.cat([left[:60], left[59:60].expand(10, 2)])
    paths = torch.stack([waits, stops, left, left]) @ torch.tensor([[0.0, 1.0], [-1.0, 0.0]])
    paths[2, 15:18], paths[2, 62:], mask[3] = NAN, NAN, False
    found = breakdowns.manoeuvre(paths[:, :20], paths[:, 20:], mask)
    assert found.pop("left_turn").tolist() == [True, True, True, False]
    assert not any(flags.any() for flags in found.values())


def test_difficulty_is_the_final_error_of_constant_velocity():
    history = torch.tensor([[-1.0, 0.0], [0.0, 0.0]]).expand(5, 2, 2)
    future = torch.tensor([[[1.0, 0.0], [2.0, y]] for y in (1.9, 2, 10, 50, 0)])
    found = breakdowns.difficulty(history, future, [[1, 1], [1, 1], [1, 1], [1, 0], [0, 0]])
    assert {name: flags.nonzero().flatten().tolist() for name, flags in found.items()} == {
        "easy": [0, 3],
        "medium": [1],
        "hard": [2],
    }
    with pytest.raises(ValueError, match="same batch axes"):
        breakdowns.difficulty(history[:2], future)


@pytest.mark.parametrize(
    "subset",
    [
        ["car", "bike", None],
        np.array(["car", "bike", None]),
        (b"car", b"bike", None),
        {"bike": [0, 1, 0], "car": torch.tensor([True, False, False])},
    ],
)
def test_subsets_by_name(subset):
    metric, inputs = tm.FDE(subsets=("car", "bike", "bus")), (on_x_axis([[1], [2], [6]]), torch.zeros(3, 1, 2))
    for _ in range(3):
        metric.update(*inputs, subset=subset)
    for unknown in (["car", "bike", "Bus"], {"Bus": [1, 1, 1]}):
        with pytest.raises(ValueError, match="Bus"):
            metric.update(*inputs, subset=unknown)
    assert floats(metric.compute()) == {"fde": 3, "fde/subset=car": 1, "fde/subset=bike": 2}
