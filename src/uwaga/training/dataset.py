"""A table read by the roles of its columns, and what one pass over it finds."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from uwaga.data import Row, Table
from uwaga.data.names import is_number
from uwaga.data.pictures import image_in
from uwaga.data.text import Text
from uwaga.errors import UwagaError
from uwaga.text.literal import strings_in
from uwaga.text.long import in_pieces
from uwaga.training.corpus_folder import digest_of

LISTS = ("tokens", "tags", "messages", "tools")  # the roles whose cells hold lists
OPTIONAL = ("context", "system", "tools")  # those that a row may lack
NOT_WORDS = ("label", "tags", "score", "image")
MOST_LABELS = 30_000


class Record(NamedTuple):
    values: Mapping[str, Any]  # by role
    where: str
    fault: str | None = None


class Survey(NamedTuple):
    digest: str
    rows: int
    characters: int
    labels: list[str]  # numbers in their order, or else names in theirs
    top_score: float


class Dataset:
    """It is read afresh each time, and never held."""

    def __init__(self, table: Table, columns: Mapping[str, str]) -> None:
        self.table, self.columns, self.name = table, columns, table.name

    def records(self) -> Iterator[Record]:
        """One for each row. A text file gives its text in pieces."""
        if isinstance(self.table, Text) and self.is_one_text:
            yield from (Record({"text": piece}, self.name) for piece in self.table.sources[0].pieces())
            return
        for row in self.table.rows():
            values = {} if row.fault else {role: self._value(row, role, name) for role, name in self.columns.items()}
            yield Record(values, row.where, row.fault)

    def texts(self, most: int | None = None) -> Iterator[str]:
        """What a tokenizer learns from: all of it, or about `most` characters from all over."""
        every = 1 + self.survey.characters // most if most else 1
        for number, record in enumerate(self.records()):
            if number % every == 0:
                yield from (piece for _, text in texts_in(record) for piece in in_pieces(text))

    @property
    def is_one_text(self) -> bool:
        return list(self.columns) == ["text"] and (isinstance(self.table, Text) or self.survey.rows == 1)

    @cached_property
    def survey(self) -> Survey:
        digest, labels, rows, characters, top = hashlib.blake2b(), set[str](), 0, 0, float("-inf")
        for record in self.records():
            values = record.values
            digest.update(content_of(values).encode())
            rows, characters = rows + 1, characters + sum(len(text) for _, text in texts_in(record))
            labels.update([values["label"]] if "label" in values else values.get("tags", ()))
            top = max(top, values.get("score", top))
            if len(labels) > MOST_LABELS:
                raise UwagaError(f"{self.name} has over {MOST_LABELS:,} different labels; name another --column")
        labels.discard("")
        numbers = all(each.isascii() and each.isdecimal() for each in labels)
        ordered = sorted(labels, key=lambda each: (len(each) * numbers, each))
        return Survey(digest.hexdigest(), rows, characters, ordered, top)

    def _value(self, row: Row, role: str, column: str) -> Any:
        if role in OPTIONAL and column not in row.fields and column not in row.columns:
            return None
        if role == "image":
            return image_in(row, column, self.table.folder)
        if role in LISTS:
            return row.texts(column) if role in ("tokens", "tags") else _parsed(row.value(column))
        text = row.text(column)
        if role == "score" and not is_number(text):
            raise UwagaError(
                f"{row.where}: the score {text!r:.60} is not a number; mend it, or give --column ROLE=NAME"
            )
        return float(text.replace(",", ".")) if role == "score" else text.strip() if role == "label" else text


def texts_in(record: Record) -> Iterator[tuple[str, str]]:
    """Each with its role."""
    for role, value in record.values.items():
        if role == "tokens":
            yield role, " ".join(value)
        elif role not in NOT_WORDS:
            yield from ((role, text) for text in ([value] if isinstance(value, str) else strings_in(value)))


def content_of(values: Mapping[str, Any]) -> str:
    """A digest. An image counts by what it holds, wherever it lies."""
    image = values.get("image")
    if isinstance(image, Path) and os.path.isfile(image) and os.access(image, os.R_OK):
        image = image.read_bytes()
    elif hasattr(image, "tobytes"):
        image = image.tobytes()  # type: ignore[union-attr]
    return digest_of({**values, "image": image})


def _parsed(value: Any) -> Any:
    """A CSV's cell holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
