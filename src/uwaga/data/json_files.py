"""JSON and JSON Lines. Each row keeps the text that it was read from, so that it can be written back unchanged."""

import json
import re
from collections.abc import Iterator
from typing import Any

from uwaga.data.rows import LineTable, Numeral, Row, Table
from uwaga.data.source import LONGEST, Source
from uwaga.errors import UwagaError

DEEPEST = 100  # objects and lists inside one another
TOO_DEEP = f"nested more than {DEEPEST} deep; flatten it"
WRAPPERS = ("data", "rows", "records", "items", "examples", "results")  # names for the list in an object of rows

_decoder = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral, parse_constant=lambda name: None)
_SPACE, _BREAK = re.compile(r"\s*"), re.compile(r"\n\s*")


class JsonLines(LineTable):
    def parse(self, line: str, where: str) -> Row | None:
        if not (line := line.strip()):
            return None
        try:
            return _row(_decoder.decode(line), line, where)
        except RecursionError:
            return _broken(line, where, TOO_DEEP)
        except json.JSONDecodeError as error:
            rule = 'each line must be one whole object, as in {"text": "Hello"}'
            return _broken(line, where, f"not JSON ({_cause(error)} at character {error.colno:,}); {rule}")


class Json(Table):
    """A list of objects, bare or inside an object; or objects one after another. SQuAD gives a row for a question."""

    shown_as = "json"

    def rows(self) -> Iterator[Row]:
        scanner = _Scanner(self.sources[0])
        while opening := scanner.peek():
            for row in scanner.items() if opening == "[" else scanner.wrapped():
                if isinstance(row.fields.get("paragraphs"), list) and (questions := _questions(row)) is not None:
                    yield from questions
                else:
                    yield row


class _Scanner:
    """Steps over the brackets around the rows and hands each row to the json module, which cannot stream."""

    def __init__(self, source: Source) -> None:
        self._name, self._pieces = source.name, source.pieces()
        self._text, self._at, self._line = "", 0, 1

    def items(self) -> Iterator[Row]:
        for _ in self._members("[", "]"):
            where = self._where()
            value, text = self._value()
            yield _row(value, _BREAK.sub(" ", text), where)

    def wrapped(self) -> Iterator[Row]:
        """The rows in an object's list, or else the object as one row."""
        where, fields, texts, wraps = self._where(), {}, [], False
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._fault("expecting a name in double quotes")
            name, spelt = self._value()
            self._take(":")
            if name in WRAPPERS and self.peek() == "[" and self._holds_objects():
                wraps = True
                yield from self.items()
            else:
                fields[name], text = self._value()
                texts.append(f"{spelt}: {_BREAK.sub(' ', text)}")
        if not wraps:
            yield _row(fields, "{" + ", ".join(texts) + "}", where)

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _holds_objects(self) -> bool:
        if len(self._text) - self._at < 1000:
            self._read_more(1000)
        return self._text[self._at + 1 : self._at + 1000].lstrip().startswith(("{", "]"))

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._take(",")
        self._take(closing)

    def _value(self) -> tuple[Any, str]:
        self.peek()
        while True:
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise UwagaError(f"{self._where()}: {TOO_DEEP}") from None
            except json.JSONDecodeError as error:
                start, held = self._at, len(self._text) - self._at
                if held <= LONGEST and self._read_more(held):
                    continue
                if held > LONGEST and (error.pos > len(self._text) - 9 or error.msg.startswith("Unterminated")):
                    raise UwagaError(f"{self._where()}: a row is over {LONGEST:,} characters long; split it") from None
                self._line += error.doc.count("\n", start, error.pos)
                raise self._fault(_cause(error)) from None
            if end + 2 < len(self._text) or not self._read_more():  # or a number may have been cut short
                text = self._text[self._at : end]
                self._advance(end)
                return value, text

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._fault(f"expecting {mark!r}")
        self._at += 1

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self, least: int = 1) -> bool:
        more = ""
        while len(more) < least and (piece := next(self._pieces, None)) is not None:
            more += piece
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _where(self) -> str:
        return f"{self._name}, line {self._line:,}"

    def _fault(self, cause: str) -> UwagaError:
        return UwagaError(f'{self._where()}: not JSON ({cause}); the file must be a list, as in [{{"text": "Hello"}}]')


def _questions(article: Row) -> list[Row] | None:
    """None if the row is not an article of SQuAD's."""
    about = {name: value for name, value in article.fields.items() if name != "paragraphs"}
    try:
        rows = [
            about | {"context": part["context"]} | qa for part in article.fields["paragraphs"] for qa in part["qas"]
        ]
    except (KeyError, TypeError):
        return None
    return [Row(fields, f"{article.where}, question {number:,}") for number, fields in enumerate(rows, 1)]


def _row(value: Any, text: str, where: str) -> Row:
    if text.count("{") + text.count("[") > DEEPEST and _depth(value) > DEEPEST:
        return _broken(text, where, TOO_DEEP)
    if not isinstance(value, dict):
        return _broken(text, where, 'not an object; write each row as in {"text": "Hello"}')
    return Row(value, where, text)


def _broken(text: str, where: str, fault: str) -> Row:
    return Row({"unreadable": text}, where, fault=fault)


def _cause(error: json.JSONDecodeError) -> str:
    return error.msg.removesuffix(" at").lower()


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return depth
