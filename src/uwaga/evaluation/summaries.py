"""ROUGE (Lin 2004) of a model's summaries, by rouge-score."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from uwaga.data.answering import all_or_nothing
from uwaga.evaluation.task import SEARCH, Examples, Scores, Task, has_task
from uwaga.evaluation.words import words

if TYPE_CHECKING:
    from uwaga.model import Model

KINDS = ("rouge1", "rouge2", "rougeL")


def rouge(results: Iterable[tuple[str, Sequence[str]]]) -> Scores:
    """The mean F-measures, from 0 to 100, of summaries that each come with references. The best reference counts."""
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    english = lru_cache(1 << 16)(DefaultTokenizer(use_stemmer=True).tokenize)
    scorer = RougeScorer(KINDS, tokenizer=SimpleNamespace(tokenize=partial(words, english=english)))
    count, sums = 0, dict.fromkeys(KINDS, 0.0)
    for summary, references in results:
        count += 1
        for kind, score in scorer.score_multi(references, summary).items():
            sums[kind] += score.fmeasure
    return {"examples": count, **{kind: 100 * total / count for kind, total in sums.items()}}


def run(model: "Model", examples: Examples, **search: Any) -> Scores:
    with closing(examples.answered(all_or_nothing(model.summarize, **search), "Summarising")) as answered:
        return rouge((summary, example.references) for example, summary in answered)


ROLES = {
    "article": ("document", "text", "dialogue", "content", "body", "source"),
    "summary": ("highlights", "abstract", "summaries", "reference", "references", "target"),
}
TASK = Task("summarize", ROLES, SEARCH, partial(has_task, "summarize"), run)
