"""What every format is read into: a table of rows, whose columns are found by name in any case."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from itertools import chain
from numbers import Number
from pathlib import Path
from typing import Any

from uwaga.data.names import NO_TEXT, TEXT_NAMES, is_number, listed, plain
from uwaga.data.source import LONGEST, Line, Source
from uwaga.errors import UwagaError


class Numeral(str):
    """A number as its file spells it, so that 1.10 keeps its zero."""


@dataclass(frozen=True)
class Layout:
    """What a user says of a file where it cannot speak for itself. None leaves a matter to the file."""

    format: str | None = None  # in place of its ending
    header: bool | None = None
    quoted: bool | None = None  # whether quotation marks in a TSV wrap cells
    sheet: str | None = None
    columns: Sequence[str] = ()  # those that are asked for, which tell a header from a title


@dataclass(slots=True)
class Row:
    fields: Mapping[str, Any]
    where: str  # for messages, as in "news.jsonl, line 3"
    json: str | None = None  # the object as it was written, if it was read from JSON
    fault: str | None = None  # what is wrong with a broken row, whose fields are all that could be saved of it
    padded: bool = False  # whether its file has spaces after its separators, which are kept but not read

    def check(self) -> None:
        if self.fault is not None:
            raise UwagaError(f"{self.where}: {self.fault}")

    @property
    def columns(self) -> dict[str, Any]:
        """The fields. Those of an inner object are there too, named as in `translation.en`."""
        objects = ((outer, value) for outer, value in self.fields.items() if isinstance(value, Mapping))
        return {f"{outer}.{name}": each for outer, value in objects for name, each in value.items()} | {**self.fields}

    def column(self, name: str) -> str:
        """This row's spelling of a name. A number that names no column counts them, from 1."""
        self.check()
        if name in self.fields:
            return name
        found = [each for each in self.columns if plain(each) == plain(name)]
        if len(found) == 1 or name in found:
            return name if name in found else found[0]
        if found:
            raise UwagaError(f"{self.where}: {name!r} could be {listed(found)}; spell it exactly in --column")
        if name.isdecimal() and len(name) < 9 and 0 < int(name) <= len(self.fields):
            return list(self.fields)[int(name) - 1]
        raise UwagaError(f"{self.where}: no column {name!r}; it has {listed(self.columns)}. Choose one with --column")

    def among(self, names: Iterable[str]) -> list[str]:
        """The columns that have one of these names and could hold text."""
        wanted = set(map(plain, names))
        return [name for name, value in self.columns.items() if plain(name) in wanted and not isinstance(value, dict)]

    def text(self, name: str) -> str:
        """An empty cell is empty text, and a number is its digits."""
        return self._text(name, self.value(name))

    def texts(self, name: str) -> list[str]:
        """From a column that holds one text or a list of them, bare or each as SQuAD's {"text": ...}."""
        value = self.value(name)
        items = value if isinstance(value, list | tuple) else [value]
        return [self._text(name, each.get("text", each) if isinstance(each, Mapping) else each) for each in items]

    def value(self, name: str) -> Any:
        self.check()
        value = self.fields[name] if name in self.fields else self.columns[self.column(name)]
        return value.lstrip(" ") if self.padded else value

    def _text(self, name: str, value: Any) -> str:
        if value is None or (isinstance(value, float) and value != value):  # pandas has NaN for an empty cell
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, (str, Number, date, time)):
            kind = "an object" if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise UwagaError(f"{self.where}: {name!r} holds {kind}, not text; choose another with --column")
        if len(text := str(value)) > LONGEST:
            raise UwagaError(f"{self.where}: {name!r} is over {LONGEST:,} characters long; split it")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = ascii(text[error.start])
            raise UwagaError(f"{self.where}: {name!r} has {half}, which is half a character; remove it") from None
        return text


class Table(ABC):
    """Rows in order. A new format is a subclass, and an entry in `formats.READERS`."""

    named = True  # whether the columns' names come from the data, so that they say what it is
    shown_as = "jsonl"  # the format of its results on standard output

    def __init__(self, *sources: Source, layout: Layout | None = None) -> None:
        self.sources, self.layout = sources, layout or Layout()
        self.folder = sources[0].path.parent if sources and sources[0].path else Path()  # where its paths start
        self.name = " and ".join(source.name for source in sources) or "the data"
        self.repeatable = all(source.repeatable for source in sources)

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """From the start at each call, if the table is `repeatable`. A broken row raises only when it is read from."""

    def bursts(self) -> Iterator[Iterator[Row]]:
        """The rows in runs that can each be read without waiting, so that a slow pipe can be answered as it goes."""
        yield self.rows()


class LineTable(Table):
    """A format with at most one row on each line."""

    @abstractmethod
    def parse(self, line: str, where: str) -> Row | None:
        """None skips the line."""

    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(self.bursts())

    def bursts(self) -> Iterator[Iterator[Row]]:
        (source,) = self.sources
        return map(self._parsed, [source.lines()] if source.repeatable else source.lines_by_read())

    def _parsed(self, lines: Iterable[Line]) -> Iterator[Row]:
        return filter(None, (self.parse(line, f"{self.name}, line {number:,}") for number, line in lines))


def text_column(row: Row, also: Sequence[str] = (), so_far: str | None = None) -> str:
    """The one column with a usual name for text, or one of `also`; or else the only one that holds words.

    `so_far` is the choice from the rows before. It stands unless it was a guess and this row has a usual name.
    """
    usual = [*TEXT_NAMES, *also]
    if so_far is not None and (plain(so_far) in map(plain, usual) or not row.among(usual)):
        return so_far
    strings = [name for name, value in row.columns.items() if type(value) is str and plain(name) not in NO_TEXT]
    found = row.among(usual) or (strings if len(strings) < 2 else [n for n in strings if not is_number(row.text(n))])
    if so_far is not None or len(found) != 1:
        raise UwagaError(f"{row.where}: say with --column which column holds the text; it has {listed(row.columns)}")
    return found[0]
