"""Precision, recall and F1 of whole entities, as conlleval counts them (Tjong Kim Sang and De Meulder 2003)."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from uwaga.data import Row, Table
from uwaga.data.names import listed
from uwaga.errors import UwagaError
from uwaga.evaluation.task import Example, Examples, Scores, Task, has_task
from uwaga.progress import note
from uwaga.results import Span

if TYPE_CHECKING:
    from uwaga.model import Model

Entity = tuple[str, int, int]  # its type, its first token, and the token after its last
SHORT = {"PERSON": "PER", "LOCATION": "LOC", "ORGANIZATION": "ORG", "ORGANISATION": "ORG"}


def entities(tags: Sequence[str], bare: str = "I") -> set[Entity]:
    """From BIO, IOB1, BIOES or BILOU. A stray I- starts an entity. `bare` is the prefix of tags that have none."""
    found: list[Entity] = []
    is_open = False
    for at, tag in enumerate(tags):
        prefix, kind = _parts(tag, bare)
        if kind != "O" and is_open and prefix in "IEL" and found[-1][0] == kind:
            found[-1] = (kind, found[-1][1], at + 1)
        elif kind != "O":
            found.append((kind, at, at + 1))
        is_open = kind != "O" and prefix in "BI"
    return set(found)


def on_tokens(spans: Iterable[Span], tokens: Sequence[str]) -> set[Entity]:
    """From spans of the tokens joined by spaces. A token that spans share goes to the first."""
    starts = list(accumulate((len(token) + 1 for token in tokens[:-1]), initial=0))
    found, taken = set(), 0
    for span in spans:
        first, stop = max(bisect_right(starts, span.start) - 1, taken), bisect_left(starts, span.end)
        if first < stop:
            found.add((_kind(span.label), first, taken := stop))
    return found


def precision_recall_f1(sentences: Iterable[tuple[set[Entity], set[Entity]]]) -> Scores:
    """Of each sentence's right and predicted entities."""
    count = wanted = given = hits = 0
    for right, predicted in sentences:
        count, wanted, given, hits = (
            count + 1,
            wanted + len(right),
            given + len(predicted),
            hits + len(right & predicted),
        )
    return {
        "examples": count,
        "entities": wanted,
        "precision": 100 * hits / max(given, 1),
        "recall": 100 * hits / max(wanted, 1),
        "f1": 200 * hits / max(wanted + given, 1),
    }


def run(model: "Model", examples: Examples) -> Scores:
    by_id = {str(at): label for at, label in enumerate(model.labels)}
    bare = "I" if "O" in model.labels else "S"  # where every word has a tag, such as its class, none join

    def right(example: Example) -> set[Entity]:
        if len(example.references) != len(example.input):
            counts = f"{len(example.input):,} tokens and {len(example.references):,} tags"
            raise UwagaError(f"{example.where}: {counts}; give a list of each, or a CoNLL file")
        return entities([by_id.get(tag, tag) for tag in example.references], bare)

    kinds = {kind for example in examples for kind, _, _ in right(example)}
    own = {_parts(label, bare)[1] for label in model.labels} - {"O"}
    if kinds and not kinds & own:
        raise UwagaError(
            f"the data has the types {listed(sorted(kinds))}, but the model {listed(sorted(own))}; rename them"
        )
    if kinds - own:
        note(f"The model has no type {listed(sorted(kinds - own))}, so those entities count as missed.")
    with closing(examples.answered(model.tag, "Tagging", lambda example: " ".join(example.input))) as answered:
        return precision_recall_f1((right(example), on_tokens(spans, example.input)) for example, spans in answered)


def _parts(tag: str, bare: str) -> tuple[str, str]:
    found = re.fullmatch("([BIESLU])[-_](.+)", tag)
    return (found[1], _kind(found[2])) if found else (bare, _kind(tag))


def _kind(name: str) -> str:
    return SHORT.get(name.upper(), name.upper())


def _tokens(row: Row, columns: Sequence[str], table: Table) -> list[str]:
    return row.texts(columns[0])


ROLES = {"tokens": ("words",), "tags": ("ner_tags", "labels", "ner")}
TASK = Task("tag", ROLES, (), partial(has_task, "tag"), run, _tokens)
