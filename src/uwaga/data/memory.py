"""Rows that a caller already holds: dicts, or pairs as tuples."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from uwaga.data.pairs import PAIR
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


class Pairs(Records):
    named = False

    def _fields(self, record: Any, where: str) -> Mapping[str, Any]:
        if not isinstance(record, tuple | list) or len(record) != 2:
            raise UwagaError(f"{where} is {record!r:.60}; rows must be all dicts, or all pairs of texts")
        return dict(zip(PAIR, record, strict=True))
