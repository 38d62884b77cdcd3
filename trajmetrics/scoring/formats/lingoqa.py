"""LingoQA's answers against its references. The judge is loaded only once the two tables are known to match."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from trajmetrics.metrics.judge import DEFAULT_MODEL, AnswerJudge
from trajmetrics.readers.errors import FileError, naming
from trajmetrics.readers.lingoqa import Question, QuestionId, read_answers, read_references
from trajmetrics.readers.repeats import add_once
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source, in_chunks

QUESTIONS_AT_ONCE = 128

Answered = tuple[QuestionId, Question, str]


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    if request.benchmark is None:
        raise FileError(f"{files[0]}: to score LingoQA's answers, which loads its judge, add --benchmark lingoqa")
    questions, answers = read_references(request.truth), _answers(files)
    ledger.unmatched("questions without an answer", list(map(str, questions.keys() - answers.keys())))
    ledger.unmatched(
        f"answers whose question is not in {request.truth}", list(map(str, answers.keys() - questions.keys()))
    )
    ledger.check()
    rows = [(key, question, answers[key]) for key, question in questions.items() if key in answers]
    judge = AnswerJudge(request.model or DEFAULT_MODEL)
    return Source(in_chunks(rows, QUESTIONS_AT_ONCE), partial(_judged, judge, request.device))


def _answers(files: Sequence[Path]) -> dict[QuestionId, str]:
    answers: dict[QuestionId, str] = {}
    for file in files:
        with naming(file):
            for key, answer in read_answers(file):
                add_once(answers, key, answer, f"question {key}")
    return answers


def _judged(
    judge: AnswerJudge, device: torch.device | str, rows: Sequence[Answered], ledger: Ledger
) -> Iterator[Batch]:
    keys, questions, answers = zip(*rows)
    texts, references = zip(*questions)
    logits = judge(texts, references, answers, device)
    ids = dict(zip(QuestionId._fields, np.array(keys).T))
    truths = np.array([zlib.crc32(repr(question).encode()) for question in questions], np.int64)
    yield Batch(ledger.path, {"logits": logits}, ids, np.array(list(map(str, keys))), truths=truths)
