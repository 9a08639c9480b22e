"""What every format is read into: a table of rows, whose columns are found by name in any case."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Number
from typing import Any, ClassVar

from uwaga.data.source import LONGEST, Line, Source
from uwaga.errors import UwagaError

TEXT_NAMES = ("text", "article", "document", "sentence", "content", "body", "source", "src")  # usual for a row's text


class Numeral(str):
    """A number as its file spells it, so that 1.10 keeps its zero."""


@dataclass(frozen=True)
class Row:
    fields: Mapping[str, Any]
    where: str  # for messages, as in "news.jsonl, line 3"
    json: str | None = None  # the object as it was written, if it was read from JSON

    @property
    def columns(self) -> dict[str, Any]:
        """The fields. Those of an inner object are there too, named as in `translation.en`."""
        objects = ((outer, value) for outer, value in self.fields.items() if isinstance(value, Mapping))
        return {f"{outer}.{name}": each for outer, value in objects for name, each in value.items()} | {**self.fields}

    def column(self, name: str) -> str:
        """This row's spelling of a name."""
        if name in self.fields:
            return name
        found = [each for each in self.columns if plain(each) == plain(name)]
        if len(found) == 1 or name in found:
            return name if name in found else found[0]
        if found:
            raise UwagaError(f"{self.where}: {name!r} could be {listed(found)}; spell it exactly in --column")
        raise UwagaError(f"{self.where}: no column {name!r}; it has {listed(self.columns)}. Choose one with --column")

    def among(self, names: Iterable[str]) -> list[str]:
        """The columns that have one of these names and could hold text."""
        wanted = set(map(plain, names))
        return [name for name, value in self.columns.items() if plain(name) in wanted and not isinstance(value, dict)]

    def text(self, name: str) -> str:
        """An empty cell is empty text, and a number is its digits."""
        return self._text(name, self._value(name))

    def texts(self, name: str) -> list[str]:
        """From a column that holds one text or a list of them."""
        value = self._value(name)
        return [self._text(name, each) for each in (value if isinstance(value, list | tuple) else [value])]

    def free_name(self, name: str) -> str:
        """A name for a new column that hides none of the row's own."""
        taken = set(map(plain, self.fields))
        while name in taken:
            name = f"predicted_{name}"
        return name

    def _value(self, name: str) -> Any:
        return self.fields[name] if name in self.fields else self.columns[self.column(name)]

    def _text(self, name: str, value: Any) -> str:
        if value is None or (isinstance(value, float) and value != value):  # pandas has NaN for an empty cell
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str | Number):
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

    named: ClassVar[bool] = True  # whether the columns' names come from the data, so that they say what it is

    def __init__(self, *sources: Source) -> None:
        self.sources = sources
        self.name = " and ".join(source.name for source in sources) or "the data"
        self.repeatable = all(source.repeatable for source in sources)

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """From the start at each call, if the table is `repeatable`."""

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
    """The one column with a usual name for text, or one of `also`; or else the only one that holds a string.

    `so_far` is the choice from the rows before. It stands unless it was a guess and this row has a usual name.
    """
    usual = [*TEXT_NAMES, *also]
    if so_far is not None and (plain(so_far) in map(plain, usual) or not row.among(usual)):
        return so_far
    found = row.among(usual) or [name for name, value in row.columns.items() if type(value) is str]
    if so_far is not None or len(found) != 1:
        raise UwagaError(f"{row.where}: say with --column which column holds the text; it has {listed(row.columns)}")
    return found[0]


def language_columns(code: str) -> list[str]:
    """The usual names for a column in a language. The second is that of the corpora on the Hugging Face Hub."""
    return [code, f"translation.{code}"]


def plain(name: str) -> str:
    return name.strip().casefold()


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [f"{name!r:.40}" for name in names]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most)) or "none"
