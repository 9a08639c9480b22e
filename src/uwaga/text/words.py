"""Where a text's tokens lie in it, and which of them make up whole words."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


class Split(NamedTuple):
    ids: list[int]
    places: Sequence[tuple[int, int]] = ()  # each token's first character, and the one after its last
    words: Sequence[int | None] = ()  # each token's word, as the tokenizer counts them

    def starts_word(self, text: str, token: int) -> bool:
        """True at the end too. SentencePiece parts words only at spaces, so to it "Paris," is one."""
        if token in (0, len(self.ids)):
            return True
        (_, before), (start, end) = self.places[token - 1], self.places[token]
        if start < before or (start < end and unicodedata.combining(text[start])):  # a part of the same letter
            return False
        if self.words[token] != self.words[token - 1] or start == end:
            return True
        return text[start].isspace() or _stands_alone(text[start]) or _stands_alone(text[max(before - 1, 0)])

    def characters(self, text: str, first: int, stop: int) -> tuple[int, int]:
        """Where the tokens from `first` up to `stop` lie, with no space around them and no accent left behind."""
        start, end = self.places[first][0], self.places[stop - 1][1]
        while end < len(text) and unicodedata.combining(text[end]):
            end += 1
        part = text[start:end].lstrip()
        return end - len(part), end - len(part) + len(part.rstrip())


def _stands_alone(character: str) -> bool:
    """Punctuation, emoji, and the characters of scripts that have no spaces."""
    return unicodedata.category(character)[0] == "P" or unicodedata.east_asian_width(character) == "W"
