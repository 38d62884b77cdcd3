"""LingoJudge takes strings, so the five promises of the contract suite are held here."""

import copy
import math
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
import torch._dynamo
from torch.testing import assert_close
from torch.utils.data import default_collate
from torchmetrics import MetricCollection

from tests import tiny_judge
from tests.helpers import floats, scored, torchrun
from tests.tiny_judge import answers, load, one_by_one
from trajmetrics import MetricWarning
from trajmetrics.metrics.judge import AnswerJudge, LingoJudge

transformers = pytest.importorskip("transformers")
ANSWERS = answers(23)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_judge.build(tmp_path_factory.mktemp("judge"))


@pytest.fixture(scope="module")
def want(folder):
    share = (one_by_one(*load(folder), *ANSWERS) > 0).float().mean().item()
    assert 0.2 < share < 0.8
    return {"lingo_judge": share}


@pytest.fixture
def metric(folder):
    return LingoJudge(folder)


def rows(index):
    return [[column[i] for i in index] for column in ANSWERS]


@pytest.mark.parametrize("batch_size", [None, 1, 1000])
def test_logits_equal_those_of_one_pass_for_each_question(folder, batch_size):
    inputs = [2 * column for column in answers(15, longest=80)]  # some are cut, and each comes twice
    logits = AnswerJudge(folder, batch_size=batch_size)(*inputs)
    assert_close(logits, one_by_one(*load(folder), *inputs), rtol=0, atol=1e-4)


def test_a_deberta_with_relative_positions_gives_the_same_logits(folder, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "pooler_hidden_size": 16}
    positions = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    config = transformers.DebertaV2Config(vocab_size=40, num_labels=1, initializer_range=0.2, **sizes, **positions)
    tokenizer, network = load(folder)[0], transformers.DebertaV2ForSequenceClassification(config).eval()
    for part in (tokenizer, network):
        part.save_pretrained(tmp_path)
    assert_close(AnswerJudge(tmp_path)(*ANSWERS), one_by_one(tokenizer, network, *ANSWERS), rtol=0, atol=1e-4)


@pytest.mark.usefixtures("data")
def test_a_pretrained_classifier_gives_the_same_logits():
    name, inputs = "cross-encoder/ms-marco-MiniLM-L6-v2", answers(12, longest=60)
    assert_close(AnswerJudge(name)(*inputs), one_by_one(*load(name), *inputs), rtol=0, atol=1e-4)


def test_only_the_question_keeps_its_case(metric):
    logits = metric.judge(["why", "why", "Why"], [["red"], [" RED\n"], ["red"]], ["none", "None ", "none"])
    assert logits[0] == logits[1] != logits[2]


def constant_judge(metric, logit):
    head = metric.judge._loaded[1].classifier
    head.weight.zero_()
    head.bias.fill_(logit)
    return metric


@pytest.mark.parametrize(("logit", "share"), [(0, 0), (1e-30, 1)])
def test_correct_means_strictly_above_zero(metric, logit, share):
    assert scored(constant_judge(metric, logit), *ANSWERS) == {"lingo_judge": share}


def test_a_nan_logit_gives_nan(metric):
    with pytest.warns(MetricWarning):
        assert math.isnan(scored(constant_judge(metric, math.nan), *ANSWERS)["lingo_judge"])


@pytest.mark.parametrize("size", [1, 5, 23])
def test_any_batching_and_order_give_the_same_bits(metric, want, size):
    metric.update([], [], [])
    assert metric.compute() == {}
    for index in torch.randperm(23).split(size):
        metric.update(*rows(index))
    assert floats(metric.flush()) == want
    assert metric.compute() == {}


def test_uneven_and_idle_ranks_under_ddp(folder, want, tmp_path):
    torchrun(2, "-m", "tests.test_lingo_judge", folder, tmp_path)
    assert [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)] == [[want, want]] * 2


def on_each_rank(folder, out):
    torch.distributed.init_process_group("gloo")
    rank, model, results = torch.distributed.get_rank(), torch.nn.Linear(1, 1), []
    model.metric = LingoJudge(folder)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    for cut in (5, 23):
        wrapped(torch.ones(1)).backward()
        if index := [range(cut), range(cut, 23)][rank]:
            model.metric.update(*rows(index))
        results.append(floats(model.metric.flush()))
    torch.save(results, f"{out}/{rank}.pt")
    del wrapped  # were it the group's last owner, it would join gloo's threads while it holds the GIL that they need
    torch.distributed.destroy_process_group()


def test_state_is_constant(metric):
    shapes = {name: state.shape for name, state in metric.metric_state.items()}
    metric.update(*ANSWERS)
    assert {name: state.shape for name, state in metric.metric_state.items()} == shapes


