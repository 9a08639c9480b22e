"""Excel workbooks. Their texts are kept in one shared table, so no reader can stream them.

A process of its own therefore unpacks the cells into a temporary file. That gives all its memory back before a model
is loaded, and lets a workbook that swells without end fail alone.
"""

import pickle
import subprocess
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path

from uwaga.data.grid import Grid, Record
from uwaga.data.header import known_header
from uwaga.data.names import listed, plain
from uwaga.data.rows import Layout
from uwaga.data.source import Source
from uwaga.errors import UwagaError

UNPACKED = 1 << 30  # bytes
SAVE_AS = "save the sheet as CSV"


class Workbook(Grid):
    unit = "row"
    shown_as = "csv"

    def __init__(self, source: Source, layout: Layout | None = None) -> None:
        super().__init__(source, layout=layout)
        source.need_file("a workbook")
        self._cells = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the table
        weakref.finalize(self, self._cells.close)
        self._starts = self._unpack(source)
        self._sheet = self._choose_sheet()
        if len(self._starts) > 1:
            self.name = f"{self.name}, sheet {self._sheet!r}"
        self.survey()

    def records(self) -> Iterator[Record]:
        return self._records(self._sheet)

    def _records(self, sheet: str) -> Iterator[Record]:
        place, number = self._starts.get(sheet), 0
        while place is not None:
            self._cells.seek(place)
            rows = pickle.load(self._cells)
            place = self._cells.tell() if rows else None
            for cells in rows:
                yield (number := number + 1), cells, None

    def _unpack(self, source: Source) -> dict[str, int]:
        """Where each sheet starts in the temporary file."""
        damaged = f"{self.name} is not an Excel workbook, or is damaged or has a password; save it again as .xlsx"
        with source.open() as file:
            try:
                size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
                raise UwagaError(damaged) from None
            if size > UNPACKED:
                raise UwagaError(f"{self.name} unpacks to {size:,} bytes, and the limit is {UNPACKED:,}; {SAVE_AS}")
            command = [sys.executable, "-P", str(Path(__file__).with_name("unpack_workbook.py"))]
            done = subprocess.run(command, stdin=file, stdout=self._cells, stderr=subprocess.PIPE)
        if done.returncode == 2:
            raise UwagaError(damaged)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().partition("\nnote:")[0].splitlines()[-1:]
            raise UwagaError(f"{self.name} could not be unpacked within its limits ({''.join(cause):.200}); {SAVE_AS}")
        self._cells.seek(-8, 2)
        self._cells.seek(int.from_bytes(self._cells.read()))
        return dict(pickle.load(self._cells))

    def _choose_sheet(self) -> str:
        """The one that is asked for, or the only one with cells, or the only one with a known header."""
        sheets = list(self._starts)
        if (asked := self.layout.sheet) is not None:
            if not (found := [name for name in sheets if plain(name) == plain(str(asked))]):
                raise UwagaError(f"{self.name} has no sheet {asked!r:.60} with cells; it has {listed(sheets)}")
        elif len(found := sheets) > 1:
            found = [name for name in sheets if known_header(self.top(self._records(name)), self.layout) is not None]
            if len(found) != 1:
                raise UwagaError(f"{self.name} has the sheets {listed(sheets)}; choose one with --sheet")
        return found[0] if found else ""
