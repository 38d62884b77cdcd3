"""LingoQA's tables: a model's answers, and the questions with their reference answers."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from trajmetrics.readers.errors import naming
from trajmetrics.readers.tabular import read_table


class QuestionId(NamedTuple):
    """What names a question in both tables."""

    question_id: str
    segment_id: str

    def __str__(self) -> str:
        return f"{self.question_id} (segment {self.segment_id})"


class Question(NamedTuple):
    """A question's text and its reference answers."""

    text: str
    references: list[str]


def read_answers(path: str | os.PathLike[str]) -> list[tuple[QuestionId, str]]:
    """Each row of a table with the columns `question_id`, `segment_id` and `answer`, repeats included.

    Every answer is text as written, "None" and "N/A" too. An empty cell is an empty answer.
    """
    return [(key, answer) for _, key, answer in _rows(Path(path), "answer")]


def read_references(path: str | os.PathLike[str]) -> dict[QuestionId, Question]:
    """The questions of a table with `question_id`, `segment_id`, `question` and `answer`, a row for each reference.

    Raises:
        ValueError: If a question or a reference is empty, or the same ids have two questions.
    """
    questions: dict[QuestionId, Question] = {}
    with naming(path):
        for where, key, text, reference in _rows(Path(path), "question", "answer"):
            if not (text.strip() and reference.strip()):
                raise ValueError(f"{where}: question {key} lacks its text or its reference answer")
            question = questions.setdefault(key, Question(text, []))
            if question.text != text:
                raise ValueError(f"{where}: question {key} is both {question.text!r} and {text!r}")
            question.references.append(reference)
    return questions


def _rows(path: Path, *columns: str) -> list[tuple]:
    """Each row's place in the file, its ids, and its `columns`."""
    names = (*QuestionId._fields, *columns)
    table, rows = read_table(path, names, is_wanted=lambda name: False), []
    with naming(path):
        for row, (question, segment, *texts) in enumerate(zip(*map(table.text, names))):
            key = QuestionId(question.strip(), segment.strip())
            if all(key):
                rows.append((table.where(row), key, *texts))
            elif "".join([*key, *texts]).strip():
                raise ValueError(f"{table.where(row)}: question_id or segment_id is empty")
    return rows
