"""Exact match and F1 of answers taken from a context, by SQuAD's rules (Rajpurkar et al. 2016)."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from uwaga.data import Row
from uwaga.data.names import CONTEXT_NAMES, QUESTION_NAMES, TEXT_NAMES
from uwaga.evaluation.task import Examples, Scores, Task, has_task

if TYPE_CHECKING:
    from uwaga.model import Model

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def exact_match_and_f1(results: Iterable[tuple[str, Sequence[str]]]) -> Scores:
    """Of answers that each come with references, of which the best counts. With none, the right answer is empty."""
    count, exact, f1 = 0, 0, 0.0
    for answer, references in results:
        given, wanted = _words(answer), [_words(each) for each in references or [""]]
        count, exact, f1 = count + 1, exact + (given in wanted), f1 + max(_f1(given, each) for each in wanted)
    return {"examples": count, "exact_match": 100 * exact / count, "f1": 100 * f1 / count}


def run(model: "Model", examples: Examples) -> Scores:
    with closing(examples.answered(model.answer, "Answering")) as answered:
        return exact_match_and_f1((span.text, example.references) for example, span in answered)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(given: list[str], wanted: list[str]) -> float:
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if given or wanted else 1.0


def _has_no_answer(row: Row, column: str) -> bool:
    """As SQuAD 2.0 marks it."""
    return isinstance(value := row.value(column), list) and not value


ROLES = {
    "question": QUESTION_NAMES,
    "context": (*CONTEXT_NAMES, *TEXT_NAMES),
    "answer": ("answers", "answers.text", "answer_text"),
}
TASK = Task("answer", ROLES, (), partial(has_task, "answer"), run, allows_none=_has_no_answer)
