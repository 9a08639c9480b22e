"""Where results go: a file or standard output, a whole line at a time."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self, TextIO

from uwaga.data.source import Source, status_of
from uwaga.errors import UwagaError


class Output:
    """A file is opened only when there is something to write, so that a run that fails early leaves the old one."""

    def __init__(self, path: str | os.PathLike[str] | None, inputs: Iterable[Source] = ()) -> None:
        """With no path, standard output. Refuses at once what could not be written, or is one of the inputs."""
        self.path = None if path is None else Path(os.path.expanduser(path))
        self._name = "standard output" if path is None else os.fspath(path)
        self._stream: TextIO | None = sys.stdout if path is None else None
        status = status_of(sys.stdout) if self.path is None else self._check(self.path)
        if status is not None and stat.S_ISREG(status.st_mode):
            for source in inputs:
                if source.status is not None and os.path.samestat(source.status, status):
                    raise UwagaError(f"{self._name} is the input file, which is never written to; choose another")

    @property
    def is_terminal(self) -> bool:
        return self.path is None and sys.stdout.isatty()

    def write(self, line: str) -> None:
        """In one call to the system, so that a process that is killed leaves no half line."""
        stream = self._open()
        stream.write(line + "\n")
        stream.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self.path is not None and (self._stream is not None or failure is None):  # no rows make an empty file
            self._open().close()

    def _open(self) -> TextIO:
        if self._stream is None:
            assert self.path is not None
            self._stream = self.path.open("w", encoding="utf-8", newline="\n")
        return self._stream

    def _check(self, path: Path) -> os.stat_result | None:
        if path.is_dir() or self._name.endswith(os.sep):
            raise UwagaError(f"the output {self._name!r} is a folder; name a file in it")
        if not path.parent.is_dir():
            raise UwagaError(f"there is no folder {path.parent} for the output; make it first")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UwagaError(f"there is no permission to write {self._name}; choose another output")
        return path.stat() if path.exists() else None
