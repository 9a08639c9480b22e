"""Parquet and xlsx, which are valid only once they are closed. They take the output's name at that moment."""

import os
import shutil
import signal
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from math import isfinite
from pathlib import Path
from typing import Any

from uwaga.data.parquet import Parquet
from uwaga.data.rows import Numeral, Row
from uwaga.data.writing.cells import as_number, as_text, whole_characters
from uwaga.data.writing.plan import VECTOR, Kind, Plan, Writer
from uwaga.errors import UwagaError

SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL = 1_048_576, 16_384, 32_767  # Excel's limits
TIME_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
ROOMIER = "end the output's name in .csv or .parquet"


class Sealed(Writer):
    BATCH = 4096  # rows

    def __init__(self, path: Path | None, plan: Plan) -> None:
        super().__init__(path, plan)
        assert path is not None
        self._final = path.resolve()
        self.scratch = Path(tempfile.mkdtemp(prefix=".uwaga-", dir=self._final.parent))
        self.draft = self.scratch / "draft"
        self._held: list[Sequence[Any]] = []

    @abstractmethod
    def flush(self, rows: list[Sequence[Any]]) -> None: ...

    @abstractmethod
    def seal(self) -> None: ...

    def hold(self, cells: Sequence[Any]) -> None:
        self._held.append(cells)
        if len(self._held) >= self.BATCH:
            with _uninterrupted():
                held, self._held = self._held, []
                self.flush(held)

    def close(self) -> None:
        with _uninterrupted():
            try:
                self.flush(self._held)
                self.seal()
                if self._final.exists():
                    shutil.copymode(self._final, self.draft)
                os.replace(self.draft, self._final)
            finally:
                shutil.rmtree(self.scratch)


class ParquetWriter(Sealed):
    """Columns from Parquet keep their types. Another column keeps a type that all its cells have, or else is text."""

    def __init__(self, path: Path | None, plan: Plan) -> None:
        import pyarrow
        from pyarrow import parquet

        super().__init__(path, plan)
        self._arrow = pyarrow
        self._as_read = isinstance(plan.table, Parquet)
        if isinstance(plan.table, Parquet):
            own = list(plan.table.schema)
            self.columns = plan.table.schema.names
        else:
            own = [(whole_characters(name), self._own_type(plan.types[name])) for name in self.columns]
        new = zip(plan.names, map(self._type, plan.results.columns.values()), strict=True)
        self._schema = pyarrow.schema([*own, *new])
        self._file = parquet.ParquetWriter(self.draft, self._schema)

    def write(self, row: Row, result: Any) -> None:
        self.hold([*self.own_cells(row), *self.plan.cells(result)])

    def flush(self, rows: list[Sequence[Any]]) -> None:
        if rows:
            columns = zip(zip(*rows, strict=True), self._schema.types, strict=True)
            arrays = [self._array(cells, kind, at) for at, (cells, kind) in enumerate(columns)]
            self._file.write_batch(self._arrow.record_batch(arrays, schema=self._schema))

    def seal(self) -> None:
        self._file.close()

    def _array(self, cells: Sequence[Any], kind: Any, at: int) -> Any:
        arrow = self._arrow
        if at < len(self.columns) and not self._as_read:
            if kind == arrow.string():
                cells = [cell if cell is None else whole_characters(as_text(cell)) for cell in cells]
            else:
                cells = [None if cell == "" else as_number(cell) if type(cell) is Numeral else cell for cell in cells]
        try:
            return arrow.array(cells, kind)
        except arrow.ArrowException:  # times in nanoseconds, which were read as text
            if not kind.num_fields:
                return arrow.array(cells).cast(kind)
            return arrow.array([self._timed(cell, kind) for cell in cells], kind)

    def _timed(self, cell: Any, kind: Any) -> Any:
        """With times again in place of their texts, at any depth."""
        if isinstance(cell, list):
            return [self._timed(each, kind.field(0).type) for each in cell]
        if isinstance(cell, dict | tuple):  # a struct, or an entry of a map
            values = cell.values() if isinstance(cell, dict) else cell
            return tuple(self._timed(each, field.type) for each, field in zip(values, kind, strict=True))
        is_time = cell is not None and self._arrow.types.is_temporal(kind)
        return self._arrow.scalar(cell).cast(kind).value if is_time else cell

    def _own_type(self, types: set[type]) -> Any:
        arrow = self._arrow
        if not self.plan.table.repeatable:  # the rows to come may hold anything
            return arrow.string()
        if types == {int, float}:
            return arrow.float64()
        known = {int: "int64", float: "float64", bool: "bool", date: "date32", datetime: "timestamp[us]"}
        return arrow.type_for_alias(known.get(next(iter(types)), "string") if len(types) == 1 else "string")

    def _type(self, kind: Kind) -> Any:
        arrow = self._arrow
        if isinstance(kind, list):
            return arrow.list_(self._type(kind[0]))
        if isinstance(kind, dict):
            return arrow.struct({name: self._type(each) for name, each in kind.items()})
        return {str: arrow.string(), int: arrow.int64(), float: arrow.float64(), VECTOR: arrow.list_(arrow.float32())}[
            kind
        ]


