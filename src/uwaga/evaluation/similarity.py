"""How well a model orders pairs of texts by likeness: Spearman's correlation with people's scores (Cer et al. 2017)."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from statistics import correlation
from typing import TYPE_CHECKING, Any

from uwaga.data.names import FIRST_NAMES, SECOND_NAMES, is_number
from uwaga.errors import UwagaError
from uwaga.evaluation.task import Example, Examples, Scores, Task, has_task

if TYPE_CHECKING:
    from uwaga.model import Model

Pairs = Iterator[tuple[str, str]]


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    return correlation(_ranks(first), _ranks(second))


def run(model: "Model", examples: Examples) -> Scores:
    if len({_score(example) for example in examples}) < 2:
        raise UwagaError(
            f"every score in {examples.table.name} is the same, so nothing can follow them; give more rows"
        )

    def cosines(pairs: Pairs, on_error: Callable[[UwagaError], object]) -> Generator[float, None, None]:
        with closing(model.embed(chain.from_iterable(pairs), normalize=True)) as vectors:
            yield from (float(one @ other) for one, other in zip(vectors, vectors, strict=True))

    def outputs(pairs: Pairs, on_error: Callable[[UwagaError], object]) -> Generator[Any, None, None]:
        with closing(model.classify(pairs, on_error=on_error)) as results:
            yield from (labels and labels[0].score for labels in results)

    right, given = list[float](), list[float]()
    with closing(examples.answered(outputs if _scores_pairs(model) else cosines, "Comparing")) as answered:
        for example, likeness in answered:
            right.append(_score(example))
            given.append(likeness)
    if len(set(given)) < 2 or len(set(right)) < 2:
        raise UwagaError("the model gives every pair the same score, so there is no correlation; give other pairs")
    return {
        "examples": len(right),
        "spearman": 100 * spearman(right, given),
        "pearson": 100 * correlation(right, given),
    }


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ranks, below = [0.0] * len(values), 0
    for _, group in groupby(sorted(range(len(values)), key=values.__getitem__), values.__getitem__):
        for at in (tied := list(group)):
            ranks[at] = below + (len(tied) + 1) / 2
        below += len(tied)
    return ranks


def _score(example: Example) -> float:
    text = example.references[0]
    if not is_number(text) or not math.isfinite(score := float(text.replace(",", "."))):
        raise UwagaError(
            f"{example.where}: the score {text!r:.60} is not a number; mend it, or give --column score=NAME"
        )
    return score


def _scores_pairs(model: "Model") -> bool:
    """A cross-encoder with one output."""
    return "classify" in model.tasks and len(model.labels) == 1


ROLES = {"text": FIRST_NAMES, "pair": SECOND_NAMES, "score": ("similarity", "similarity_score", "label", "relatedness")}
TASK = Task("similarity", ROLES, (), partial(has_task, "rerank"), run)  # as embedding models and cross-encoders do
