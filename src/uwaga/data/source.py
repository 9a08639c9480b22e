"""A file or standard input as text: the one place where bytes become characters, and characters lines."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import webencodings

from uwaga.errors import UwagaError

CHUNK = 1 << 16  # bytes in one read, and all that a pipe usually holds
LONGEST = 16_000_000  # characters in a line, or in a text that is read whole

Line = tuple[int, str]  # its number, from 1, and its text without the break


class Source:
    """A byte-order mark decides the encoding. Without one it is `encoding`, or UTF-8: nothing is guessed."""

    def __init__(self, path: str | os.PathLike[str] | None = None, encoding: str | None = None) -> None:
        """With no path, standard input."""
        self.path = None if path is None else Path(os.path.expanduser(path))
        self.name = "standard input" if path is None else os.fspath(path)
        self._encoding = _encoding(encoding)
        self.status = status_of(sys.stdin) if self.path is None else self._find(self.path)
        self.repeatable = self.status is not None and stat.S_ISREG(self.status.st_mode)  # a pipe is read only once
        self._start = sys.stdin.buffer.tell() if path is None and self.repeatable else 0

    def pieces(self) -> Iterator[str]:
        """The text, a read at a time, with CRLF and CR as LF. All that comes before a fault is yielded first."""
        decoder = webencodings.IncrementalDecoder(self._encoding, errors="strict")
        line, after_return = 1, False
        with self.open() as stream:
            for chunk in chain(iter(partial(stream.read1, CHUNK), b""), [b""]):
                text, fault = _decode(decoder, chunk)
                if text:  # a CR ends its line at once, since a pipe may be slow to say whether LF follows
                    text, after_return = text.removeprefix("\n") if after_return else text, text.endswith("\r")
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                    line += text.count("\n")
                    yield text
                if fault:
                    raise UwagaError(f"{self.name}, line {line:,}: {fault}")

    def lines_by_read(self) -> Iterator[list[Line]]:
        """The lines that each read completes. U+2028, form feed and the like end none, so two files stay aligned."""
        count, length = 0, 0
        begun: list[str] = []
        for piece in self.pieces():
            first, *others = piece.split("\n")
            begun.append(first)
            if (length := length + len(first)) > LONGEST:
                raise UwagaError(f"{self.name}, line {count + 1:,}: over {LONGEST:,} characters long; split it")
            if others:
                ended = ["".join(begun), *others[:-1]]
                yield list(enumerate(ended, count + 1))
                count, begun, length = count + len(ended), others[-1:], len(others[-1])
        if length:
            yield [(count + 1, "".join(begun))]

    def lines(self) -> Iterator[Line]:
        return chain.from_iterable(self.lines_by_read())

    def whole(self) -> str:
        pieces, length = [], 0
        for piece in self.pieces():
            pieces.append(piece)
            if (length := length + len(piece)) > LONGEST:
                raise UwagaError(f"{self.name} is over {LONGEST:,} characters long, too much for one text; split it")
        return "".join(pieces)

    def open(self) -> AbstractContextManager[Any]:
        if self.path is None:
            if self.repeatable:
                sys.stdin.buffer.seek(self._start)
            return nullcontext(sys.stdin.buffer)
        try:
            return self.path.open("rb")
        except OSError as error:
            raise UwagaError(f"cannot read {self.name}: {error.strerror}") from None

    def need_file(self, kind: str) -> None:
        if not self.repeatable:
            raise UwagaError(f"{self.name} is a pipe, but {kind} is read more than once; save it as a file")

    def _find(self, path: Path) -> os.stat_result:
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise UwagaError(f"there is no file {self.name!r:.200}; check its name and folder") from None
        except OSError as error:
            raise UwagaError(f"cannot read {self.name!r:.200}: {error.strerror}") from None
        if stat.S_ISDIR(status.st_mode):
            raise UwagaError(f"{self.name!r} is a folder; name a file in it")
        return status


def status_of(stream: IO[Any]) -> os.stat_result | None:
    """None if no file of the system is behind the stream."""
    try:
        return os.fstat(stream.fileno())
    except (OSError, ValueError):
        return None


def _encoding(label: object) -> Any:
    if label is None:
        return webencodings.UTF8
    found = webencodings.lookup(label) if isinstance(label, str) and label.isascii() else None
    if found is None or found.name == "replacement":  # the standard's name for those that it retired
        raise UwagaError(f"the encoding {label!r:.60} is not known; try utf-8, utf-16le, cp1250, cp1252 or iso-8859-2")
    return found


def _decode(decoder: Any, chunk: bytes) -> tuple[str, str | None]:
    """The text of a chunk up to any fault, and the fault. An empty chunk is the end."""
    whole_line = len(chunk) < 3 and chunk.endswith(b"\n") and decoder.encoding is None  # or it waits for a mark
    try:
        text, fault = decoder.decode(chunk, final=not chunk or whole_line), None
        binary = "\0" in text
    except UnicodeDecodeError as error:
        name = decoder.encoding.name.upper()
        text = decoder.encoding.codec_info.decode(error.object[: error.start], "replace")[0]
        binary = b"\0" in chunk and not name.startswith("UTF-16")
        fault = (
            f"not {name} (byte 0x{error.object[error.start]:02X}); save it as UTF-8, or name its encoding, "
            "as in --encoding cp1250 (Central European) or --encoding cp1252 (Western)"
        )
    if binary:
        fault = "zero bytes, so it is binary, or UTF-16 with no mark; save it as UTF-8, or give --encoding utf-16le"
    return text.partition("\0")[0], fault
