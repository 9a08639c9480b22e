"""BLEU (Papineni et al. 2002) and chrF (Popović 2015) of a model's translations, by sacrebleu."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

from uwaga.data.answering import all_or_nothing
from uwaga.data.names import SOURCE_NAMES, TARGET_NAMES
from uwaga.data.pairs import languages_of
from uwaga.errors import UwagaError
from uwaga.evaluation.task import SEARCH, Examples, Scores, Task, has_task
from uwaga.evaluation.words import is_unspaced
from uwaga.tasks.languages import short_code

if TYPE_CHECKING:
    from uwaga.model import Model

log = logging.getLogger("uwaga")

SAMPLE = 100  # references that are looked at to tell their script


def bleu_and_chrf(results: Iterable[tuple[str, Sequence[str]]], language: str | None = None) -> Scores:
    """Over a whole corpus of translations that each come with references, from 0 to 100.

    sacrebleu's `corpus_score` holds the n-grams of every reference at once, so its two halves are called apart.
    """
    from sacrebleu.metrics import BLEU, CHRF

    base = short_code(language or "")
    try:
        metrics = {"bleu": BLEU(trg_lang=base), "chrf": CHRF()}
    except RuntimeError:
        raise UwagaError(f"BLEU needs a word splitter for this language; pip install 'sacrebleu[{base}]'") from None
    count, widths = 0, set()
    sums: dict[str, list[int]] = {name: [] for name in metrics}
    for translation, references in results:
        count += 1
        widths.add(len(references))
        for name, metric in metrics.items():
            (counts,) = metric._extract_corpus_statistics([translation], [[each] for each in references])
            sums[name] = [old + new for old, new in zip_longest(sums[name], counts, fillvalue=0)]
    scores = {name: metric._compute_score_from_stats(sums[name]).score for name, metric in metrics.items()}
    for name, metric in metrics.items():
        metric.num_refs = min(widths) if len(widths) == 1 else -1  # which the signature shows as "var"
        scores[f"{name}_signature"] = str(metric.get_signature())
    return {"examples": count, **scores}


def run(
    model: "Model", examples: Examples, source: str | None = None, target: str | None = None, **search: Any
) -> Scores:
    translate: Callable[..., Any] = partial(model.translate, **search)
    endings = languages_of(examples.table)
    if examples.inputs != ["source"]:  # the files were given their roles the other way round
        endings.reverse()
    languages = {"source": source or endings[0], "target": target or endings[1]}
    language = languages["target"]
    try:
        translate(iter(()), **languages).close()
    except UwagaError as refusal:  # an ending is only a hint, and a model of one pair may not name its languages
        languages = {"source": source, "target": target}
        try:
            translate(iter(()), **languages).close()
        except UwagaError:
            raise refusal from None
        log.warning("The endings of %s were not taken as its languages: %s", examples.table.name, refusal)
    sample = "".join(example.references[0] for example in islice(examples, SAMPLE))
    if is_unspaced(sample) and short_code(language or "") not in ("zh", "ja"):
        raise UwagaError("BLEU cuts Chinese and Japanese into words in ways of their own; give --target zh or ja")
    with closing(examples.answered(all_or_nothing(translate, **languages), "Translating")) as answered:
        return bleu_and_chrf(((translation, example.references) for example, translation in answered), language)


ROLES = {"source": SOURCE_NAMES, "target": TARGET_NAMES}
TASK = Task("translate", ROLES, ("source", "target", *SEARCH), partial(has_task, "translate"), run)
