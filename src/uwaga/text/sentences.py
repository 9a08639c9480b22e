"""Cuts text into sentences, and what is still too long into pieces. Joined again, the parts are the text."""

import re
from collections.abc import Callable, Iterator

import sentencex

BREAKS = [re.compile(each) for each in (r"[.!?]\s+|[。！？]", r"[;:]\s+|[；：]", r",\s+|[，、]", r"\s+")]  # noqa: RUF001


def sentences(text: str, language: str) -> Iterator[str]:
    """Each with the white space after it. A line break always ends one."""
    for line in text.splitlines(keepends=True):
        start = 0
        for sentence in sentencex.get_sentence_boundaries(language, line)[1:]:
            if start < (end := sentence["start_index"]):
                yield line[start:end]
                start = end
        yield line[start:]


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
