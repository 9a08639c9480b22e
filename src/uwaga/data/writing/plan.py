"""The columns of an output: those of the input's rows, and then the new ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uwaga.data.grid import Grid
from uwaga.data.names import listed, plain
from uwaga.data.rows import Numeral, Row, Table
from uwaga.data.writing.cells import as_number
from uwaga.errors import UwagaError

Kind = Any
"""What a new column holds: str, int or float; VECTOR; a list of one kind; or a dict of names and kinds."""

VECTOR = "vector"


@dataclass(frozen=True)
class Results:
    """How a task's result is written."""

    columns: Mapping[str, Kind]
    cells: Callable[[Any], Sequence[Any]] = lambda result: [result]
    line: Callable[[Any], str] = str  # in plain text, where a row has one line
    alone: Callable[[Any], str] | None = None  # in plain text, if the result of a lone input says more


class Plan:
    """A file's first pass shows it every row. From a pipe, it learns the columns as they come."""

    def __init__(self, table: Table, results: Results, alone: bool = False) -> None:
        self.table, self.results, self.alone = table, results, alone
        self.headings = dict(table.headings) if isinstance(table, Grid) else {}
        self.types: dict[str, set[type]] = {name: set() for name in self.headings}
        self.count = 0
        self._name_results()

    def add(self, row: Row) -> None:
        self.count += 1
        for name, value in row.fields.items():
            if name not in self.types:
                self.types[name], self.headings[name] = set(), name
                self._name_results()
            if type(value) is Numeral:
                self.types[name].add(str if (number := as_number(value)) is None else type(number))
            elif value is not None and not (type(value) is str and not value):
                self.types[name].add(type(value))

    def cells(self, result: Any) -> Sequence[Any]:
        return [None] * len(self.names) if result is None else self.results.cells(result)

    def _name_results(self) -> None:
        taken, self.names = set(map(plain, self.types)), list[str]()
        for name in self.results.columns:
            while name in taken:
                name = f"predicted_{name}"
            self.names.append(name)


class Writer(ABC):
    """Made at the first result. With no path, it writes to standard output."""

    def __init__(self, path: Path | None, plan: Plan) -> None:
        self.path, self.plan, self.columns = path, plan, list(plan.types)

    @classmethod  # noqa: B027 - most formats hold anything
    def check(cls, plan: Plan, row: Row | None) -> None:
        """Refuses, before any work, what the format cannot hold: with no row, the kind of result."""

    @abstractmethod
    def write(self, row: Row, result: Any) -> None:
        """A result of None leaves the new cells empty."""

    @abstractmethod
    def close(self) -> None: ...

    def own_cells(self, row: Row) -> list[Any]:
        """For a format whose columns are fixed at its start."""
        if len(self.plan.types) > len(self.columns) and (new := row.fields.keys() - set(self.columns)):
            raise UwagaError(f"{row.where}: the first row had no {listed(new)}; read from a file, or write JSON Lines")
        return list(map(row.fields.get, self.columns))

    def header(self) -> list[str] | None:
        """A grid that came with no header gets none."""
        if isinstance(self.plan.table, Grid) and not self.plan.table.named:
            return None
        return [*map(self.plan.headings.__getitem__, self.columns), *self.plan.names]
