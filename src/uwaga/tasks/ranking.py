"""Passages in the order in which they suit a query: by a cross-encoder, or by the similarity of their vectors."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import closing
from typing import Any

import numpy as np

from uwaga.engine import EncoderEngine
from uwaga.errors import UwagaError
from uwaga.results import Ranked
from uwaga.tasks.embedding import TextEmbedding
from uwaga.tasks.encoding import Floats, Job, OnError, Task, check_on_error, run, shown
from uwaga.tasks.labels import Activation
from uwaga.tasks.modules import Recipe, unit
from uwaga.tasks.passages import Framer, checked
from uwaga.text.words import Split

SIMILARITIES: dict[str, Callable[[Floats, Floats], Any]] = {
    "cosine": lambda one, other: unit(one).dot(unit(other)),
    "dot": np.dot,
    "dot_product": np.dot,
    "euclidean": lambda one, other: -np.sqrt(np.square(one - other).sum()),
    "manhattan": lambda one, other: -np.abs(one - other).sum(),
}
DOCUMENT_PROMPTS = ("document", "passage", "corpus")


class Scoring(Task[float]):
    """A long passage is as good as its best window."""

    doing = "Ranking"

    def __init__(self, framer: Framer, query: str, activation: Activation) -> None:
        self.framer, self._activation = framer, activation
        self._query = framer.known(framer.tokenizer.split([query])[0].ids)

    def texts(self, given: Any) -> Sequence[str]:
        return [checked(given)]

    def job(self, given: Any, *splits: Split) -> Job[float]:
        return self.framer.pair(self._query, splits[0].ids), self._finish

    def reduce(self, rows: Floats) -> float:
        return float(rows[0, 0])

    def _finish(self, logits: list[float]) -> float:
        return float(self._activation(np.array(max(logits))))


Ranker = tuple[Task[Any], Callable[[Any], Any]]
"""A task for the passages, and what turns each of its results into a score."""


def by_similarity(engine: EncoderEngine, framer: Framer, recipe: Recipe, query: str) -> Ranker:
    if (similarity := SIMILARITIES.get(recipe.similarity)) is None:
        raise UwagaError(
            f"the similarity {recipe.similarity:.60} is not supported; supported: {', '.join(SIMILARITIES)}"
        )

    def embedding(*names: str) -> TextEmbedding:
        prompt = next(filter(None, map(recipe.prompts.get, names)), recipe.default_prompt)
        return TextEmbedding(framer, recipe, prompt, None, False)

    wanted = run(engine, embedding("query"), query, None)
    return embedding(*DOCUMENT_PROMPTS), lambda vector: similarity(wanted, vector)


def rank(engine: EncoderEngine, ranker: Ranker, passages: object, top: int | None, on_error: OnError) -> list[Ranked]:
    """Equal scores keep their order. Only the best `top` are ever held."""
    check_on_error(on_error)
    if isinstance(passages, str | bytes | Mapping | Set) or not isinstance(passages, Iterable):
        raise UwagaError(f"passages must be a list or an iterator of strings, not {type(passages).__name__}")
    task, score = ranker
    with closing(shown(engine, task, passages, on_error, "passage")) as results:
        ranked = (Ranked(at, float(score(result))) for at, result in enumerate(results) if result is not None)
        return sorted(ranked, key=_badness) if top is None else heapq.nsmallest(top, ranked, key=_badness)


def _badness(each: Ranked) -> float:
    return -each.score
