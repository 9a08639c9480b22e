"""Each task's result as new columns, and as plain text."""

from collections.abc import Sequence
from typing import Any

from uwaga.data.writing import Results
from uwaga.data.writing.cells import one_line, vector_text
from uwaga.data.writing.plan import VECTOR
from uwaga.results import Label, Span

LABEL = {"label": str, "score": float}
PLACE = {"start": int, "end": int, "score": float}


def _label(label: Label) -> str:
    return f"{label.label}\t{label.score:.4f}"


def _labels(labels: Sequence[Label], between: str = "\t") -> str:
    return between.join(map(_label, labels))


def _objects(results: Sequence[Label | Span], names: Sequence[str] = tuple(LABEL)) -> list[dict[str, Any]]:
    return [{name: getattr(each, name) for name in names} for each in results]


def _masks(filled: list[Any]) -> list[list[Label]]:
    return filled if isinstance(filled[0], list) else [filled]


def _span(span: Span) -> str:
    return f"{one_line(span.text)}\t{span.label}\t{span.start}\t{span.end}\t{span.score:.4f}"


EMBEDDING = Results({"embedding": VECTOR}, line=lambda vector: vector_text(vector, " "))
BEST_LABEL = Results(LABEL, lambda labels: (labels[0].label, labels[0].score), _labels)
LABELS = Results(
    {**LABEL, "labels": [LABEL]},
    lambda labels: (*BEST_LABEL.cells(labels), _objects(labels)),
    _labels,
    lambda labels: _labels(labels, "\n"),
)
FILLS = Results(
    {**LABEL, "masks": [[LABEL]]},
    lambda filled: (*BEST_LABEL.cells(_masks(filled)[0]), list(map(_objects, _masks(filled)))),
    lambda filled: _labels([labels[0] for labels in _masks(filled)]),
    lambda filled: "\n\n".join(_labels(labels, "\n") for labels in _masks(filled)),
)
ENTITIES = Results(
    {"entities": [{"text": str, "label": str, **PLACE}]},
    lambda spans: [_objects(spans, ("text", "label", *PLACE))],
    lambda spans: "\t".join(f"{span.text}\t{span.label}" for span in spans),
    lambda spans: "\n".join(map(_span, spans)),
)
ANSWER = Results(
    {"answer": str, **PLACE}, lambda span: (span.text, span.start, span.end, span.score), lambda span: span.text
)
RANKED = Results({"index": int, "score": float}, lambda hit: hit[:2], lambda hit: f"{hit[1]:.4f}\t{hit[2]}")
"""Of a passage's index, its score and its text."""
