import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.helpers import NAN, floats, on_x_axis, scored
from trajmetrics import ADE, FDE, DisplacementMetrics, MetricWarning, MinADE, MinFDE
from trajmetrics.functional import compute_ade, compute_fde, compute_minade, compute_minfde, summarize_metric


@pytest.fixture
def pair():
    return torch.randn(4, 3, 6, 32, 3), torch.randn(4, 32, 3)


def one_agent(metric, modes, mask=None, **kwargs):
    pred = on_x_axis(modes)
    return scored(metric, pred, torch.zeros(pred.shape[-2:]), mask, **kwargs)


def test_fde_is_the_last_step_distance(pair):
    pred, gt = pair
    fde = compute_fde(pred, gt)
    offset = pred[..., -1, :] - gt[:, None, None, -1]
    assert fde.shape == (4, 3, 6)
    assert (fde >= 0).all()
    assert_close(fde, (offset[..., 0] ** 2 + offset[..., 1] ** 2).sqrt())
    assert not torch.allclose(fde, compute_ade(pred, gt))


def test_three_dimensions_add_distance(pair):
    assert (compute_fde(*pair, only_xy=False) >= compute_fde(*pair)).all()
    point = torch.tensor([[3.0, 4.0, 12.0]])
    assert compute_ade(point, torch.zeros(1, 3)) == 5
    assert compute_ade(point, torch.zeros(1, 3), None, False) == 13


def test_horizon_h_reads_index_h_minus_one():
    pred, gt = on_x_axis([1, 2, 3, 4]), torch.zeros(4, 2)
    assert [compute_fde(pred, gt, h).item() for h in (1, 2, 4)] == [1, 2, 4]
    assert [compute_ade(pred, gt, h).item() for h in (1, 2, 4)] == [1, 1.5, 2.5]


@pytest.mark.parametrize("function", [compute_ade, compute_fde])
@pytest.mark.parametrize("horizon", [33, 0, -1, 2.0, True])
def test_a_horizon_outside_the_path_raises(pair, function, horizon):
    with pytest.raises(ValueError, match="timestep_horizon"):
        function(*pair, horizon)


def test_middle_steps_do_not_move_fde(pair):
    pred, gt = pair
    moved = pred.clone()
    moved[..., 1:-1, :] = NAN
    assert torch.equal(compute_fde(moved, gt), compute_fde(pred, gt))


def test_keys_skip_late_horizons_and_carry_a_spread(pair):
    keys = ["min_fde", "min_fde/by_t=0.5", "min_fde/by_t=1.0", "min_fde/by_t=3.0"]
    values = compute_minfde(*pair)
    assert list(values) == keys + [key + "_std" for key in keys]
    assert {value.shape for value in values.values()} == {(4,)}
    assert list(compute_minfde(*pair, True)) == keys
    assert list(compute_minfde(pair[0][:, :1], pair[1])) == keys
    assert list(scored(MinFDE(disable_summary=True), *pair)) == keys


def test_min_fde_is_the_minimum_over_modes_then_the_mean_over_groups(pair):
    best = compute_fde(*pair).amin(2)
    values = compute_minfde(*pair)
    assert_close(values["min_fde"], best.mean(1))
    assert_close(values["min_fde_std"], best.std(1, correction=0))
    assert_close(summarize_metric({"min_fde": best}), {key: values[key] for key in ("min_fde", "min_fde_std")})


def test_agents_are_samples_not_groups():
    values = compute_minade(torch.randn(2, 3, 6, 4, 2), torch.randn(2, 3, 4, 2))
    assert {key: value.shape for key, value in values.items()} == {"min_ade": (2, 3)}


def test_summarize_metric():
    groups = {"x": torch.tensor([[1.0, 3.0]])}
    assert floats(summarize_metric(groups)) == {"x": 2, "x_std": 1}
    assert floats(summarize_metric(groups, True)) == {"x": 2}
    assert floats(summarize_metric({"x": torch.tensor([[4.0]])})) == {"x": 4}
    with pytest.raises(ValueError, match=r"\[B, N\]"):
        summarize_metric({"x": torch.zeros(3)})


def test_the_mean_is_over_samples_not_batches():
    metric = ADE()
    metric.update(on_x_axis([[4]]), torch.zeros(1, 1, 2))
    assert scored(metric, on_x_axis([[0]] * 3), torch.zeros(3, 1, 2)) == {"ade": 1}


