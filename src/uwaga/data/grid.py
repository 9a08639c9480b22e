"""What CSV, TSV and spreadsheets share: rows of cells, perhaps under a header, perhaps under a title."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from uwaga.data.header import SAMPLE, Top, are_classes, are_numbers, column_of, find_header
from uwaga.data.names import PAIR, numbered
from uwaga.data.rows import Row, Table

Record = tuple[int, Sequence[Any], str | None]  # the number of its line or row, its cells, and any fault


class Grid(Table):
    """Empty rows are skipped, and so are empty columns with no name at either side."""

    unit = "line"
    separator = ","
    padded = False

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """From the start at each call."""

    def survey(self) -> None:
        """Settles the columns. A subclass calls it as soon as it can give records."""
        top = self.top(self.records())
        at = find_header(top, self.layout)
        self.named, self.titles = at is not None, at or 0
        body = top[self.titles :]
        self._left, right = self._edges(body)
        self.headings: dict[str, str] = {}  # each column's name, and what the header has in its place
        if at is None:
            columns = [column_of(body, place) for place in range(self._left, right)]
            texts = all(columns) and not any(are_numbers(column) or are_classes(column) for column in columns)
            names = ["text"] if len(columns) == 1 else PAIR if len(columns) == 2 and texts else numbered(len(columns))
            self.headings = {name: name for name in names}
            return
        for number, cell in enumerate(map(str, next(self._filled(at))[1][self._left : right]), 1):
            name = cell.strip() or f"column {number}"
            while name in self.headings:
                name = f"{name} ({number})"
            self.headings[name] = cell

    def top(self, records: Iterable[Record]) -> list[Top]:
        rows: list[Top] = []
        gap, size = False, 0
        for number, cells, _ in records:
            if not _is_empty(cells):
                rows.append(Top(self._where(number), [str(cell).strip() for cell in cells], gap))
                if len(rows) == SAMPLE or (size := size + sum(map(len, rows[-1].cells))) > 1 << 22:
                    break
            gap = _is_empty(cells)
        return rows

    def rows(self) -> Iterator[Row]:
        names, left, right = list(self.headings), self._left, self._left + len(self.headings)
        for number, cells, fault in self._filled(self.titles + self.named):
            if len(cells) > right or left:
                kept = list(cells[left:right])
                if spare := [cell for cell in (*cells[:left], *cells[right:]) if not _is_empty([cell])]:
                    fault = fault or self.too_wide(len(names) + len(spare), len(names))
                    kept[-1:] = [self.separator.join(map(str, kept[-1:] + spare))]  # so that the output loses nothing
                cells = kept
            yield Row(dict(zip(names, cells, strict=False)), self._where(number), fault=fault, padded=self.padded)

    def too_wide(self, cells: int, columns: int) -> str:
        return f"{cells:,} cells for {columns:,} columns; name every column in the header, or remove the spare cells"

    def _filled(self, start: int) -> Iterator[Record]:
        return islice((record for record in self.records() if not _is_empty(record[1])), start, None)

    def _edges(self, body: Sequence[Top]) -> tuple[int, int]:
        """Cells past the width of the header, or of most rows, are a fault of their row and not a column."""
        lengths = sorted(len(row.cells) for row in body[: 1 if self.named else None])
        width = lengths[len(lengths) // 2] if lengths else 0
        left, right = width, 0
        for _, cells, _ in self._filled(self.titles):  # a column may be empty until the last row
            if not _is_empty(cells[:left]):
                left = next(place for place in range(left) if not _is_empty([cells[place]]))
            while len(cells) <= width and not _is_empty(cells[right:]):
                right += 1
            if (left, right) == (0, width):
                break
        return left, right

    def _where(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number:,}"


def _is_empty(cells: Sequence[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 - this runs for every row, and is several times as fast as all()
        if type(cell) is not str or (cell and not cell.isspace()):
            return False
    return True
