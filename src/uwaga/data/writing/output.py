"""Where results go: a file or standard output."""

import os
import stat
import sys
from pathlib import Path
from typing import Any, Self

from uwaga.data.formats import format_of
from uwaga.data.rows import Row
from uwaga.data.source import Source, status_of
from uwaga.data.writing.lines import CsvWriter, JsonLinesWriter, JsonWriter, TextWriter, TsvWriter
from uwaga.data.writing.plan import Plan, Writer
from uwaga.data.writing.sealed import ParquetWriter, Sealed, SheetWriter
from uwaga.data.writing.vectors import NpyWriter
from uwaga.errors import UwagaError

WRITERS: dict[str, type[Writer]] = {
    "txt": TextWriter,
    "csv": CsvWriter,
    "tsv": TsvWriter,
    "json": JsonWriter,
    "jsonl": JsonLinesWriter,
    "parquet": ParquetWriter,
    "xlsx": SheetWriter,
    "npy": NpyWriter,
}


class Output:
    """A file is opened only when there is something to write, so that a run that fails early leaves the old one."""

    def __init__(
        self, path: str | os.PathLike[str] | None, plan: Plan, as_json: bool = False, source: Source | None = None
    ) -> None:
        """With no path, standard output. Refuses at once what could not be written, or is an input.

        `source` is an input that the plan's table does not know of.
        """
        self.path, self.plan = None if path is None else Path(os.path.expanduser(path)), plan
        self._name = "standard output" if path is None else os.fspath(path)
        self._writer: Writer | None = None
        status = status_of(sys.stdout) if self.path is None else self._check(self.path)
        regular = status is None or stat.S_ISREG(status.st_mode)
        for each in filter(None, (*plan.table.sources, source)):
            if regular and status and each.status and os.path.samestat(each.status, status):
                raise UwagaError(f"{self._name} is the input file, which is never written to; choose another")
        name = plan.table.shown_as if self.path is None else format_of(self.path, WRITERS, "written")
        if as_json and self.path is not None and name not in ("txt", "json", "jsonl"):
            raise UwagaError(f"--json does not fit the output {path}; end its name in .jsonl, or drop --json")
        self._kind = WRITERS["jsonl" if as_json and (self.path is None or name == "txt") else name]
        if not regular and issubclass(self._kind, Sealed | NpyWriter):
            raise UwagaError(f"{self._name} is a pipe or a device, but .{name} needs a file; choose another output")
        self._kind.check(plan, None)

    @property
    def is_terminal(self) -> bool:
        return self.path is None and sys.stdout.isatty()

    @property
    def is_text(self) -> bool:
        return self._kind is TextWriter

    def expect(self, row: Row) -> None:
        """Takes each row once, before it is written."""
        self.plan.add(row)
        self._kind.check(self.plan, row)

    def write(self, row: Row, result: Any) -> None:
        (self._writer or self._open()).write(row, result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._writer is not None or failure is None:  # no rows make an empty file
            (self._writer or self._open()).close()

    def _open(self) -> Writer:
        self._writer = self._kind(self.path, self.plan)
        return self._writer

    def _check(self, path: Path) -> os.stat_result | None:
        if path.is_dir() or self._name.endswith(os.sep):
            raise UwagaError(f"the output {self._name!r} is a folder; name a file in it")
        if not path.parent.is_dir():
            raise UwagaError(f"there is no folder {path.parent} for the output; make it first")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UwagaError(f"there is no permission to write {self._name}; choose another output")
        return path.stat() if path.exists() else None