@pytest.mark.parametrize("padding", [NAN, 0, -1, torch.inf])
def test_padding_is_not_data(padding):
    pred, gt = on_x_axis([1, 2, padding]), torch.tensor([[0, 0], [0, 0], [padding, padding]])
    values = scored(DisplacementMetrics(timestep_horizons=[3], time_step=1), pred, gt, [1, 1, 0])
    assert (values["ade"], values["ade/by_t=3.0"], values["fde"]) == (1.5, 1.5, 2)
    assert "fde/by_t=3.0" not in values
    assert compute_fde(pred, gt, 3, valid_mask=[1, 1, 0]).isnan()


def test_a_gap_is_skipped():
    values = one_agent(DisplacementMetrics(), [1, NAN, 3], [True, False, True])
    assert (values["ade"], values["fde"]) == (2, 3)


def test_nothing_observed_gives_no_key():
    with pytest.warns(MetricWarning, match="inverted"):
        assert one_agent(DisplacementMetrics(), [1, 2], [False, False]) == {}
    assert floats(ADE()(on_x_axis([1]), torch.zeros(1, 2), [False])) == pytest.approx({"ade": NAN}, nan_ok=True)


@pytest.mark.parametrize(("select", "expected"), [(None, (1.5, 2)), ("fde", (2, 2)), ("ade", (1.5, 3))])
def test_which_mode_is_best(select, expected):
    together = one_agent(DisplacementMetrics(select=select), [[0, 3], [2, 2]])
    apart = one_agent(MinADE(select=select), [[0, 3], [2, 2]]) | one_agent(MinFDE(select=select), [[0, 3], [2, 2]])
    assert (together["min_ade"], together["min_fde"]) == (apart["min_ade"], apart["min_fde"]) == expected


def test_a_mode_is_chosen_once_or_at_each_horizon():
    options, modes = {"timestep_horizons": 1, "time_step": 1}, [[0, 4], [2, 1]]
    assert one_agent(MinFDE(**options), modes)["min_fde/by_t=1.0"] == 0
    assert one_agent(MinADE(**options), modes)["min_ade/by_t=1.0"] == 2
    assert one_agent(MinADE(**options, select="horizon"), modes)["min_ade/by_t=1.0"] == 0


def test_at_three_seconds_and_up_to_three_seconds():
    values = one_agent(DisplacementMetrics(timestep_horizons=[6], time_step=0.5), [1, 2, 3, 4, 5, 6])
    assert (values["fde/by_t=3.0"], values["ade/by_t=3.0"]) == (6, 3.5)


def test_identical_groups_have_no_spread():
    pred = (1000 * torch.randn(500, 1, 4, 9, 2)).expand(-1, 3, -1, -1, -1)
    assert not compute_minade(pred, torch.zeros(500, 9, 2))["min_ade_std"].any()


@pytest.mark.parametrize(
    ("horizon", "time_step", "label"),
    [(5, 0.25, "1.25"), (1, 0.05, "0.05"), (3, 0.1, "0.3"), (30, np.float32(0.1), "3.0"), (3, 1 / 3, "1.0")],
)
def test_labels_are_true(horizon, time_step, label):
    assert f"fde/by_t={label}" in one_agent(FDE(timestep_horizons=[horizon], time_step=time_step), [0] * 30)


def test_top_k_keeps_the_best_scored_and_the_lower_index_on_a_tie():
    modes = [[4], [3], [2], [1]]
    values = one_agent(MinADE(k=(1, 2, 3, 9)), modes, logits=[-1.0, 0.0, 0.0, -torch.inf])
    assert values == {"min_ade/k=1": 3, "min_ade/k=2": 2, "min_ade/k=3": 2, "min_ade/k=9": 1}
    assert one_agent(MinADE(k=1), modes, probs=[0.1, 0.4, 0.4, 0.1]) == {"min_ade/k=1": 3}
    assert one_agent(ADE(k=2, flat_keys=True), modes) == {"ade_k_2": 3.5}


@pytest.mark.parametrize("cls", [MinADE, DisplacementMetrics])
@pytest.mark.parametrize("select", ["ade", "fde", "horizon"])
@pytest.mark.parametrize("modes", [[[1, 1, 1], [5, NAN, 5]], [[5, 5, NAN], [1, 1, 1]]])
def test_a_nan_in_a_losing_mode_is_not_hidden(cls, select, modes):
    with pytest.warns(MetricWarning, match=r"1 of 1 samples.*valid_mask"):
        assert np.isnan(one_agent(cls(select=select), modes)["min_ade"])


