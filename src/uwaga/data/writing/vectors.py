"""NumPy's .npy, a vector at a time. Its header leaves room for the count to grow, and is kept true."""

import io
from pathlib import Path
from typing import Any

from uwaga.data.rows import Row
from uwaga.data.writing.plan import VECTOR, Plan, Writer
from uwaga.errors import UwagaError

RECOUNT = 64  # rows between updates of the header; NumPy ignores any that a killed run leaves beyond its count
NAN = b"\x00\x00\xc0\x7f"


class NpyWriter(Writer):
    """A row with no vector is all NaN, so that the array's rows match the input's."""

    def __init__(self, path: Path | None, plan: Plan) -> None:
        super().__init__(path, plan)
        assert path is not None
        self._file = path.open("wb")
        self._count = self._missing = self._width = 0
        self._recount()

    @classmethod
    def check(cls, plan: Plan, row: Row | None) -> None:
        if row is None and list(plan.results.columns.values()) != [VECTOR]:
            raise UwagaError(".npy holds only the vectors of embed; end the output's name in .csv or .jsonl")

    def write(self, row: Row, result: Any) -> None:
        if result is None:
            self._missing += 1
            return
        self._width = len(result)
        self._fill()
        self._file.write(result.astype("<f4", copy=False).tobytes())
        self._count += 1
        if self._count % RECOUNT == 1:
            self._recount()

    def close(self) -> None:
        self._fill()
        self._recount()
        self._file.close()

    def _fill(self) -> None:
        """Not at once, since the width is known only from the first vector."""
        while self._missing:
            self._file.write(NAN * self._width)
            self._count, self._missing = self._count + 1, self._missing - 1

    def _recount(self) -> None:
        from numpy.lib.format import write_array_header_1_0

        header = io.BytesIO()
        shape = (self._count, self._width)
        write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
        self._file.seek(0)
        self._file.write(header.getvalue())
        self._file.seek(0, io.SEEK_END)
