"""LingoJudge: a text classifier says whether a driving model's answers are right."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trajmetrics._core.inputs.options import check_count
from trajmetrics._core.tally.scores import Scores
from trajmetrics._core.tensors import nan_or_zero
from trajmetrics.metrics.base import TrajectoryMetric

KEYS = ("lingo_judge",)
DEFAULT_MODEL = "wayveai/Lingo-Judge"
MAX_TOKENS = 128
# Texts in one forward pass: the CPU gains from its cache, and a GPU from fewer launches.
CPU_BATCH, GPU_BATCH = 16, 256


class AnswerJudge:
    """A loaded judge. Called like a function, it gives the logit of each answer; above 0 means correct.

    An answer's logit is the highest over its references, of the text that LingoQA builds from the question, the
    reference and the answer, cut to 128 tokens. This is no `torch.nn.Module`, so a model that holds it neither saves,
    trains, casts nor wraps its weights. Copies share the weights, and a pickle holds only their name.

    Args:
        model: A Hugging Face id or a folder, with a sequence classifier of one output and its tokenizer.
        batch_size: The most texts in one forward pass. By default 16 on the CPU and 256 elsewhere.

    Examples:
        >>> judge = AnswerJudge()  # doctest: +SKIP
        >>> logits = judge(["Is the light red?"], [["Yes.", "It is red."]], ["Yes, it is."])  # doctest: +SKIP
    """

    def __init__(self, model: str | os.PathLike = DEFAULT_MODEL, *, batch_size: int | None = None) -> None:
        if not isinstance(model, (str, os.PathLike)):
            raise ValueError(f"model must be a Hugging Face id or a folder, got {type(model).__name__}.")
        self.name = os.path.expanduser(model)
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self._loaded: tuple[Any, Any] | None = _load(self.name)

    def __call__(
        self,
        questions: Sequence[str],
        references: Sequence[Sequence[str]],
        predictions: Sequence[str],
        device: torch.device | str = "cpu",
    ) -> Tensor:
        """The logits `[B]` of B answers, each with its question and a list of references, computed on `device`."""
        rows = _check_rows(questions, references, predictions)
        if not rows:
            return torch.zeros(0, dtype=torch.float32, device=device)
        self._loaded = self._loaded or _load(self.name)
        tokenizer, network = self._loaded
        texts = [[judge_text(tokenizer.cls_token, q, r, answer) for r in listed] for q, listed, answer in rows]
        distinct = list(dict.fromkeys(text for row in texts for text in row))
        tokens = tokenizer(distinct, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="np")
        order = tokens["attention_mask"].sum(1).argsort(kind="stable")  # neighbours of one length need no padding

        target = torch.empty(0, device=device).device  # with its index
        if network.device != target:
            with torch.inference_mode(False):
                network.to(target)
        size, logits = self.batch_size or (CPU_BATCH if target.type == "cpu" else GPU_BATCH), []
        with _inference(target):
            for start in range(0, len(order), size):
                batch = order[start : start + size]
                filled = tokens["attention_mask"][batch].any(0)
                inputs = {name: _upload(array[batch][:, filled], target) for name, array in tokens.items()}
                logits.append(network(**inputs).logits[:, 0])
        position = {distinct[index]: rank for rank, index in enumerate(order)}
        pairs = [(row, position[text]) for row, listed in enumerate(texts) for text in listed]
        owners, ranks = _upload(pairs, target).unbind(1)
        each = torch.cat(logits).index_select(0, ranks)
        return each.new_empty(len(rows)).scatter_reduce(0, owners, each, "amax", include_self=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None}

    def __deepcopy__(self, memo: dict) -> AnswerJudge:
        return self


class LingoJudge(TrajectoryMetric):
    """LingoQA's score, `lingo_judge`: the share of answers whose highest logit over their references is above 0.

    `update(questions, references, predictions)` takes B questions, B lists of reference answers and B answers, all
    strings. The judge runs on the metric's device, in float32 and in evaluation mode, and its weights stay out of the
    checkpoint, the optimiser and the DDP wrapper of a model that holds the metric. It needs the `lingo` extra.
    LingoQA's licence is non-commercial.

    Args:
        model: A Hugging Face id or a folder, with a sequence classifier of one output and its tokenizer.
        batch_size: The most texts in one forward pass. By default 16 on the CPU and 256 elsewhere.
        **kwargs: The options that all metrics share, such as `subsets` and `error_bars`.

    Examples:
        >>> metric = LingoJudge()  # doctest: +SKIP
        >>> metric.update(["Is the light red?"], [["Yes.", "It is red."]], ["Yes, it is."])  # doctest: +SKIP
        >>> share = metric.compute()["lingo_judge"]  # doctest: +SKIP
    """

    higher_is_better = True

    def __init__(
        self, model: str | os.PathLike = DEFAULT_MODEL, *, batch_size: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(KEYS, {"model": str(model)}, **kwargs)
        self.judge = AnswerJudge(model, batch_size=batch_size)

    def measure(
        self, questions: Sequence[str], references: Sequence[Sequence[str]], predictions: Sequence[str]
    ) -> Scores:
        return _verdicts(self.judge(questions, references, predictions, self.device))


class LingoVerdicts(TrajectoryMetric):
    """`lingo_judge` from `update(logits)`, the result `[B]` of an `AnswerJudge`. Files are scored through it.

    Examples:
        >>> LingoVerdicts()(torch.tensor([2.5, 0.0, -1.0, 0.1]))
        {'lingo_judge': tensor(0.5000)}
    """

    convention = "an answer is correct if the judge's highest logit over its references is above 0"
    higher_is_better = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(KEYS, **kwargs)

    def measure(self, logits: Tensor) -> Scores:
        return _verdicts(logits)


def _verdicts(logits: Tensor) -> Scores:
    return Scores(KEYS, ((logits > 0) + nan_or_zero(logits)).unsqueeze(-1))


def judge_text(cls_token: str, question: str, reference: str, prediction: str) -> str:
    r"""What the judge reads. Unlike the two answers, the question keeps its case and its spaces.

    Examples:
        >>> judge_text("[CLS]", "Why stop?", " A red light. ", "None")
        '[CLS]\nQuestion: Why stop?\nAnswer: a red light.\nStudent: none'
    """
    return (
        f"{cls_token}\nQuestion: {question}\nAnswer: {reference.lower().strip()}\nStudent: {prediction.lower().strip()}"
    )


def _load(name: str) -> tuple[Any, Any]:
    try:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer
    except ImportError as error:
        raise ImportError('LingoJudge needs transformers: run pip install ".[lingo]" in a clone.') from error

    # Whatever mode the caller builds its own model in, and without drawing from its random numbers.
    with torch.device("cpu"), torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        callers_dtype = torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float32)
            network, report = AutoModelForSequenceClassification.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
            tokenizer = AutoTokenizer.from_pretrained(name, use_fast=True, trust_remote_code=False)
        except ImportError:
            raise
        except Exception as error:  # each format of weights has errors of its own for a damaged file
            cause = str(error).partition("\n")[0]
            raise OSError(f"Cannot load the judge {name!r}; give model= a folder with a copy of it. {cause}") from error
        finally:
            torch.set_default_dtype(callers_dtype)
    if report["missing_keys"]:
        raise ValueError(f"{name!r} is no trained classifier: it has no weights for {min(report['missing_keys'])}.")
    if network.config.num_labels != 1:
        raise ValueError(f"A judge gives one logit for each text, but {name!r} gives {network.config.num_labels}.")
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes up an empty one if files are missing
        raise ValueError(f"The tokenizer of {name!r} knows no word: save the judge's tokenizer beside its weights.")
    if tokenizer.cls_token is None:
        raise ValueError(f"The judge's text starts with a class token, but the tokenizer of {name!r} has none.")
    return tokenizer, network.float().eval().requires_grad_(False)


@contextmanager
def _inference(device: torch.device) -> Iterator[None]:
    """No gradients, and neither autocast nor TF32, either of which can turn a close verdict."""
    with torch.no_grad(), ExitStack() as stack:
        if device.type == "cpu" and torch.backends.mkldnn.is_available():
            stack.enter_context(_LinearByOneDnn())
        if device.type in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        with suppress(RuntimeError):  # torch does not tell once its newer, per-backend switches were used
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        yield


class _LinearByOneDnn(TorchFunctionMode):
    """Linear layers are nearly all of the work, and on AMD's CPUs oneDNN does them twice as fast as torch's default."""

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is torch.nn.functional.linear and args and not kwargs:
            return function(args[0].contiguous().to_mkldnn(), *args[1:]).to_dense()
        return function(*args, **(kwargs or {}))


def _upload(integers: Any, device: torch.device) -> Tensor:
    # Apple's GPUs must be waited for: they may read the source after it was freed.
    return torch.as_tensor(integers, device="cpu").contiguous().to(device, non_blocking=device.type == "cuda")


def _check_rows(questions: Any, references: Any, predictions: Any) -> list[tuple[str, list[str], str]]:
    questions, predictions = _strings(questions, "questions"), _strings(predictions, "predictions")
    references = _items(references, "references")
    if not len(questions) == len(references) == len(predictions):
        raise ValueError(
            f"Each question needs a list of references and a prediction, but there are {len(questions)} questions, "
            f"{len(references)} lists and {len(predictions)} predictions. A DataLoader's default collate_fn "
            "transposes lists of references: list(zip(*references)) turns them back."
        )
    lists = [[row] if isinstance(row, str) else _strings(row, f"references[{i}]") for i, row in enumerate(references)]
    if not all(lists):
        raise ValueError(f"references[{lists.index([])}] is empty: each question needs a reference answer.")
    return list(zip(questions, lists, predictions))


def _items(values: Any, name: str) -> list[Any]:
    if isinstance(values, (str, bytes, Mapping, Set)) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list, even of 1 item; got {type(values).__name__}.")
    return list(values)


def _strings(values: Any, name: str) -> list[str]:
    texts = _items(values, name)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(
                f"{name}[{index}] must be a string, got {type(text).__name__}. Decode token ids first. pandas reads "
                'answers such as "None" as missing unless keep_default_na=False.'
            )
    return texts
