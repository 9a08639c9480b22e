"""Rows that a caller already holds: dicts, or tuples."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from uwaga.data.names import PAIR, numbered
from uwaga.data.rows import Row, Table
from uwaga.errors import UwagaError


class Records(Table):
    def __init__(self, records: Sequence[Any]) -> None:
        super().__init__()
        self._records = records

    def rows(self) -> Iterator[Row]:
        for number, record in enumerate(self._records, 1):
            yield Row(self._fields(record, f"row {number:,}"), f"row {number:,}")

    def _fields(self, record: Any, where: str) -> Mapping[str, Any]:
        if not isinstance(record, Mapping):
            raise UwagaError(f"{where} must be a dict, as the first is, not {record!r:.60}")
        return {str(name): value for name, value in record.items()}


class Tuples(Records):
    named = False

    def _fields(self, record: Any, where: str) -> Mapping[str, Any]:
        if not isinstance(record, tuple | list) or not 2 <= len(record) == len(self._records[0]):
            raise UwagaError(f"{where} is {record!r:.60}; rows must be all dicts, or all tuples of one length")
        return dict(zip(PAIR if len(record) == 2 else numbered(len(record)), record, strict=True))
