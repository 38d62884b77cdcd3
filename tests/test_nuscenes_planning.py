import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests import oracle_driving
from tests.helpers import NAN, floats, golden, scored
from trajmetrics import MetricWarning
from trajmetrics.functional import compute_nuscenes_planning
from trajmetrics.leaderboards import NuScenesPlanning

PROTOCOLS = ("uniad", "stp3", "vad", "sparsedrive", "bevplanner")
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
AHEAD = torch.arange(1.0, 7.0).view(1, 6, 1) * torch.tensor([0.0, 5.0])


def by_time(values, name):
    return [values[f"{name}/by_t={seconds}.0"] for seconds in (1, 2, 3)]


def unpacked(grids):
    return torch.from_numpy(np.unpackbits(grids.numpy(), axis=-1))


def random_inputs(protocol, samples=12):
    """Paths in every direction that stand, creep, drive or leave the grid."""
    speed = torch.tensor([0, 0.05, 0.6, 2, 4, 20]).repeat(samples)[:samples].view(-1, 1, 1)
    gt, pred = (speed * (torch.randn(2, samples, 1, 2) + 0.4 * torch.randn(2, samples, 6, 2))).cumsum(2).double()
    inputs = {"pred_xyz": pred + (speed > 0) * torch.randn(samples, 1, 2), "gt_xyz": gt}
    inputs["valid_mask"] = torch.arange(6) < torch.tensor([6, 6, 6, 6, 3]).repeat(samples)[:samples, None]
    if protocol == "sparsedrive":
        shape = (samples, 6, 7)
        parts = [pred[:, :, None] + 5 * torch.randn(*shape, 2), 4 * torch.randn(*shape, 1), 4 * torch.rand(*shape, 2)]
        return inputs | {"boxes": torch.cat(parts, -1), "boxes_valid": torch.rand(shape) > 0.3}
    side, share = (1000, 0.001) if protocol == "bevplanner" else (200, 0.02)
    return inputs | {"occupancy": (torch.rand(6, side, side) < share).expand(samples, -1, -1, -1)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("protocol", PROTOCOLS[:4])
def test_equals_the_official_evaluators(protocol, dtype):
    file = golden("planning_nuscenes", dtype)
    if protocol == "sparsedrive":
        obstacles = {name: file[name] for name in ("boxes", "boxes_valid")}
    else:
        obstacles = {"occupancy": unpacked(file[f"{protocol}_occupancy"])}
    paths = file["pred"], file["target"], file["target_valid"]
    values = scored(NuScenesPlanning(protocol), *paths, **obstacles)
    for name, column in (("l2", "l2"), ("collision_rate", "box_rate")):
        official = file[f"{protocol}_{column}"][slice(1, None, 2) if protocol == "uniad" else slice(None)]
        assert [*by_time(values, name), values[name]] == pytest.approx(
            [*official.tolist(), official.mean().item()], abs=1e-5
        )
    hits = file[f"{protocol}_box_hit"].to(dtype)
    official = hits[:, 1::2] if protocol == "uniad" else (hits.cumsum(1) / torch.arange(1, 7))[:, 1::2]
    each = by_time(compute_nuscenes_planning(*paths, protocol=protocol, **obstacles), "collision_rate")
    assert_close(torch.stack(each, 1).nan_to_num(0), official)


def test_equals_bev_planners_evaluator():
    file, metric = golden("planning_bevplanner", torch.float32), NuScenesPlanning("bevplanner")
    for pred, gt, grids, hits in zip(file["pred"], file["target"], file["occupancy"], file["box_hit"]):
        values = metric(pred, gt, occupancy=unpacked(grids))
        assert by_time(values, "collision_rate") == [hits[:steps].any() for steps in (2, 4, 6)]
    assert by_time(metric.compute(), "l2") == pytest.approx(file["l2"].tolist(), abs=1e-5)
    assert by_time(metric.compute(), "collision_rate") == pytest.approx(file["box_rate"].tolist(), abs=1e-5)


@each_protocol
def test_equals_a_loop_over_samples_and_steps(protocol):
    inputs = random_inputs(protocol, 120)
    values = compute_nuscenes_planning(**inputs, protocol=protocol)
    got = torch.stack([torch.stack(by_time(values, name), -1) for name in ("l2", "collision_rate")], 1)
    want = oracle_driving.nuscenes_planning(protocol, **{name: t.numpy() for name, t in inputs.items()})
    assert_close(got, torch.from_numpy(want), equal_nan=True)
    assert 0.05 < got[:, 1].nanmean() < 0.95


@each_protocol
def test_batches_pieces_and_batch_axes_change_no_bit(protocol, request):
    inputs = random_inputs(protocol)
    whole, metric = scored(NuScenesPlanning(protocol), **inputs), NuScenesPlanning(protocol)
    metric.update(**{name: t[:0] for name, t in inputs.items()})
    metric.update(**{name: t[0] for name, t in inputs.items()})
    metric.update(**{name: t[1:7].unflatten(0, (2, 3)) for name, t in inputs.items()})
    request.getfixturevalue("small_pieces")
    assert scored(metric, **{name: t[7:] for name, t in inputs.items()}) == whole


@each_protocol
def test_no_protocol_reads_a_value(protocol):
    inputs = {name: t.to("meta") for name, t in random_inputs(protocol).items()}
    assert len(NuScenesPlanning(protocol).to("meta")(**inputs)) == 8


def test_a_short_log_counts_as_no_error_for_uniad_and_is_dropped_by_the_others():
    valid = torch.tensor([[True] * 6, [True] * 3 + [False] * 3])
    pred, gt = (t.where(valid[..., None], NAN) for t in (AHEAD.expand(2, 6, 2) / 5, torch.zeros(2, 6, 2)))
    assert by_time(scored(NuScenesPlanning("uniad"), pred, gt, valid), "l2") == [2, 2, 3]
    for protocol in PROTOCOLS[1:]:
        assert scored(NuScenesPlanning(protocol), pred, gt, valid.float()) == {
            "l2": 2.5,
            "l2/by_t=1.0": 1.5,
            "l2/by_t=2.0": 2.5,
            "l2/by_t=3.0": 3.5,
        }


def test_l2_has_a_gradient_that_padding_does_not_reach():
    valid, pred = torch.arange(6)[None] < 4, AHEAD.clone().requires_grad_()
    gt = torch.zeros(1, 6, 2).where(valid[..., None], NAN)
    compute_nuscenes_planning(pred, gt, valid, protocol="uniad")["l2"].backward()
    assert_close(pred.grad[0, :, 1], torch.tensor([0, 1, 0, 1, 0, 0]) / 3)


@pytest.mark.parametrize(
    ("protocol", "row", "column"), [("uniad", 140, 120), ("stp3", 140, 80), ("vad", 60, 120), ("bevplanner", 700, 600)]
)
def test_each_grid_has_its_own_axes_and_the_log_excuses_a_collision(protocol, row, column):
    side = 1000 if protocol == "bevplanner" else 200
    pred, grids = torch.tensor([10.0, 20.0]).expand(6, 2), torch.zeros(6, side, side, dtype=torch.bool)
    grids[1, row, column] = True
    rates = {"uniad": [1, 0, 0], "bevplanner": [1, 1, 1]}.get(protocol, [1 / 2, 1 / 4, 1 / 6])
    for gt, want in ((torch.zeros(6, 2), rates), (pred, [0, 0, 0])):
        values = scored(NuScenesPlanning(protocol), pred, gt, occupancy=grids)
        assert by_time(values, "collision_rate") == pytest.approx(want)


def test_rounding_dust_beside_a_cell_border_stays_in_the_cell():
    grids = torch.zeros(1, 6, 200, 200)
    grids[..., 97] = 1  # the column just left of the footprint
    pred = AHEAD - torch.tensor([math.cos(math.pi / 2), 0])
    for shift, want in ((0, 0), (1e-6, 1)):
        plan = pred - torch.tensor([shift, 0])
        assert scored(NuScenesPlanning("uniad"), plan, AHEAD, occupancy=grids)["collision_rate"] == want


@pytest.mark.parametrize(("gap", "want"), [(0, 1), (1e-6, 0)])
def test_boxes_that_touch_collide(gap, want):
    boxes = torch.tensor([1.85 / 2 + 1 + gap, 0, math.pi / 2, 200, 2], dtype=torch.float64).expand(1, 6, 1, 5)
    assert scored(NuScenesPlanning("sparsedrive"), AHEAD, AHEAD - 9, boxes=boxes)["collision_rate"] == want


@pytest.mark.parametrize("padding", [0, NAN])
def test_padded_boxes_are_absent(padding):
    inputs = random_inputs("sparsedrive")
    want, valid = scored(NuScenesPlanning("sparsedrive"), **inputs), inputs.pop("boxes_valid")
    inputs["boxes"] = inputs["boxes"].where(valid[..., None], padding)
    assert scored(NuScenesPlanning("sparsedrive"), **inputs) == want
    assert scored(NuScenesPlanning("sparsedrive"), **inputs, boxes_valid=valid.long()) == want
    assert scored(NuScenesPlanning("sparsedrive"), AHEAD, AHEAD, boxes=torch.zeros(1, 6, 0, 5))["collision_rate"] == 0


@each_protocol
@pytest.mark.parametrize("name", ["pred_xyz", "gt_xyz"])
@pytest.mark.parametrize("bad", [NAN, math.inf])
def test_a_path_that_is_not_finite_is_never_safe(protocol, name, bad):
    inputs = random_inputs(protocol, 4)
    inputs[name][0, 3, 0] = bad
    with pytest.warns(MetricWarning, match="valid_mask"):
        values = scored(NuScenesPlanning(protocol), **inputs)
    for key in ("l2", "collision_rate"):
        assert [math.isnan(value) for value in by_time(values, key)] == [False, True, protocol != "uniad"]


def test_a_nan_obstacle_is_never_safe():
    boxes = {"boxes": torch.full((1, 6, 1, 5), NAN), "boxes_valid": torch.ones(1, 6, 1)}
    for protocol, obstacles in (("sparsedrive", boxes), ("vad", {"occupancy": torch.full((1, 6, 200, 200), NAN)})):
        with pytest.warns(MetricWarning, match="boxes_valid"):
            values = scored(NuScenesPlanning(protocol), AHEAD, AHEAD, **obstacles)
        assert (values["l2"], math.isnan(values["collision_rate"])) == (0, True)


def test_other_dtypes_strides_channels_and_a_single_mode_give_the_same_values():
    inputs = random_inputs("vad")
    inputs["pred_xyz"] = inputs["pred_xyz"].half().double()
    want = scored(NuScenesPlanning("vad"), **inputs)
    inputs["pred_xyz"] = torch.nn.functional.pad(inputs["pred_xyz"], (0, 1), value=NAN).half()[:, None]
    for dtype in (torch.int64, torch.float16):
        grids = inputs["occupancy"].to(dtype).mT.contiguous().mT * 7
        assert scored(NuScenesPlanning("vad"), **inputs | {"occupancy": grids}) == want


@pytest.mark.parametrize(
    ("protocol", "change", "message"),
    [
        ("vad", {"pred_xyz": torch.zeros(1, 3, 6, 2)}, "several modes"),
        ("vad", {"pred_xyz": torch.zeros(2, 6, 2)}, "same batch axes"),
        ("vad", {"gt_xyz": torch.zeros(1, 7, 2)}, "slice it off"),
        ("vad", {"pred_xyz": torch.zeros(1, 30, 2), "gt_xyz": torch.zeros(1, 30, 2)}, "0.5, 1.0"),
        ("vad", {"pred_xyz": AHEAD.mT, "gt_xyz": AHEAD.mT}, r"\(1, 2, 6\)"),
        ("vad", {"gt_xyz": AHEAD.bfloat16()}, "bf16-true"),
        ("vad", {"valid_mask": torch.ones(1, 6, 2)}, "valid_mask"),
        ("uniad", {"occupancy": torch.zeros(1, 7, 200, 200)}, "none for the present"),
        ("bevplanner", {"occupancy": torch.zeros(1, 6, 200, 200)}, "1000, 1000"),
        ("stp3", {"boxes": torch.zeros(1, 6, 2, 5)}, "takes occupancy="),
        ("sparsedrive", {"occupancy": torch.zeros(1, 6, 200, 200)}, "takes boxes="),
        ("sparsedrive", {"boxes": torch.zeros(1, 6, 2, 7)}, "heading, length and width"),
        ("sparsedrive", {"boxes": torch.zeros(1, 2, 6, 5)}, "steps before objects"),
        ("sparsedrive", {"boxes_valid": torch.ones(1, 6, 2)}, "without boxes"),
        ("UniAD", {}, "'uniad', 'stp3'"),
    ],
)
def test_refusals(protocol, change, message):
    with pytest.raises(ValueError, match=message):
        NuScenesPlanning(protocol).update(**{"pred_xyz": AHEAD, "gt_xyz": AHEAD} | change)


def test_there_is_no_default_protocol():
    with pytest.raises(TypeError, match="protocol"):
        NuScenesPlanning()


@each_protocol
def test_an_additive_mask_and_float32_far_from_the_origin_are_refused(protocol):
    additive, far = torch.tensor([[0, 0, 0, 0, 0, -math.inf]]), AHEAD.double() + 4e6
    for inputs, message in (((AHEAD, AHEAD, additive), "additive"), ((far, far.float()), "from the origin")):
        with pytest.warns(MetricWarning, match=message):
            assert all(map(math.isnan, scored(NuScenesPlanning(protocol), *inputs).values()))
    assert scored(NuScenesPlanning(protocol), far + 1, far)["l2"] == pytest.approx(2**0.5)


def test_an_additive_mask_of_boxes_is_refused():
    inputs = random_inputs("sparsedrive")
    inputs["boxes_valid"] = inputs["boxes_valid"].float().log()
    with pytest.warns(MetricWarning, match="additive"):
        assert math.isnan(scored(NuScenesPlanning("sparsedrive"), **inputs)["collision_rate"])


@each_protocol
def test_samples_one_at_a_time_give_the_same_bits(protocol):
    inputs, metric = random_inputs(protocol, 30), NuScenesPlanning(protocol)
    for row in range(30):
        metric.update(**{name: t[row : row + 1] for name, t in inputs.items()})
    assert floats(metric.compute()) == scored(NuScenesPlanning(protocol), **inputs)
