"""A program for `sheets.py`: a workbook comes on standard input, and its cells go to a file on standard output.

Each sheet is pickled as lists of rows and then an empty list. Last come the sheets' starts, and 8 bytes with the start
of those. The status is 2 for a damaged workbook.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

MEMORY = 2 << 30  # bytes
CELLS = 20_000_000  # from A1 to a sheet's last row and column


def main() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system has such a limit
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    out, starts = sys.stdout.buffer, {}
    sys.stdin.buffer.seek(0)
    book = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    for about in book.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet:
            continue
        if (sheet := book.get_sheet_by_name(about.name, load_merged_cells=False)).end is None:
            continue
        height, width = (last + 1 for last in sheet.end)
        if height * width > CELLS:
            sys.exit(f"the sheet {about.name!r} spans {height:,} rows and {width:,} columns, over {CELLS:,} cells")
        starts[about.name] = out.tell()
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        while batch := [list(map(_typed, row)) for row in islice(rows, 256)]:
            pickle.dump(batch, out)
        pickle.dump([], out)
    end = out.tell()
    out.write(pickle.dumps(starts) + end.to_bytes(8))


def _typed(cell: Any) -> Any:
    """A workbook holds 7 as 7.0. An error is kept as it is shown, as in #N/A."""
    if type(cell) is CellError:
        return str(cell)
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell


if __name__ == "__main__":
    try:
        main()
    except CalamineError as error:
        sys.exit(str(error) if "limit" in str(error) else 2)