def test_a_nan_spoils_only_the_keys_that_read_it():
    pred, gt = on_x_axis([[1, 1, 1], [5, NAN, 5]]), torch.zeros(3, 2)
    values = floats(compute_minfde(pred, gt, timestep_horizons=(1, 2), time_step=1))
    assert values == pytest.approx({"min_fde": 1, "min_fde/by_t=1.0": 1, "min_fde/by_t=2.0": NAN}, nan_ok=True)
    assert compute_minade(pred, gt, timestep_horizons=1, time_step=1)["min_ade/by_t=1.0"].isnan()  # the choice read it
    assert compute_minade(pred, gt, k=1)["min_ade/k=1"] == 1


@pytest.mark.parametrize("k", [1, 2])
def test_a_nan_score_leaves_no_ranking(k):
    values = compute_minfde(on_x_axis([[1], [2], [3]]), torch.zeros(1, 2), probs=[0.5, 0.4, NAN], k=k)
    assert values[f"min_fde/k={k}"].isnan()


@pytest.mark.parametrize("function", [compute_minade, compute_minfde])
@pytest.mark.parametrize("select", ["ade", "fde", "horizon"])
def test_gradients_match_finite_differences(function, select):
    pred = torch.randn(2, 2, 3, 4, 3, dtype=torch.float64, requires_grad=True)
    gt = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    options = {"valid_mask": [[1, 1, 0, 1], [0, 1, 1, 0]], "logits": torch.randn(2, 2, 3), "k": 2, "select": select}
    assert torch.autograd.gradcheck(lambda *xyz: tuple(function(*xyz, False, [2], **options).values()), (pred, gt))


@pytest.mark.parametrize("function", [compute_minade, compute_minfde])
@pytest.mark.parametrize("select", ["ade", "fde", "horizon"])
def test_gradients_are_zero_at_zero_error_and_under_nan_padding(function, select):
    mask = torch.tensor([[1, 1, 0], [0, 0, 0]]).bool()
    gt = torch.randn(2, 3, 3).where(mask[..., None], NAN)
    gt[..., 2] = NAN  # an ignored channel
    pred = gt[:, None, None].repeat(1, 2, 3, 1, 1).requires_grad_()
    values = function(pred, gt, False, [1, 3], valid_mask=mask, select=select)
    total = torch.stack(list(values.values())).nansum()
    with torch.autograd.set_detect_anomaly(True):
        total.backward()
    assert total == 0
    assert not pred.grad.any()


def test_a_first_call_in_inference_mode_does_not_break_training():
    pred, gt = torch.randn(2, 3, 17, 2), torch.randn(2, 17, 2)
    with torch.inference_mode():
        compute_minade(pred, gt, timestep_horizons=[13])
    compute_minade(pred.requires_grad_(), gt, timestep_horizons=[13])["min_ade"].sum().backward()
    assert pred.grad.any()


@pytest.mark.parametrize("scene", ["eth", "hotel"])
def test_social_stgcnn_under_each_convention(data, scene):
    file = np.load(data / "social_stgcnn" / f"{scene}.npz")
    rows = [
        ({}, "min_{}", (0.7251, 1.2048), (0.4072, 0.6638)),
        ({"select": "fde"}, "min_{}", (0.7911, 1.2048), (0.4784, 0.6638)),
        ({"select": "fde", "k": 6}, "min_{}/k=6", (0.8607, 1.4231), (0.5652, 0.9179)),
        ({"select": "ade"}, "min_{}", (0.7251, 1.3295), (0.4072, 0.8015)),
        ({}, "{}", (1.0478, 1.8738), (0.8028, 1.5047)),
    ]
    for options, key, eth, hotel in rows:
        values = scored(DisplacementMetrics(**options), file["pred"], file["target"])
        expected = eth if scene == "eth" else hotel
        assert (values[key.format("ade")], values[key.format("fde")]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("copies", [1, 1500])  # large batches take other ways through the core
@pytest.mark.parametrize("select", [None, "fde"])
def test_a_metric_alone_agrees_with_all_four_on_ties_and_inf(copies, select):
    modes = on_x_axis([[0.125, 0.5, 0.75], [0.75, 0.5, 0.125], [torch.inf, 9, 9], [-torch.inf, 9, 9]])
    inputs, options = (modes.repeat(copies, 1, 1, 1), torch.zeros(copies, 3, 2)), {"timestep_horizons": (1, 2)}
    together = DisplacementMetrics(select=select, **options)(*inputs)
    assert together["min_ade/by_t=0.1"].item() == (0.75 if select else 0.125)
    for cls in (MinADE, MinFDE):
        assert floats(cls(select=select, **options)(*inputs)).items() <= floats(together).items()
