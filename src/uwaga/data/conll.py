"""CoNLL: a token and its tag on each line, and an empty line after each sentence, which is a row."""

import re
from collections.abc import Iterator
from itertools import groupby, islice

from uwaga.data.rows import Row, Table
from uwaga.data.source import Line
from uwaga.errors import UwagaError

LONGEST_SENTENCE = 100_000  # lines

_COMMENT = re.compile(r"#(?!\S*\t|.* (O|[BIESLU]-\S+)$)")  # a token may start with # too, but then it has a tag


class Conll(Table):
    """The token is the first column and the tag the last. In the ten columns of CoNLL-U, the tag is the word class."""

    def rows(self) -> Iterator[Row]:
        for filled, group in groupby(self.sources[0].lines(), lambda line: bool(line[1].strip())):
            if filled and (row := self._sentence(list(islice(group, LONGEST_SENTENCE + 1)))):
                yield row

    def _sentence(self, lines: list[Line]) -> Row | None:
        where = f"{self.name}, line {lines[0][0]:,}"
        if len(lines) > LONGEST_SENTENCE:
            raise UwagaError(f"{where}: a sentence of over {LONGEST_SENTENCE:,} lines; put an empty line after each")
        tokens, tags, fault = list[str](), list[str](), None
        for number, line in lines:
            line = line.strip(" \t")
            cells = re.split(" *\t *" if "\t" in line else " +", line)
            if cells[0] == "-DOCSTART-" or (not tokens and _COMMENT.match(line)):
                continue
            if len(cells) == 10 and cells[0][0].isdecimal():
                if not cells[0].isdecimal():  # a range of words, or one that is left unsaid
                    continue
                cells = [cells[1], cells[3]]
            if len(cells) == 1 and fault is None:
                where, fault = (
                    f"{self.name}, line {number:,}",
                    "a line needs a token and then its tag, as in Paris B-LOC",
                )
            tokens.append(cells[0])
            tags.append(cells[-1] if len(cells) > 1 else "")
        return Row({"text": " ".join(tokens), "tokens": tokens, "tags": tags}, where, fault=fault) if tokens else None
