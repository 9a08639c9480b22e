"""Parquet, read by pyarrow a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from uwaga.data.names import listed
from uwaga.data.rows import Layout, Row, Table
from uwaga.data.source import Source
from uwaga.errors import UwagaError

BATCH, BATCH_BYTES = 1024, 1 << 23  # the most that is unpacked at once


class Parquet(Table):
    def __init__(self, source: Source, layout: Layout | None = None) -> None:
        super().__init__(source, layout=layout)
        source.need_file("Parquet")
        with self._opened() as file:
            self.schema = file.schema_arrow
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        self._batch = max(1, min(BATCH, BATCH_BYTES // (widest + 1)))
        if len(set(self.schema.names)) < len(self.schema.names):
            raise UwagaError(f"{self.name} has two columns of one name among {listed(self.schema.names)}; rename one")

    def rows(self) -> Iterator[Row]:
        names, number = self.schema.names, 0
        with self._opened() as file:
            for batch in file.iter_batches(self._batch, use_threads=False):
                for cells in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield Row(dict(zip(names, cells, strict=True)), f"{self.name}, row {number:,}")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow
        from pyarrow.parquet import ParquetFile

        try:
            with self.sources[0].open() as stream:
                yield ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)  # or a row group is read whole
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise UwagaError(f"{self.name} is not Parquet, or is damaged ({error!s:.200}); save it again") from None


def _values(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except ValueError:  # times in nanoseconds, which Python's cannot hold
        return list(column.cast("string").to_pylist())