def test_no_value_is_read_from_the_device(metric):
    class Stub(torch.nn.Module):  # what transformers reads is not ours to promise
        device = torch.device("meta")

        def forward(self, input_ids, **_):
            return transformers.modeling_outputs.SequenceClassifierOutput(logits=input_ids[:, :1].float())

    metric.judge._loaded = metric.judge._loaded[0], Stub()
    assert metric.to("meta")(*ANSWERS)["lingo_judge"].is_meta


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (("why", ["red"], "no"), "questions must be a list"),
        ((["why"], [["red"]], ["no", "yes"]), "1 questions, 1 lists and 2 predictions"),
        ((["why"] * 3, default_collate([["red", "green"]] * 3), ["no"] * 3), "transposes"),
        ((["why"], [[]], ["no"]), r"references\[0\] is empty"),
        ((["why"], [["red", None]], ["no"]), r"references\[0\]\[1\] must be a string"),
        ((["why"], [["red"]], [math.nan]), "keep_default_na"),
        ((["why"], [["red"]], torch.ones(1, 4)), "Decode token ids"),
        (({"why"}, [["red"]], ["no"]), "got set"),
    ],
)
def test_a_refused_call_loses_nothing(metric, want, inputs, message):
    metric.update(*ANSWERS)
    for call in (metric.update, metric):
        with pytest.raises(ValueError, match=message):
            call(*inputs)
    with pytest.raises(TypeError, match="valid_msk"):
        MetricCollection([metric]).update(*ANSWERS, valid_msk=None)
    assert (metric.update_count, floats(metric.compute())) == (1, want)


def test_arrays_tuples_and_single_references(metric, want):
    questions, references, predictions = ANSWERS
    references = tuple(listed[0] if len(listed) == 1 else np.array(listed) for listed in references)
    assert floats(metric(np.array(questions), references, tuple(predictions))) == want


def test_subsets(folder):
    values = scored(LingoJudge(folder, subsets=("a", "b")), *ANSWERS, subset=torch.arange(23) % 2)
    assert values["lingo_judge/subset=b"] == scored(LingoJudge(folder), *rows(range(1, 23, 2)))["lingo_judge"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent(metric, want, duplicate):
    metric.update(*rows(range(9)))
    before = floats(metric.compute())
    assert scored(duplicate(metric), *rows(range(9, 23))) == want
    assert floats(metric.compute()) == before


def test_state_dict_merge_state_and_plot(metric, folder, want):
    metric.update(*rows(range(9)))
    metric.persistent(True)
    loaded, rest = LingoJudge(folder), LingoJudge(folder)
    loaded.load_state_dict(metric.state_dict())
    rest.update(*rows(range(9, 23)))
    loaded.merge_state(rest)
    assert floats(loaded.compute()) == want
    assert loaded.plot()[1].lines


def test_a_collection_keeps_two_judges_apart(metric, want, tmp_path):
    collection = MetricCollection({"a": metric, "b": constant_judge(LingoJudge(tiny_judge.build(tmp_path)), 1)})
    collection.update([], [], [])
    assert scored(collection, *ANSWERS) == {"a_lingo_judge": want["lingo_judge"], "b_lingo_judge": 1}


def test_the_weights_are_no_part_of_a_parent(metric):
    logits, parent = metric.judge(*ANSWERS), torch.nn.ModuleList([metric])
    parent.train().half().requires_grad_()
    assert (list(parent.parameters()), list(parent.buffers()), parent.state_dict()) == ([], [], {})
    assert b"classifier" not in pickle.dumps(parent)
    assert metric.clone().judge is metric.judge
    assert torch.equal(metric.judge(*ANSWERS), logits)


def test_the_callers_modes_change_no_bit_and_its_random_numbers_stay(metric, folder):
    logits, seed = metric.judge(*ANSWERS), torch.get_rng_state()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.inference_mode(), torch.device("meta"):
            judge = AnswerJudge(folder)
        with torch.autocast("cpu", torch.bfloat16):
            assert torch.equal(judge(*ANSWERS), logits)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), seed)


def test_inside_a_compiled_step(metric, want):
    torch._dynamo.reset()

    @torch.compile(backend="eager")
    def step(x):
        metric.update(*ANSWERS)
        return x + 1

    step(torch.ones(1))
    assert floats(metric.compute()) == want


def test_a_model_that_is_no_judge_is_refused(folder, tmp_path):
    with pytest.raises(ValueError, match=r"one logit .* gives 2"):
        LingoJudge(tiny_judge.build(tmp_path / "two", num_labels=2))
    for part in (load(folder)[0], load(folder)[1].bert):
        part.save_pretrained(tmp_path / "headless")
    with pytest.raises(ValueError, match="no weights for classifier"):
        LingoJudge(tmp_path / "headless")
    with pytest.raises(ValueError, match="id or a folder"):
        LingoJudge(load(folder)[1])


def test_a_partial_copy_of_a_judge_is_refused(folder, tmp_path):
    load(folder)[1].save_pretrained(tmp_path / "weights")
    with pytest.raises((OSError, ValueError), match=r"knows no word|Cannot load the judge"):
        LingoJudge(tmp_path / "weights")
    shutil.copytree(folder, tmp_path / "clone")
    next((tmp_path / "clone").glob("*model.*")).write_text("version: a pointer, as git leaves it without LFS")
    with pytest.raises(OSError, match=r"Cannot load the judge .*clone"):
        LingoJudge(tmp_path / "clone")


def test_a_folder_in_the_home_directory(folder, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder.parent))
    assert_close(AnswerJudge(f"~/{folder.name}")(*ANSWERS), one_by_one(*load(folder), *ANSWERS), rtol=0, atol=1e-4)


def test_without_transformers_the_error_names_the_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"\.\[lingo\]"):
        LingoJudge(folder)


if __name__ == "__main__":
    on_each_rank(*sys.argv[1:])
