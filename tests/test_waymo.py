import math

import pytest
import torch

from tests.catalogue import batch
from tests.helpers import NAN, TOLERANCES, floats, golden, scored
from trajmetrics import MetricWarning
from trajmetrics.leaderboards import WaymoMotion
from trajmetrics.leaderboards.waymo.precision import shapes

FILES = pytest.mark.parametrize("name", ["marginal", "joint", "custom", "few_modes", "edge"])
NAMES = ("min_ade", "min_fde", "miss_rate", "overlap_rate", "map", "soft_map")
TYPES = ("vehicle", "pedestrian", "cyclist")
OPTIONS = {
    "track_steps_per_second": "track_hz",
    "prediction_steps_per_second": "pred_hz",
    "track_history_samples": "history_samples",
    "track_future_samples": "future_samples",
    "lateral_miss_thresholds": "lateral_thresholds",
    "longitudinal_miss_thresholds": "longitudinal_thresholds",
} | {name: name for name in ("max_predictions", "measurement_steps", "speed_bounds", "speed_scales")}


def load(name, dtype=torch.float64):
    file = golden(f"waymo_{name}", dtype)
    options = {option: file[key].tolist() for option, key in OPTIONS.items()} if name == "custom" else {}
    inputs = [file[key] for key in ("pred", "score", "gt", "gt_valid", "pred_index", "pred_mask", "object_type")]
    return file, WaymoMotion(**options), inputs


def check_cells(values, official, file, tolerance):
    """The op writes 0 or -1 where we have no key."""
    times = ((file["measurement_steps"] + 1) / file["pred_hz"]).tolist()
    for name in NAMES:
        cells = {
            f"{name}/by_t={seconds:.1f}/subset={kind}": official(name)[i, h].item()
            for i, kind in enumerate(TYPES)
            for h, seconds in enumerate(times)
        }
        present = {key: value for key, value in cells.items() if key in values}
        assert {key: values[key] for key in present} == pytest.approx(present, abs=tolerance, rel=tolerance)
        assert all(value in (0, -1) for key, value in cells.items() if key not in present)
        assert values.get(name) == (
            pytest.approx(sum(present.values()) / len(present), rel=tolerance) if present else None
        )


@FILES
@TOLERANCES
@pytest.mark.parametrize("batch_size", [1000, 7])
def test_whole_files(name, dtype, tolerance, batch_size):
    file, metric, inputs = load(name, dtype)
    for tensors in zip(*(tensor.split(batch_size) for tensor in inputs)):
        metric.update(*tensors)
    check_cells(floats(metric.compute()), file.get, file, tolerance)


@FILES
@TOLERANCES
def test_each_scene_alone(name, dtype, tolerance):
    file, metric, inputs = load(name, dtype)
    for scene in range(len(inputs[0])):
        metric.update(*(tensor[scene, None] for tensor in inputs))
        check_cells(floats(metric.flush()), lambda key, scene=scene: file[f"scene_{key}"][scene], file, tolerance)


@FILES
def test_shapes(name):
    file = golden(f"waymo_{name}")
    official_ids = torch.tensor([0, 1, 3, 2, 7, 5, 4, 6, -1], dtype=torch.int8)
    assert torch.equal(
        official_ids[shapes(file["gt"], file["gt_valid"], int(file["history_samples"]))], file["track_shape"]
    )


def test_an_empty_cell_is_absent_and_nan_in_forward():
    _, metric, inputs = load("few_modes")
    own = floats(metric(*inputs))
    assert len(own) == 6 * 13
    assert len(metric.compute()) == 6 * 9
    assert {key: value for key, value in own.items() if not math.isnan(value)} == floats(metric.compute())


def test_nan_padding_scores_as_the_zeros_of_the_dataset():
    _, metric, (pred, score, gt, valid, index, mask, types) = load("joint")
    want = scored(metric.clone(), pred, score, gt.where(valid[..., None], 0), valid, index, mask, types)
    pred = pred.where(mask[:, :, None, :, None, None], NAN)
    gt, index = gt.where(valid[..., None], NAN), index.where(mask, -1)
    assert scored(metric, pred, score, gt, valid.long(), index, mask.float(), types.float()) == want


def test_a_nan_score_spoils_what_reads_scores():
    inputs = batch(WaymoMotion)
    inputs["prediction_score"][:, :, 3] = NAN
    with pytest.warns(MetricWarning):
        values = scored(WaymoMotion(), **inputs)
    assert [name for name in NAMES if math.isnan(values[name])] == ["overlap_rate", "map", "soft_map"]


def test_a_subset_index_out_of_range_spoils_average_precision_too():
    subset = torch.tensor([0, 0, 0, 5, 5, 5, 0])
    with pytest.warns(MetricWarning, match="subset index"):
        values = scored(WaymoMotion(subsets=["night"]), **batch(WaymoMotion), subset=subset)
    assert all(math.isnan(value) == key.endswith("night") for key, value in values.items())


def test_rows_at_10_hz_in_any_order():
    _, metric, (pred, score, gt, valid, index, mask, types) = load("marginal")
    want = scored(metric.clone(), pred, score, gt, valid, index, mask, types)
    scene, slot = mask[..., 0].nonzero()[torch.randperm(mask.sum())].t()
    rows = torch.full((len(scene), 7, 80, 2), NAN, dtype=pred.dtype)  # with a seventh mode, the least likely
    rows[:, :6, 4::5] = pred[scene, slot, :, 0]
    probs = torch.nn.functional.pad(score[scene, slot], (0, 1), value=-1)
    assert scored(metric, *metric.from_rows(rows, probs, scene, index[scene, slot, 0], gt, valid, types)) == want
    with pytest.raises(ValueError, match="scene_index is out of range"):
        metric.from_rows(rows, probs, scene - 1, index[scene, slot, 0], gt, valid, types)


def test_the_state_of_200_000_agents_is_under_100_mb():
    metric, inputs = WaymoMotion(), batch(WaymoMotion, 100)
    inputs["object_type"].fill_(1)
    metric.update(**inputs)
    size = sum(
        part.numpy().nbytes for state in metric.metric_state.values() if isinstance(state, list) for part in state
    )
    assert size / inputs["prediction_ground_truth_indices_mask"].sum() * 200_000 < 100e6


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("prediction_trajectory", lambda t: t.repeat_interleave(5, -2), "from_rows"),
        ("ground_truth_trajectory", lambda t: t[:, :, 11:], "91, 7"),
        ("ground_truth_trajectory", lambda t: t.bfloat16(), "bf16-true"),
        ("prediction_ground_truth_indices", lambda t: t + 3, "out of range"),
        ("prediction_ground_truth_indices", lambda t: t - 3, "out of range"),
        ("object_type", lambda t: t + 3, "object_type.*out of range"),
        ("prediction_score", lambda t: t[..., :2], "prediction_score"),
    ],
)
def test_bad_input_is_named(name, spoil, cause):
    inputs = batch(WaymoMotion)
    with pytest.raises(ValueError, match=cause):
        WaymoMotion().update(**{**inputs, name: spoil(inputs[name])})


@pytest.mark.parametrize(
    "options",
    [
        {"measurement_steps": (5, 9, 16)},
        {"measurement_steps": (5,)},
        {"speed_bounds": (2, 1)},
        {"track_future_samples": 81},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        WaymoMotion(**options)
