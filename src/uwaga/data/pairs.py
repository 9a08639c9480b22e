"""Pairs of texts from two line-aligned files, as the columns `source` and `target`."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from uwaga.data.names import PAIR
from uwaga.data.rows import Row, Table
from uwaga.data.source import Source
from uwaga.errors import UwagaError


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


def languages_of(table: Table) -> list[str | None]:
    """The languages of two files, where their names tell them, as news.en and news.de.txt do."""
    return [_ending(source) for source in table.sources] if len(table.sources) == 2 else [None, None]


def _ending(source: Source) -> str | None:
    """Codes of three letters are not taken, since src, tgt and txt are all languages."""
    import langcodes

    found = re.search(r"(?:^|[./\\])([a-z]{2})(?:\.txt)?$", source.name.lower())
    return found[1] if found and langcodes.tag_is_valid(found[1]) else None
