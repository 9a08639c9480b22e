"""Cuts text into sentences, and what is still too long into pieces. Joined again, the parts are the text."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import sentencex

BREAKS = [re.compile(each) for each in (r"[.!?]\s+|[。！？]", r"[;:]\s+|[；：]", r",\s+|[，、]", r"\s+")]  # noqa: RUF001
OPENING = "([{「『（《〈【"  # noqa: RUF001
MARKS = OPENING + ")]}」』）》〉】\"'«»‹›“”„‟‘’‚"  # noqa: RUF001
UNMARKED = str.maketrans(MARKS, " " * len(MARKS))


def sentences(text: str, language: str) -> Iterator[str]:
    """Each with the white space after it. A line break always ends one.

    sentencex cuts nothing within quotation marks or brackets, and a model that is given several sentences drops some.
    So it sees the text without them.
    """
    for line in text.splitlines(keepends=True):
        start, plain = 0, line.translate(UNMARKED)
        for before, sentence in pairwise(sentencex.get_sentence_boundaries(language, plain)):
            first = before["start_index"] + len(plain[before["start_index"] : sentence["start_index"]].rstrip())
            last = sentence["end_index"] - len(plain[sentence["start_index"] : sentence["end_index"]].lstrip())
            if start < first <= last < len(line) and (cut := _cut(line, first, last)):
                yield line[start:cut]
                start = cut
        yield line[start:]


def _cut(line: str, first: int, last: int) -> int | None:
    """Where to cut among the spaces and marks between two sentences, if that is what they are."""
    gap = line[first:last]
    if gap.strip() and line[last].islower():  # "Why?" she asked
        return None
    if space := re.search(r"\s+", gap):
        return first + space.end()
    return None if line[first - 1].isascii() else first + len(gap.rstrip(OPENING))  # ASP.NET is one word


def pieces(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Halves a text until each piece fits, at the strongest break near its middle."""
    if len(text) < 2 or fits(text):
        yield text
        return
    middle, margin = len(text) // 2, max(1, len(text) // 4)
    ends = ([found.end() for found in each.finditer(text, margin, len(text) - margin)] for each in BREAKS)
    cut = min(next(filter(None, ends), [middle]), key=lambda end: abs(end - middle))
    yield from pieces(text[:cut], fits)
    yield from pieces(text[cut:], fits)
