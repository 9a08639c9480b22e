"""The part of a context that answers a question (Devlin et al. 2019)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from uwaga.errors import UwagaError
from uwaga.results import Span
from uwaga.tasks.encoding import Floats, Job, Task
from uwaga.tasks.labels import softmax
from uwaga.tasks.passages import Framer, checked_pair
from uwaga.text.words import Split

LONGEST = 30  # tokens in an answer, as in BERT's own SQuAD script


class Answering(Task[Span]):
    doing = "Answering"
    places = True

    def __init__(self, framer: Framer) -> None:
        self.framer = framer

    def texts(self, given: Any) -> Sequence[str]:
        return checked_pair(given, "the question", "the context")

    def job(self, given: Any, *splits: Split) -> Job[Span]:
        (question, context), text, framer = splits, given[1], self.framer
        blank = np.array([not text[start:end].strip() for start, end in context.places], dtype=bool)
        if not question.ids or not given[0].strip() or blank.all():
            raise UwagaError(f"the {'context' if blank.all() else 'question'} is empty")
        asked = len(question.ids)
        if asked > framer.pair_room // 2 and asked + len(context.ids) > framer.pair_room:
            raise UwagaError(
                f"the question has {asked:,} tokens, but at most {framer.pair_room // 2:,} fit beside a context this "
                "long; shorten it, and check that it comes before the context"
            )
        spans = [window for _, window in framer.pair_windows(asked, len(context.ids)) if not blank[window].all()]
        passages = (framer.two(question.ids, context.ids[window]) for window in spans)
        return passages, partial(_answer, text, context, blank, framer.second_start(asked), spans)


def _answer(text: str, context: Split, blank: Any, offset: int, spans: list[slice], outputs: list[Floats]) -> Span:
    """Windows are compared by logits: their probabilities each add up to 1, even where there is no answer."""
    found = (_best(rows, offset, window, blank[window]) for rows, window in zip(outputs, spans, strict=True))
    _, score, first, stop = max(found, key=lambda each: each[0])
    while not context.starts_word(text, first):
        first -= 1
    while not context.starts_word(text, stop):
        stop += 1
    start, end = context.characters(text, first, stop)
    return Span(text[start:end], "answer", start, end, score)


def _best(rows: Floats, offset: int, window: slice, blank: Any) -> tuple[float, float, int, int]:
    """A window's best answer: its logit, its probability, its first token and the one after its last."""
    own = rows[offset : offset + len(blank)]
    ends = np.concatenate([np.where(blank, -np.inf, own[:, 1]), np.full(LONGEST - 1, -np.inf)])
    sums = own[:, :1] + sliding_window_view(ends, LONGEST)  # [first token, further tokens]
    first, further = divmod(int(sums.argmax()), LONGEST)
    chances = softmax(np.concatenate([own, rows[:1]]).T)  # the passage's first token stands for no answer
    score = float(chances[0, first] * chances[1, first + further])
    return float(sums[first, further]), score, window.start + first, window.start + first + further + 1
