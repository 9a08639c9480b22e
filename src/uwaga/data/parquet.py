"""Parquet, read by pyarrow a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from uwaga.data.names import listed
from uwaga.data.rows import Layout, Row, Table
from uwaga.data.source import Source
from uwaga.errors import UwagaError

BATCH, BATCH_BYTES = 1024, 1 << 23  # the most that is unpacked at once
UNPACKED, SWELLING = 1 << 30, 100  # a row group may pass these bytes, or this many times the file's, but not both


class Parquet(Table):
    def __init__(self, source: Source, layout: Layout | None = None) -> None:
        super().__init__(source, layout=layout)
        source.need_file("Parquet")
        with self._opened() as file:
            self.schema = file.schema_arrow
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
            size = max((group.total_byte_size for group in groups), default=0)
        if size > max(UNPACKED, SWELLING * source.status.st_size if source.status else 0):
            raise UwagaError(f"{self.name} has a row group that unpacks to {size:,} bytes; save it in smaller groups")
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
        return list(column.cast(_timeless(column.type)).to_pylist())


def _timeless(kind: Any) -> Any:
    """The type, with text in place of times at any depth."""
    import pyarrow

    inner = [kind.field(at).with_type(_timeless(kind.field(at).type)) for at in range(kind.num_fields)]
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct(inner)
    if pyarrow.types.is_map(kind):
        return pyarrow.map_(*inner[0].type)
    if inner:
        return pyarrow.large_list(inner[0])
    return pyarrow.string() if pyarrow.types.is_temporal(kind) else kind
