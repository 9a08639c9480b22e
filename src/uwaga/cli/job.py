"""Takes a command's texts through a task and on to its output, in order and as they finish."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from uwaga.cli.common import standard_input
from uwaga.cli.options import Files
from uwaga.data import Output, Row, Source, Table
from uwaga.data.formats import WRITERS, Writer, format_of
from uwaga.data.json_lines import JsonLines
from uwaga.data.memory import Records
from uwaga.data.pairs import TabbedPairs
from uwaga.data.rows import text_column
from uwaga.data.text import Text
from uwaga.errors import UwagaError
from uwaga.progress import note, progress

Task = Callable[[Any], Any]
"""Gives a text for a text, and a generator of texts for an iterator of them."""


class Job:
    def __init__(
        self, text: str | None, files: Files, result: str, by_line: bool, usual_columns: Sequence[str] = ()
    ) -> None:
        """Checks all that can be checked with no model. `result` names the new column."""
        if text is not None and (files.input is not None or files.column is not None):
            raise UwagaError("give a text as the argument, or a file with --input and --column, but not both")
        source = None if text is not None else _source(files)
        kind = Text if source is None else format_of(source.path, Text if files.column is None else JsonLines)
        self._output = Output(None if files.output == "-" else files.output, [source] if source else [])
        self._chosen, self._result, self._usual = files.column, result, usual_columns
        self._column: str | None = None
        self._written = 0
        self._alone = source is None or (kind is Text and not by_line)  # one text, which may have many lines
        self._table: Table
        if source is not None and not self._alone:
            self._table = kind(source)
        else:
            self._table = Records([{"text": text if source is None else source.whole().strip("\n")}])
        self._writer = self._choose_writer(kind, files.as_json)
        self._total = sum(1 for _ in map(self._read, self._table.rows())) if self._table.repeatable else None

    def run(self, task: Task) -> None:
        task(iter(())).close()  # refuses wrong options and languages now, however long the input takes to come
        with self._output:
            if self._alone:
                (row,) = self._table.rows()
                self._write(row, task(self._read(row)))
            else:
                self._stream(task)
        if not self._written:
            note(f"{self._table.name} has no rows, so the output is empty.")

    def _stream(self, task: Task) -> None:
        waiting: deque[Row] = deque()  # as many as the task reads ahead

        def texts(rows: Iterator[Row]) -> Iterator[str]:
            for row in rows:
                waiting.append(row)
                yield self._read(row)

        # Results on a terminal show their own progress, and a bar would cut across them.
        with progress(self._table.name, self._total, " rows", show=not self._output.is_terminal) as advance:
            for burst in self._table.bursts():
                with closing(task(texts(burst))) as results:
                    for result in results:
                        self._write(waiting.popleft(), result)
                        advance(1)

    def _read(self, row: Row) -> str:
        self._column = self._chosen or text_column(row, self._usual, self._column)
        self._result = row.free_name(self._result)  # a file's first pass settles one name for all its rows
        return row.text(self._column)

    def _write(self, row: Row, result: str) -> None:
        assert self._column is not None
        if not self._written and not self._chosen and len(row.fields) > 1:
            note(f"Reading the column {self._column!r}; --column chooses another.")
        self._written += 1
        self._output.write(self._writer(row, self._column, row.free_name(self._result), result))

    def _choose_writer(self, given: type[Table], as_json: bool) -> Writer:
        """By the output's ending, and on standard output like the input."""
        path = self._output.path
        kind = given if path is None else format_of(path)
        if as_json and path is not None and kind is TabbedPairs:
            raise UwagaError(f"--json does not fit the output {path}; end its name in .jsonl, or drop --json")
        if kind is Text and self._alone and not as_json:
            return lambda row, column, name, result: result  # with its line breaks
        return WRITERS[JsonLines if as_json else kind]


def _source(files: Files) -> Source:
    if files.input in (None, "-"):
        return standard_input("text", files.encoding)
    return Source(files.input, files.encoding)
