"""JSON and JSON Lines. Each row keeps the text that it was read from, so that it can be written back unchanged."""

import json
import re
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from uwaga.data.names import TEXT_NAMES, is_number, listed, plain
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
        for row in self._objects(self._may_wrap):
            if isinstance(row.fields.get("paragraphs"), list) and (questions := _questions(row)) is not None:
                yield from questions
            else:
                yield row

    @cached_property
    def _may_wrap(self) -> bool:
        """What comes after a list may show that it was a cell. Only a file can be read ahead to see."""
        try:
            if self.repeatable and (scanner := _Scanner(self.sources[0])).peek() == "{":
                deque(self._first(scanner), 0)
        except _NoWrapper:
            return False
        return True

    def _objects(self, may_wrap: bool) -> Iterator[Row]:
        scanner = _Scanner(self.sources[0])
        if scanner.peek() == "{" and may_wrap:
            yield from self._first(scanner)
        while opening := scanner.peek():
            if opening not in "[{":
                raise scanner.fault("expecting '{'")
            yield from scanner.items() if opening == "[" else [scanner.row()]

    def _first(self, scanner: "_Scanner") -> Iterator[Row]:
        """The rows in the list of the only object, if it has no text of its own; or else the object as one row."""
        asked = {plain(name) for name in self.layout.columns if not is_number(name)}
        wanted = asked | {name.partition(".")[0] for name in asked} or set(TEXT_NAMES)
        where, fields, texts, own, lists = scanner.where(), {}, [], list[str](), []
        for name, spelt in scanner.names():
            if name in WRAPPERS and plain(name) not in wanted and scanner.holds_objects():
                lists.append(name)
                if not own:
                    yield from scanner.items()
                    continue
            fields[name], text = scanner.value()
            texts.append(f"{spelt}: {_BREAK.sub(' ', text)}")
            own += [name] * (plain(name) in wanted)
        unwrapped, follows = not fields.keys() >= {*lists}, bool(lists and scanner.peek())
        if lists and own and not follows and not asked and "text" not in map(plain, own):  # as "source" may be a note
            raise UwagaError(
                f"{where}: the text could be {listed(own)} or in the list {listed(lists)}; name it with --column"
            )
        if unwrapped and (own or follows):
            raise _NoWrapper(f"{where}: {listed(lists)} was a cell and not the list of rows; give a file with --input")
        if not unwrapped:
            yield _row(fields, "{" + ", ".join(texts) + "}", where)


class _NoWrapper(UwagaError):
    """An object has turned out to be a row, after its list was read."""


class _Scanner:
    """Steps over the brackets around the rows and hands each row to the json module, which cannot stream."""

    def __init__(self, source: Source) -> None:
        self._name, self._pieces = source.name, source.pieces()
        self._text, self._at, self._line = "", 0, 1

    def items(self) -> Iterator[Row]:
        for _ in self._members("[", "]"):
            yield self.row()

    def row(self) -> Row:
        self.peek()
        where = self.where()
        value, text = self.value()
        return _row(value, _BREAK.sub(" ", text), where)

    def names(self) -> Iterator[tuple[str, str]]:
        """Those of an object, each also as it is spelt. The caller takes each one's value."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self.fault("expecting a name in double quotes")
            name = self.value()
            self._take(":")
            yield name

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def holds_objects(self) -> bool:
        if self.peek() != "[":
            return False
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

    def value(self) -> tuple[Any, str]:
        self.peek()
        while True:
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise UwagaError(f"{self.where()}: {TOO_DEEP}") from None
            except json.JSONDecodeError as error:
                start, held = self._at, len(self._text) - self._at
                if held <= LONGEST and self._read_more(held):
                    continue
                if held > LONGEST and (error.pos > len(self._text) - 9 or error.msg.startswith("Unterminated")):
                    raise UwagaError(f"{self.where()}: a row is over {LONGEST:,} characters long; split it") from None
                self._line += error.doc.count("\n", start, error.pos)
                raise self.fault(_cause(error)) from None
            if end + 2 < len(self._text) or not self._read_more():  # or a number may have been cut short
                text = self._text[self._at : end]
                self._advance(end)
                return value, text

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self.fault(f"expecting {mark!r}")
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

    def where(self) -> str:
        return f"{self._name}, line {self._line:,}"

    def fault(self, cause: str) -> UwagaError:
        return UwagaError(f'{self.where()}: not JSON ({cause}); the file must be a list, as in [{{"text": "Hello"}}]')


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
