"""The formats that grow a row at a time. A row is one call to the system, so even a killed run leaves a valid file."""

import csv
import os
import sys
from pathlib import Path
from typing import Any

from uwaga.data.delimited import Csv, Tsv
from uwaga.data.names import is_number
from uwaga.data.rows import Row
from uwaga.data.text import Text
from uwaga.data.writing.cells import as_json, as_text, one_line, whole_characters
from uwaga.data.writing.plan import Plan, Writer

FORMULA = ("=", "+", "-", "@")  # a spreadsheet runs a cell that starts with one of these


class Lines(Writer):
    def __init__(self, path: Path | None, plan: Plan) -> None:
        super().__init__(path, plan)
        self.file = None if path is None else path.open("wb")

    def put(self, text: str) -> None:
        if self.file is None:
            sys.stdout.write(whole_characters(text))
            sys.stdout.flush()
        else:
            self.file.write(text.encode(errors="backslashreplace"))
            self.file.flush()

    def close(self) -> None:
        if self.file is not None:
            self.file.close()


class TextWriter(Lines):
    """Only the results, so that the lines of the output match the rows of the input."""

    def write(self, row: Row, result: Any) -> None:
        results = self.plan.results
        if result is None:
            self.put("\n")
        else:
            self.put(
                ((results.alone or results.line)(result) if self.plan.alone else one_line(results.line(result))) + "\n"
            )


class JsonLinesWriter(Lines):
    def write(self, row: Row, result: Any) -> None:
        self.put(self.object(row, result) + "\n")

    def object(self, row: Row, result: Any) -> str:
        """A row from JSON stays as it was typed."""
        own = (row.json or as_json(row.fields))[:-1].rstrip()
        new = as_json(dict(zip(self.plan.names, self.plan.cells(result), strict=True)))[1:]
        return f"{own}, {new}" if row.fields else own + new


class JsonWriter(JsonLinesWriter):
    """In a file, each row brings the list's closing bracket, and the next row is written over it."""

    END = "\n]\n"

    def __init__(self, path: Path | None, plan: Plan) -> None:
        super().__init__(path, plan)
        self._before, self._rewinds = "[\n", self.file is not None and self.file.seekable()

    def write(self, row: Row, result: Any) -> None:
        text = self._before + self.object(row, result)
        if self.file is not None and self._rewinds and self._before != "[\n":
            self.file.seek(-len(self.END), os.SEEK_END)
        self._before = ",\n"
        self.put(text + self.END if self._rewinds else text)

    def close(self) -> None:
        if self._before == "[\n":
            self.put("[]\n")
        elif not self._rewinds:
            self.put(self.END)
        super().close()


class CsvWriter(Lines):
    """A text that could start a formula gains an apostrophe, unless it is a cell that was in a CSV or TSV before."""

    SEPARATOR = ","

    def __init__(self, path: Path | None, plan: Plan) -> None:
        super().__init__(path, plan)
        self._own = as_text if isinstance(plan.table, Csv) else _harmless
        self._format = csv.writer(_Echo(), delimiter=self.SEPARATOR)  # its own line end, CRLF, gets both quoted
        if header := self.header():
            self.put(self.line(list(map(self._own, header))))

    def write(self, row: Row, result: Any) -> None:
        self.put(self.line([*map(self._own, self.own_cells(row)), *map(_harmless, self.plan.cells(result))]))

    def line(self, cells: list[str]) -> str:
        return str(self._format.writerow(cells))[:-2] + "\n"


class TsvWriter(CsvWriter):
    """Plain text and a TSV with no quoting stay without it. With no header either, they are a corpus, not a sheet."""

    SEPARATOR = "\t"

    def __init__(self, path: Path | None, plan: Plan) -> None:
        self._bare = isinstance(plan.table, Text) or (isinstance(plan.table, Tsv) and not plan.table.quoted)
        super().__init__(path, plan)

    def header(self) -> list[str] | None:
        return super().header() if self.plan.table.named else None

    def write(self, row: Row, result: Any) -> None:
        if self._bare and not self.plan.table.named:
            self.put(self.line(list(map(as_text, (*self.own_cells(row), *self.plan.cells(result))))))
        else:
            super().write(row, result)

    def line(self, cells: list[str]) -> str:
        if not self._bare:
            return super().line(cells)
        return one_line("\t".join([cell.replace("\t", " ") for cell in cells])) + "\n"


class _Echo:
    """Makes the csv module return a line."""

    def write(self, line: str) -> str:
        return line


def _harmless(value: Any) -> str:
    text = as_text(value)
    return f"'{text}" if isinstance(value, str) and text.lstrip().startswith(FORMULA) and not is_number(text) else text
