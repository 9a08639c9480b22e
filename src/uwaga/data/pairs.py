"""Pairs of texts, as the columns `source` and `target`: from two line-aligned files, or from one with a tab between."""

import logging
from collections.abc import Iterator
from itertools import zip_longest

from uwaga.data.rows import TEXT_NAMES, LineTable, Row, Table, plain
from uwaga.data.text import one_line
from uwaga.errors import UwagaError

log = logging.getLogger("uwaga")

PAIR = ("source", "target")
HEADINGS = {*TEXT_NAMES, "target", "tgt", "translation", "summary", "question", "answer", "label", "en", "english"}


class AlignedFiles(Table):
    """Lines that are blank in both files are skipped, and so are spare blank lines at the end of either."""

    named = False

    def rows(self) -> Iterator[Row]:
        first, second = self.sources
        counts, unmatched = [0, 0], False
        for lines in zip_longest(first.lines(), second.lines()):
            counts = [count + (line is not None) for count, line in zip(counts, lines, strict=True)]
            texts = [line[1] for line in lines if line is not None]
            if not any(map(str.strip, texts)):
                continue
            if len(texts) == 2:
                yield Row(dict(zip(PAIR, texts, strict=True)), f"{self.name}, line {counts[0]:,}")
            else:
                unmatched = True
        if unmatched:
            raise UwagaError(
                f"{first.name} has {counts[0]:,} lines and {second.name} has {counts[1]:,}; "
                "two files must match line by line"
            )


class TabbedPairs(LineTable):
    """There is no header and no quoting: the first line is data, and a quotation mark is part of its sentence."""

    named = False
    _begun = _warned = False

    def parse(self, line: str, where: str) -> Row | None:
        if not line.strip():
            return None
        cells = line.split("\t")
        if len(cells) < 2 or any(map(str.strip, cells[2:])):
            raise UwagaError(
                f"{where}: {len(cells) - 1:,} tabs, but a line of a .tsv file is two texts with one tab between; "
                "mend the line, or save other tables as JSON Lines (.jsonl)"
            )
        if not self._begun and HEADINGS.intersection(map(plain, cells)):
            log.warning("%s looks like a header, but is read as a pair; if it is a header, remove it.", where)
        self._begun = True
        if not self._warned and any(map(_looks_quoted, cells)):
            self._warned = True
            log.warning("%s looks quoted by a spreadsheet, but its quotation marks are read as text.", where)
        return Row(dict(zip(PAIR, cells, strict=False)), where)


def _looks_quoted(cell: str) -> bool:
    """In quotation marks, with some inside and all of those doubled."""
    return '""' in (inner := cell[1:-1]) and cell[0] == cell[-1] == '"' and '"' not in inner.replace('""', "")


def tabbed_line(row: Row, column: str, name: str, result: str) -> str:
    """A pair gains a third cell. Any other row becomes a pair, of its text and the result."""
    kept = PAIR if row.json is None and tuple(row.fields) == PAIR else [column]
    return "\t".join(one_line(cell).replace("\t", " ") for cell in [*map(row.text, kept), result])
