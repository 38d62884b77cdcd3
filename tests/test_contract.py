"""The five promises of every exported Metric, in one process. Several ranks: test_contract_ranks.py."""

import copy
import inspect
import pickle
import warnings

import pytest
import torch
import torch._dynamo
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics import MetricCollection

from tests.catalogue import CLASSES, MAY_READ_SIZES, OPTIONS, apply, batch, fitted, new, rows, subset_shape
from tests.helpers import floats, ignore_advice, needs_cuda, scored
from trajmetrics import ForecastMetric, MetricWarning, compare

pytestmark = [pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__), ignore_advice]


class HostTraffic(TorchDispatchMode):
    """Records the operations that make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags)
        if function.__name__.startswith("index.") and all(i is None or i.dtype != torch.bool for i in args[1]):
            reads = False  # only a boolean index makes the shape depend on values
        if reads or function.__name__.startswith("lift_fresh"):
            self.found.append(function.__name__)
        return function(*args, **(kwargs or {}))


def filled(cls, **options):
    metric = new(cls, **options)
    metric.update(**batch(cls))
    return metric


def result(cls):
    values = floats(filled(cls).compute())
    assert values
    return values


@pytest.mark.parametrize("variant", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_batching_and_order_give_the_same_bits(cls, variant, dtype):
    inputs = apply(lambda t: t.to(dtype) if t.dtype == torch.float32 else t, batch(cls, 23, variant))
    whole = scored(new(cls, error_bars=True), **inputs)
    for size in (1, 5):
        metric = new(cls, error_bars=True)
        for index in torch.randperm(23).split(size):
            metric.update(**rows(inputs, index))
        assert floats(metric.compute()) == pytest.approx(whole, rel=0, abs=0, nan_ok=True)


def test_strides_change_no_bit(cls):
    inputs = batch(cls, 30, variant=2)
    reversed_axes = apply(lambda t: t.permute(*range(t.ndim)[::-1]).contiguous().permute(*range(t.ndim)[::-1]), inputs)
    plain, strided = new(cls), new(cls)
    plain.update(**inputs)
    strided.update(**reversed_axes)
    assert_close(strided.metric_state, plain.metric_state, rtol=0, atol=0, equal_nan=True)


def test_working_in_pieces_gives_the_same_bits(cls, request):
    inputs, options = batch(cls, 23), {"subsets": ("a", "b"), "error_bars": True}
    inputs["subset"] = torch.randint(-1, 2, subset_shape(inputs))
    whole = scored(new(cls, **options), **inputs)
    request.getfixturevalue("small_pieces")
    assert scored(new(cls, **options), **inputs) == pytest.approx(whole, rel=0, abs=0, nan_ok=True)


def test_every_option_changes_the_result_and_the_identity(cls):
    tried = OPTIONS.get(cls.__name__, [])
    own = [
        vars(base)["__init__"] for base in cls.__mro__[:2] if "__init__" in vars(base) and base is not ForecastMetric
    ]
    parameters = inspect.signature(own[0]).parameters.values()
    named = {p.name for p in parameters if p.default is not p.empty} - {"time_step"}
    named -= {"select"} if cls.__name__ in ("ADE", "FDE") else set()  # they choose no mode
    assert named <= {name for options in tried for name in options}
    for options in tried:
        *given, last = options
        inputs = batch(cls, 23, variant=0 if cls.__name__ == "WaymoMotion" else 1)
        changed, plain = (
            new(cls, **options),
            new(cls, **{name: options[name] for name in given if cls.__name__ != "WaymoMotion"}),
        )
        fitting = fitted(inputs, options) | ({"subset": ["a"] * 23} if "subsets" in options else {})
        assert scored(changed, **fitting) != scored(plain, **(inputs if last == "size" else fitting)), options
        with pytest.raises(ValueError, match="options differ"):
            plain.merge_state(changed)


def test_the_direction_of_better(cls):
    higher = cls.__name__ in ("NavsimEPDMS", "NavsimPDM", "PDMScore", "WaymoE2E")
    assert new(cls).higher_is_better is (None if cls.__name__ == "WaymoMotion" else higher)


def test_16_bit_predictions_score_as_their_float32_values(cls):
    inputs = batch(cls)
    first = next(iter(inputs))
    coarse = inputs[first].bfloat16()
    want = scored(new(cls), **inputs | {first: coarse.float()})
    assert scored(new(cls), **inputs | {first: coarse}) == pytest.approx(want, rel=1e-6, nan_ok=True)


def test_a_synced_metric_takes_no_batch(cls):
    metric = filled(cls, distributed_available_fn=lambda: True, dist_sync_fn=lambda state, group: [state])
    with metric.sync_context():
        for call in (metric.update, metric):
            with pytest.raises(RuntimeError, match="synced"):
                call(**batch(cls))
    assert floats(metric.compute()) == result(cls)


READERS = {
    "metric_state": lambda metric: metric,
    "clone": lambda metric: metric.clone(),
    "pickle": lambda metric: pickle.loads(pickle.dumps(metric)),
    "merge_state": lambda metric: (other := new(type(metric)), other.merge_state(metric))[0],
    "state_dict": lambda metric: (other := new(type(metric)), other.load_state_dict(metric.state_dict()))[0],
}


@pytest.mark.parametrize("reader", READERS)
def test_nothing_that_reads_the_state_can_tell_that_batches_wait(cls, reader):
    inputs, waiting, at_once = batch(cls, 9), new(cls), new(cls)
    waiting.persistent(True)
    reused = apply(torch.clone, rows(inputs, slice(3)))
    for start in (0, 3, 6):
        part = rows(inputs, slice(start, start + 3))
        reused |= {name: reused[name].copy_(v) if torch.is_tensor(v) else v for name, v in part.items()}
        waiting.update(**reused)
    apply(torch.Tensor.zero_, {name: value for name, value in reused.items() if torch.is_tensor(value)})
    at_once.update(**inputs)
    states = [m.metric_state for m in (READERS[reader](waiting), at_once)]
    joined = [{name: torch.cat(s) if isinstance(s, list) else s for name, s in state.items()} for state in states]
    assert_close(*joined, rtol=0, atol=0, equal_nan=True)


def test_reset_and_discarding_drop_their_batches(cls):
    metric = filled(cls)
    metric.update(**batch(cls, seed=1))
    metric.reset()
    metric.update(**batch(cls))
    metric.discarding = True
    metric.update(**batch(cls, seed=2))
    own = floats(metric(**batch(cls, seed=3)))
    metric.discarding = False
    assert own == pytest.approx(floats(new(cls)(**batch(cls, seed=3))), nan_ok=True)
    assert (floats(metric.compute()), metric.update_count) == (result(cls), 1)


def test_twins_in_a_collection_count_each_batch_once(cls):
    collection, alone = MetricCollection({"one": new(cls), "two": new(cls)}), new(cls)
    for seed, call in enumerate(["update", "update", "__call__", "update", "__call__"]):
        getattr(collection, call)(**batch(cls, 3, seed=seed))
        alone.update(**batch(cls, 3, seed=seed))
    want = floats(alone.compute())
    assert floats(collection.compute()) == {f"{name}_{key}": v for name in collection for key, v in want.items()}


def test_scalar_picks_a_key(cls):
    for key, value in list(result(cls).items())[::7]:
        metric = new(cls, scalar=key)
        assert metric.compute().isnan()
        assert metric(**batch(cls)).item() == metric.compute().item() == value
    with pytest.raises(ValueError, match="scalar"):
        new(cls, scalar="no such key")


def test_an_additive_mask_is_refused(cls):
    inputs = batch(cls)
    if "valid_mask" not in inputs:
        pytest.skip("takes no mask")
    additive = torch.zeros(inputs["valid_mask"].shape).masked_fill(~inputs["valid_mask"].bool(), -torch.inf)
    with pytest.warns(MetricWarning, match="additive"):
        values = scored(new(cls), **apply(torch.nan_to_num, inputs) | {"valid_mask": additive})
    assert values.keys() == result(cls).keys()
    assert all(value != value for value in values.values())


def test_no_data_gives_no_keys_and_no_warning(cls):
    metric = new(cls)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert metric.compute() == {}
        assert scored(metric, **rows(batch(cls), slice(0))) == {}
    assert scored(metric, **batch(cls)) == result(cls)


def test_state_is_constant(cls):
    metric = filled(cls)
    shapes = {name: state.shape for name, state in metric.metric_state.items() if isinstance(state, torch.Tensor)}
    metric.update(**batch(cls, 11, variant=1))
    assert {name: metric.metric_state[name].shape for name in shapes} == shapes
    assert len(metric.metric_state) == 1 + (cls.__name__ == "WaymoMotion")


def test_update_and_forward_never_wait_for_the_device(cls):
    if cls.__name__ in MAY_READ_SIZES:
        pytest.skip("may read a size")
    inputs = batch(cls)
    inputs["subset"] = torch.zeros(subset_shape(inputs), dtype=torch.int64)
    metric = new(cls, subsets=("a", "b"), error_bars=True)
    with HostTraffic() as traffic:
        metric.update(**inputs)
        metric.update(**inputs)
        keys = metric(**inputs).keys()
    assert not traffic.found
    assert metric.to("meta")(**apply(lambda t: t.to("meta"), inputs)).keys() == keys


def test_a_subset_scores_as_its_items_would_alone(cls):
    inputs, shape = batch(cls), subset_shape(batch(cls))
    subset = torch.tensor([0, 1, 1, -1, 1, 0, 1]).view(7, *(1 for _ in shape[1:])).expand(shape)
    values = scored(new(cls, subsets=("a", "b", "empty")), **inputs, subset=subset)
    alone = scored(new(cls), **rows(inputs, [1, 2, 4, 6]))
    assert {key.removesuffix("/subset=b"): v for key, v in values.items() if key.endswith("/subset=b")} == alone
    assert not any("empty" in key for key in values)
    assert values.items() >= result(cls).items()


@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_refused_call_loses_nothing(cls, call):
    metric, inputs = filled(cls), batch(cls)
    first = next(iter(inputs))
    with pytest.raises(ValueError, match=r"\d"):
        getattr(metric, call)(**{**inputs, first: inputs[first].flatten()})
    with pytest.raises(TypeError, match="valid_msk"):
        getattr(metric, call)(**inputs, valid_msk=None)
    with pytest.raises(TypeError, match="valid_msk"):
        getattr(MetricCollection([metric]), call)(**inputs, valid_msk=None)
    with pytest.raises(ValueError, match="subset"):
        getattr(metric, call)(**inputs, subset=torch.zeros(99))
    assert metric.update_count == 1
    assert floats(metric.compute()) == result(cls)


def test_nan_predictions_give_nan_and_a_warning(cls):
    inputs = batch(cls)
    next(iter(inputs.values()))[:3] = torch.nan
    with pytest.warns(MetricWarning, match="valid_mask"):
        values = scored(new(cls), **inputs)
    assert all(value != value for key, value in values.items() if "/subset=" not in key)


def test_inputs_are_not_modified_and_may_be_arrays(cls):
    inputs = batch(cls)
    arrays = {name: value.numpy() if isinstance(value, torch.Tensor) else value for name, value in inputs.items()}
    assert scored(new(cls), **arrays) == result(cls)
    for name, value in batch(cls).items():
        assert_close(*(v if torch.is_tensor(v) else vars(v) for v in (inputs[name], value)), equal_nan=True)


def test_forward_returns_the_batch_and_accumulates(cls):
    metric, twin, second = filled(cls), filled(cls), batch(cls, seed=1)
    next(iter(second.values())).requires_grad_()
    values = metric(**second)
    assert not any(value.requires_grad or value.ndim for value in values.values())
    assert {key: value for key, value in floats(values).items() if value == value} == scored(new(cls), **second)
    assert floats(metric.clone().compute()) == scored(twin, **second)


def test_flush_computes_then_resets(cls):
    metric = filled(cls)
    assert floats(metric.flush()) == result(cls)
    assert metric.compute() == {}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent(cls, duplicate):
    metric = filled(cls)
    twin = duplicate(metric)
    assert floats(twin.compute()) == result(cls)
    assert scored(twin, **batch(cls, seed=1)) != floats(metric.compute()) == result(cls)


def test_state_dict_and_merge_state(cls):
    metric, loaded, merged = filled(cls), new(cls), new(cls)
    assert not metric.state_dict()
    metric.persistent(True)
    assert loaded.compute() == {}
    loaded.load_state_dict(metric.state_dict())
    assert floats(loaded.compute()) == result(cls)
    merged.update(**batch(cls, seed=1))
    merged.merge_state(metric)
    assert floats(merged.compute()) == scored(metric, **batch(cls, seed=1))
    with pytest.raises(ValueError, match="state"):
        new(cls, error_bars=True).merge_state(metric)
    with pytest.raises(RuntimeError, match=rf"saved by {cls.__name__}\(.*into {cls.__name__}\(.*error_bars=True"):
        new(cls, error_bars=True).load_state_dict(metric.state_dict())


def test_casts_of_a_parent_leave_the_state_whole(cls):
    metric = filled(cls)
    torch.nn.ModuleList([metric]).half().to(torch.bfloat16).type(torch.float16).double()
    metric.set_dtype(torch.float16)
    assert floats(metric.compute()) == result(cls)


def test_built_on_the_meta_device(cls):
    with torch.device("meta"):
        metric = new(cls)
    assert scored(metric.to_empty(device="cpu"), **batch(cls)) == result(cls)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_no_bit(cls, dtype):
    metric, inputs = new(cls), batch(cls)
    if dtype == torch.float16 and torch.__version__ < "2.2":
        pytest.skip("no float16 autocast on the CPU")
    with torch.autocast("cpu", dtype):
        metric.update(**inputs)
    assert floats(metric.compute()) == result(cls)


def test_usable_after_inference_mode(cls):
    with torch.inference_mode():
        metric = filled(cls)
        metric.reset()
    assert scored(metric, **batch(cls)) == result(cls)


def test_a_collection_keeps_metrics_apart_after_an_empty_first_batch(cls):
    collection = MetricCollection({"plain": new(cls), "twin": new(cls), "bars": new(cls, error_bars=True)})
    collection.update(**rows(batch(cls), slice(0)))
    values = scored(collection, **batch(cls))
    for member in collection:
        assert {key: values[f"{member}_{key}"] for key in result(cls)} == result(cls)
    assert any(key.endswith("_sem") for key in values)


@pytest.mark.parametrize("call", ["update", "__call__"])
def test_a_compiled_step_is_compiled_once(cls, call):
    torch._dynamo.reset()
    metric, twin, graphs = new(cls), new(cls), []
    inputs = batch(cls, 2)
    first = next(iter(inputs))
    others = {name: value for name, value in inputs.items() if name != first}

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
    def step(prediction):
        getattr(metric, call)(prediction * 1, **others)

    for _ in range(4):
        step(inputs[first])
        twin.update(**inputs)
    assert len(graphs) == 1
    assert floats(metric.compute()) == floats(twin.compute())


def test_plot_draws_a_result_and_a_list_of_them(cls):
    metric = filled(cls, error_bars=True)
    for values in (None, [metric.compute(), metric(**batch(cls, seed=1))]):
        figure, ax = metric.plot(values)
        assert figure.axes == [ax]
        assert ax.lines


def test_a_run_compared_with_itself_has_the_metrics_means_and_no_difference(cls):
    inputs, want = batch(cls), result(cls)
    differences = compare(inputs, [rows(inputs, slice(3)), rows(inputs, slice(3, None))], new(cls), resamples=100)
    assert differences.keys() == want.keys() or cls.__name__ == "WaymoMotion"
    assert {key: one.b for key, one in differences.items()} == pytest.approx({k: want[k] for k in differences}, 1e-6)
    assert {one.difference for one in differences.values()} == {0}


@needs_cuda
def test_cuda_agrees_with_the_cpu(cls):
    metric, inputs = new(cls).cuda(), apply(torch.Tensor.cuda, batch(cls))
    metric.update(**inputs)
    torch.cuda.set_sync_debug_mode("default" if cls.__name__ in MAY_READ_SIZES else "error")
    try:
        metric(**inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert floats(metric.compute()) == pytest.approx(result(cls), rel=1e-5, abs=1e-6)
    with pytest.raises(RuntimeError, match=r"metric\.to"):
        new(cls).update(**inputs)
