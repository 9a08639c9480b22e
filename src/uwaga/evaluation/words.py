"""Cutting text into words, for the metrics that count them."""

import re
import unicodedata
from collections.abc import Callable

UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f]")  # kana and Han characters


def words(text: str, english: Callable[[str], list[str]]) -> list[str]:
    """Runs of letters and digits in lower case, as in rouge-score, which however knows only those of ASCII.

    A kana or Han character is a word of its own. Words in ASCII go through `english`, to be stemmed.
    """
    text = UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text.lower()))
    runs = "".join(each if _in_word(each) else " " for each in text).split()
    return [word for run in runs if any(map(str.isalnum, run)) for word in (english(run) if run.isascii() else [run])]


def is_unspaced(text: str) -> bool:
    """Whether it is mostly Chinese or Japanese."""
    return 2 * len(UNSPACED.findall(text)) > sum(map(str.isalpha, text))


def _in_word(character: str) -> bool:
    """Marks count, since many scripts write their vowels so."""
    return character.isalpha() or character.isdecimal() or unicodedata.category(character).startswith("M")
