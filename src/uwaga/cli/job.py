"""Takes a command's inputs through a task and on to its output, in order and as they finish."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

from typer import Exit

from uwaga.cli.common import standard_input
from uwaga.cli.options import Files
from uwaga.cli.picking import Picker
from uwaga.data import Row, Source, Table
from uwaga.data.answering import Streaming, answered
from uwaga.data.formats import read
from uwaga.data.grid import Grid
from uwaga.data.memory import Records
from uwaga.data.names import listed
from uwaga.data.pictures import ImageFolder, has_image_ending
from uwaga.data.text import Text
from uwaga.data.writing import Output, Plan, Results
from uwaga.errors import UwagaError
from uwaga.progress import note, progress


class Job:
    """A broken row is named and written with no result, and the status is then 1."""

    def __init__(
        self,
        arguments: Sequence[dict[str, str]],
        files: Files,
        picker: Picker,
        results: Results,
        by_line: bool = True,
        beside: Results | None = None,
    ) -> None:
        """Checks all that can be checked with no model.

        `arguments` are the rows from the command line. `beside` takes the place of `results` for a lone input.
        """
        if arguments and (files.input is not None or files.column is not None):
            raise UwagaError("give a text as the argument, or a file with --input and --column, but not both")
        refuse_paths(text for row in arguments for role, text in row.items() if role != "image")
        self.picker = picker
        source, self.table = None, _arguments(arguments) if arguments else _opened(files, picker)
        if isinstance(self.table, Text) and not by_line:
            (source,) = self.table.sources
            self.table = _arguments([{"text": source.whole().strip("\n")}])
        self.alone = isinstance(self.table, Records) and len(arguments) < 2  # one input, which may have many lines
        picker.folder = self.table.folder
        plan = Plan(self.table, beside if beside and self.alone else results, self.alone)
        self.output = Output(None if files.output == "-" else files.output, plan, files.as_json, source)
        self._broken = self._written = 0
        if self.table.repeatable:
            self._first_pass()
        self.total = plan.count if self.table.repeatable else None

    def run(self, task: Streaming) -> None:
        task(iter(()), on_error=None).close()  # refuses wrong options now, however long the input takes to come
        with self.writing():
            if self.alone:
                (row,) = self.table.rows()
                if (value := self.picker.read(row)) is None:
                    raise UwagaError("the text is empty")
                self.write(row, task(value, on_error=None))
                return
            # Results on a terminal show their own progress, and a bar would cut across them.
            with progress(self.table.name, self.total, " rows", show=not self.output.is_terminal) as advance:
                for burst in self.table.bursts():
                    with closing(answered(task, self.checked(burst), self.picker.read, attrgetter("where"))) as answers:
                        for row, result in answers:
                            self.write(row, result)
                            advance(1)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with _ending_on_sigterm(), self.output:
            yield
        if not self._written and not self._broken:
            note(f"{self.table.name} has no rows, so the output is empty.")
        if self._broken:
            note(f"uwaga: {self._broken:,} of {self.output.plan.count:,} rows could not be read and have no result.")
            raise Exit(1)

    def checked(self, rows: Iterator[Row]) -> Iterator[Row]:
        """A pipe has had no first pass. If its first row fails, the format or the column is most likely wrong."""
        if self.table.repeatable:
            yield from rows
            return
        for row in rows:
            if not self.output.plan.count:
                self.picker.read(row)
            self.output.expect(row)
            yield row

    def write(self, row: Row, result: Any) -> None:
        if not self._written:
            self._say_what_is_read(row)
        if isinstance(result, UwagaError):
            self.report(result)
            result = None
        self._written += 1
        self.output.write(row, result)

    def report(self, error: UwagaError) -> None:
        self._broken += 1
        note("uwaga: " + " ".join(str(error).split()))

    def _first_pass(self) -> None:
        """Finds the columns, and any fault that spoils the whole file. With no good row, the first fault is one."""
        fault, good = None, False
        empty = dict.fromkeys(self.table.headings, "") if isinstance(self.table, Grid) else {}  # for a short row
        for row in self.table.rows():
            self.output.expect(row)
            if good and row.json is None:
                continue
            if row.fault is None and not self.picker.chosen:
                self.picker.settle(replace(row, fields={**empty, **row.fields}) if empty else row)
            try:
                self.picker.read(row)
                good = True
            except UwagaError as error:
                fault = fault or error
        if fault and not good:
            raise fault
        if empty and not good:  # a header with no rows can still show a name to be wrong
            for name in self.picker.chosen.values():
                Row(empty, self.table.name).column(name)

    def _say_what_is_read(self, row: Row) -> None:
        table, columns = self.table, self.picker.columns
        if isinstance(table, Grid) and table.titles:
            note(f"What is above the header of {table.name} is taken for a title, and left out.")
        if not self.picker.chosen and table.sources and len(row.fields) > 1:
            kind = "column" if len(columns) == 1 else "columns"
            note(f"Reading the {kind} {listed(columns)} of {table.name}; --column chooses another.")


def one_text(text: str | None) -> list[dict[str, str]]:
    return [] if text is None else [{"text": text}]


def refuse_paths(texts: Iterable[str]) -> None:
    """A bare word may name a file or a folder by chance, so it takes an ending, a slash or images."""
    for text in texts:
        path = os.path.expanduser(text)
        meant = os.path.isfile(path) and len(os.path.splitext(path)[1]) > 1
        if os.path.isdir(path):
            with suppress(UwagaError):
                meant = "/" in text or os.sep in text or bool(ImageFolder(path))
        if meant:
            raise UwagaError(f"{text!r:.200} is a path, not a text; read it with --input, or pipe in the name itself")


def _arguments(rows: Sequence[dict[str, str]]) -> Table:
    table = Records(rows)
    table.shown_as, table.named = "txt", False
    return table


def _opened(files: Files, picker: Picker) -> Table:
    layout = replace(files.layout(), columns=list(picker.chosen.values()))
    if files.input is None or files.input == "-":
        return read(standard_input("text", files.encoding), layout, "jsonl" if files.column else "txt")
    if "image" in picker.roles and os.path.isdir(os.path.expanduser(files.input)):
        return ImageFolder(files.input)
    source = Source(files.input, files.encoding)
    if "image" in picker.roles and has_image_ending(files.input):
        return _arguments([{"image": os.path.expanduser(files.input)}])
    return read(source, layout)


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """So that the output is closed, as it is after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
