"""A table read by the roles of its columns, and what one pass over it finds."""

import ast
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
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
OPTIONAL = ("context", "system", "tools", "answer")  # those that a row may lack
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

    def __init__(self, table: Table, columns: Mapping[str, str], conversations: Sequence[str] = ()) -> None:
        """The cells of the roles in `conversations` hold either text or messages."""
        self.table, self.columns, self.name, self._conversations = table, columns, table.name, conversations

    def records(self) -> Iterator[Record]:
        """One for each row. A text file gives its text in pieces."""
        if isinstance(self.table, Text) and self.is_one_text:
            yield from (Record({"text": piece}, self.name) for piece in self.table.sources[0].pieces())
            return
        yield from map(self._record, self.table.rows())

    def unused(self, names: Sequence[str]) -> list[str]:
        """The columns that have one of these names and no role."""
        return [name for name in next(self.table.rows()).among(names) if name not in self.columns.values()]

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
        broken, fault = 0, ""
        for record in self.records():
            values = record.values
            if record.fault:
                broken, fault = broken + 1, fault or f"{record.where}: {record.fault}"
            digest.update(content_of(values).encode())
            rows, characters = rows + 1, characters + sum(len(text) for _, text in texts_in(record))
            labels.update([values["label"]] if "label" in values else values.get("tags", ()))
            top = max(top, values.get("score", top))
            if len(labels) > MOST_LABELS:
                raise UwagaError(f"{self.name} has over {MOST_LABELS:,} different labels; name another --column")
        if fault and broken == rows:
            raise UwagaError(fault)
        labels.discard("")
        numbers = all(each.isascii() and each.isdecimal() for each in labels)
        ordered = sorted(labels, key=lambda each: (len(each) * numbers, each))
        return Survey(digest.hexdigest(), rows, characters, ordered, top)

    def _record(self, row: Row) -> Record:
        try:
            row.check()
            return Record({role: self._value(row, role, name) for role, name in self.columns.items()}, row.where)
        except UwagaError as error:
            return Record({}, row.where, str(error).removeprefix(f"{row.where}: "))

    def _value(self, row: Row, role: str, column: str) -> Any:
        if role in (*OPTIONAL, "negative") and column not in row.fields and not row.among([column]):
            return None
        if role == "image":
            return image_in(row, column, self.table.folder)
        if role in LISTS:
            return _words(row, column) if role in ("tokens", "tags") else _parsed(row.value(column))
        if role in self._conversations and _is_messages(value := _parsed(row.value(column))):
            return value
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


def _words(row: Row, column: str) -> list[str]:
    """A list, or a text with spaces between them."""
    value = _parsed(cell := row.value(column))
    if isinstance(cell, str) and not isinstance(value, list):
        if cell.startswith(("['", '["')):
            raise UwagaError(f"{row.where}: {column!r} is no valid list; write it as JSON, or save a .jsonl file")
        return cell.split()
    return Row({column: value}, row.where).texts(column)


def _is_messages(value: Any) -> bool:
    """And not a reply that happens to be JSON."""
    is_list = isinstance(value, list | tuple) and bool(value)
    return is_list and all(isinstance(each, Mapping) and each.keys() & {"role", "from"} for each in value)


def _parsed(value: Any) -> Any:
    """A CSV's cell holds a list as JSON, or as pandas writes one."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
            if value.startswith("[") and repr(parsed := ast.literal_eval(value)) == value:
                return parsed  # NumPy's, with no commas, would have become one word
    return value