class SheetWriter(Sealed):
    """Every text is written as a text cell, which a spreadsheet never runs as a formula or turns into a number."""

    BATCH = 256

    def __init__(self, path: Path | None, plan: Plan) -> None:
        from xlsxwriter import Workbook

        super().__init__(path, plan)
        options = {"constant_memory": True, "tmpdir": self.scratch, "use_zip64": True, "remove_timezone": True}
        self._book = Workbook(self.draft, options)
        self._sheet = self._book.add_worksheet()
        self._formats = {kind: self._book.add_format({"num_format": code}) for kind, code in TIME_FORMATS.items()}
        self._count = 0
        if header := self.header():
            self.hold(list(map(_sheet_cell, header)))

    @classmethod
    def check(cls, plan: Plan, row: Row | None) -> None:
        if plan.count >= SHEET_ROWS or len(plan.types) + len(plan.names) > SHEET_COLUMNS:
            raise UwagaError(f"a sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns at most; {ROOMIER}")
        if row is not None:
            _check_lengths(row, list(map(_sheet_cell, row.fields.values())))

    def write(self, row: Row, result: Any) -> None:
        cells = list(map(_sheet_cell, (*self.own_cells(row), *self.plan.cells(result))))
        _check_lengths(row, cells)
        self.hold(cells)

    def flush(self, rows: list[Sequence[Any]]) -> None:
        sheet = self._sheet
        for number, cells in enumerate(rows, self._count):
            for place, cell in enumerate(cells):
                if (kind := type(cell)) is bool:
                    sheet.write_boolean(number, place, cell)
                elif kind in (int, float):
                    sheet.write_number(number, place, cell)
                elif kind in TIME_FORMATS:
                    sheet.write_datetime(number, place, cell, self._formats[kind])
                elif cell.startswith("<r>") and cell.endswith("</r>"):  # XlsxWriter would take it for its own XML
                    sheet.write_rich_string(number, place, cell[0], cell[1], cell[2:])
                elif cell:
                    sheet.write_string(number, place, cell)
        self._count += len(rows)

    def seal(self) -> None:
        from xlsxwriter.exceptions import FileCreateError

        try:
            self._book.close()
        except FileCreateError as error:
            raise UwagaError(f"cannot write {self.path}: {error}") from None


def _sheet_cell(value: Any) -> Any:
    """A number, a truth value or a time if a sheet can hold it exactly, and otherwise text."""
    if (kind := type(value)) is str:
        return whole_characters(value)
    if kind is Numeral and (number := as_number(value)) is not None and abs(number) < 1e15:
        return number
    if kind is bool or (kind is int and abs(value) < 1e15) or (kind is float and isfinite(value)):
        return value
    if kind in TIME_FORMATS and getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900:
        return value
    return whole_characters(str(as_text(value)))


def _check_lengths(row: Row, cells: list[Any]) -> None:
    for cell in cells:
        if type(cell) is str and len(cell) > SHEET_CELL:
            raise UwagaError(
                f"{row.where}: {len(cell):,} characters, but a sheet's cell holds {SHEET_CELL:,}; {ROOMIER}"
            )


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM wait until the end."""
    caught: list[int] = []
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {each: signal.signal(each, lambda number, frame: caught.append(number)) for each in signals}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        if caught:
            signal.raise_signal(caught[0])
