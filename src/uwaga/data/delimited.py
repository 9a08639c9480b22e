"""CSV and TSV. The csv module reads the cells, and this tells it the dialect that the file shows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from uwaga.data.grid import Grid, Record
from uwaga.data.header import SAMPLE, are_classes, are_numbers, column_of, known_header
from uwaga.data.names import is_number
from uwaga.data.rows import Layout
from uwaga.data.source import LONGEST, Line, Source
from uwaga.errors import UwagaError

SEPARATORS = "\t;,|"  # of two that fit alike the first wins, since commas are also in texts and numbers
STRAY = 1000  # lines that an unclosed quotation mark may swallow and still cost only its own row
QUOTING = 'put the whole cell in quotation marks and double those inside it, as in "Say ""no"""'

_WRAPPED = re.compile(r'(?:^|\t)"((?:[^"]|"")*+)"(?=\t|$)')


class Csv(Grid):
    shown_as = "csv"
    quoted = True

    def __init__(self, source: Source, layout: Layout | None = None) -> None:
        super().__init__(source, layout=layout)
        source.need_file(self.shown_as.upper())
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST))
        stated = re.fullmatch('"?sep=([^"])"?', next(source.lines(), (0, ""))[1].strip(" "), re.IGNORECASE)  # for Excel
        self._skipped = int(stated is not None)
        self._choose_dialect(stated[1] if stated else None)
        self.survey()
        if self.padded and not stated and not self.layout.columns and self._could_be_prose():
            raise UwagaError(
                f"{self.name}: {self.separator!r} could part columns or belong to the sentences; "
                "give --format txt if each line is one text, or else a column's name or number in --column"
            )

    def records(self) -> Iterator[Record]:
        return (record for record, _ in self._parsed(self.separator))

    def too_wide(self, cells: int, columns: int) -> str:
        return f"{cells:,} cells for {columns:,} columns; put quotation marks around a text that has {self.separator!r}"

    def _could_be_prose(self) -> bool:
        top = self.top(self.records())
        columns = (column_of(top[self.titles + self.named :], place) for place in range(len(self.headings)))
        tabular = any(are_numbers(column) or are_classes(column) for column in columns)
        return len(self.headings) > 1 and not tabular and known_header(top, self.layout) is None

    def _lines(self) -> Iterator[Line]:
        return islice(self.sources[0].lines(), self._skipped, None)

    def _choose_dialect(self, stated: str | None) -> None:
        self.separator = stated or max(SEPARATORS, key=self._fit)
        later = [cell for _, cells, _ in islice(self.records(), SAMPLE) for cell in cells[1:] if cell]
        self.padded = 3 * sum(cell.startswith(" ") for cell in later) > 2 * len(later)

    def _fit(self, separator: str) -> tuple[bool, float, int]:
        """Whether it gives a header with a known name, the share of rows that it cuts alike, and into how many."""
        records: list[Record] = []
        with suppress(UwagaError):  # if this separator is not to blame, the fault is met again
            for record, _ in islice(self._parsed(separator), SAMPLE):
                records.append(record)
        if not (top := self.top(records)):
            return False, 0, 0
        at = known_header(top, self.layout)
        widths = Counter(len(row.cells) for row in top[at or 0 :])
        width = widths.most_common(1)[0][0] if at is None else len(top[at].cells)
        share = (widths[width] - sum(fault is not None for _, _, fault in records) / 2) / widths.total()
        return at is not None, share / (2 if width == 1 else 1), min(width, 2)  # a wrong one cuts nothing

    def _parsed(self, separator: str) -> Iterator[tuple[Record, list[Line]]]:
        """Each record with its lines. After a quotation mark that is out of place, it starts again at the next line."""
        lines, taken, size = self._lines(), list[Line](), 0
        again: deque[Line] = deque()

        def feed() -> Iterator[str]:
            nonlocal size
            while line := again.popleft() if again else next(lines, None):
                taken.append(line)
                if (size := size + len(line[1]) + 1) > LONGEST + 1:
                    raise self._unclosed(taken)
                yield line[1] + "\n"

        while True:
            try:
                for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=self.padded):
                    yield (taken[0][0], _as_typed(cells, taken) if self.padded else cells, None), taken
                    taken, size = [], 0
                return
            except csv.Error:
                if len(taken) > STRAY:
                    raise self._unclosed(taken) from None
                number, text = taken[0]
                yield (number, text.split(separator), f"a quotation mark is out of place; {QUOTING}"), taken[:1]
                again.extendleft(reversed(taken[1:]))
                taken, size = [], 0

    def _unclosed(self, lines: list[Line]) -> UwagaError:
        return UwagaError(
            f"{self.name}, line {lines[0][0]:,}: a quotation mark opens a cell that is still open {len(lines):,} lines "
            f"later; {QUOTING}"
        )


class Tsv(Csv):
    """Spreadsheets wrap some cells in quotation marks. In corpora, a quotation mark is part of its sentence."""

    shown_as = "tsv"

    def records(self) -> Iterator[Record]:
        if self.quoted:
            return super().records()
        return ((number, line.split("\t"), None) for number, line in self._lines())

    def too_wide(self, cells: int, columns: int) -> str:
        return f"{cells:,} cells for {columns:,} columns; remove the tabs inside its texts"

    def _choose_dialect(self, stated: str | None) -> None:
        self.separator = "\t"
        if not self._fit("\t")[0] and any(self._fit(other)[0] for other in SEPARATORS[1:]):  # a misnamed CSV
            return super()._choose_dialect(stated)
        self.quoted = self._is_quoted() if self.layout.quoted is None else self.layout.quoted

    def _is_quoted(self) -> bool:
        """Only if no spreadsheet could have written the file, or none would have, are its quotation marks text."""
        if not any('"' in piece for piece in self.sources[0].pieces()):
            return False
        needed, all_wrapped, doubtful = False, True, None
        try:
            for (number, cells, fault), lines in self._parsed("\t"):
                text = "\n".join(line for _, line in lines)
                bare = _WRAPPED.sub("\t", text)
                if fault or '"' in bare:
                    return False
                all_wrapped = all_wrapped and all(is_number(cell) or not cell.strip() for cell in bare.split("\t"))
                inside = {mark for mark in '"\t\n' if mark in "".join(cells)}
                if inside == {"\t", "\n"} and all("\t" in line for _, line in lines):
                    doubtful = doubtful or number  # or speech that runs over several rows
                elif inside:
                    needed = True
                elif any("," in cell for cell in _WRAPPED.findall(text)):  # Excel wraps these too
                    doubtful = doubtful or number
        except UwagaError:  # an unclosed quotation mark; any other fault is met again
            return False
        if doubtful and not needed and not all_wrapped:
            raise UwagaError(
                f"{self.name}, line {doubtful:,}: the quotation marks could wrap a cell or be part of its text; "
                "give --quoted if a spreadsheet saved the file, or else --no-quoted"
            )
        return needed or all_wrapped


def _as_typed(cells: list[str], lines: list[Line]) -> list[str]:
    """The csv module finds a quotation mark after spaces only by dropping the spaces before every cell."""
    text, at, typed = "\n".join(line for _, line in lines), 0, []
    for cell in cells:
        start = at
        while text.startswith(" ", at):
            at += 1
        wrapped = text.startswith('"', at)
        typed.append(cell if wrapped else text[start:at] + cell)
        at += len(cell) + 1 + (cell.count('"') + 2 if wrapped else 0)
    return typed
