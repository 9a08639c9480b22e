"""The entities in a text. A word has the label of its first token, and prefixes such as B- and I- join words."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any

from uwaga.results import Span
from uwaga.tasks.encoding import Floats, Job, Task
from uwaga.tasks.labels import softmax
from uwaga.tasks.passages import Framer, checked
from uwaga.tasks.windows import shares, windows
from uwaga.text.words import Split

WINDOW = 256  # tokens, once a text needs windows: taggers learn from sentences, and miss names at late positions
OUTSIDE = "O"
CONTINUING, OPEN = "IEL", "BI"  # the prefixes of BIO, BIOES and BILOU that may follow a word, and be followed by one

Guess = tuple[int, float]  # a token's likeliest label, and how likely


class Tagging(Task[list[Span]]):
    doing = "Tagging"
    places = True

    def __init__(self, framer: Framer, labels: Sequence[str]) -> None:
        self.framer = framer
        bare = "I" if OUTSIDE in labels else "S"  # where every word has a label, as of its part of speech, none join
        found = (re.fullmatch(r"([BIESLU])[-_](.+)", label) for label in labels)
        self._tags = [(each[1], each[2]) if each else (bare, label) for each, label in zip(found, labels, strict=True)]

    def texts(self, given: Any) -> Sequence[str]:
        return [checked(given)]

    def job(self, given: Any, *splits: Split) -> Job[list[Span]]:
        ids, passages = splits[0].ids, []
        room = self.framer.room
        spans = windows(len(ids), room if len(ids) <= room else self.framer.room_in(WINDOW))
        for window, share in zip(spans, shares(spans), strict=True):
            if share:
                first = self.framer.start + share.start - window.start
                passages.append(self.framer.one(ids[window], range(first, first + len(share))))
        return passages, partial(self._finish, given, splits[0])

    def reduce(self, rows: Floats) -> list[Guess]:
        return list(zip(rows.argmax(-1).tolist(), softmax(rows).max(-1).tolist(), strict=True))

    def _finish(self, text: str, split: Split, parts: list[list[Guess]]) -> list[Span]:
        spans = []
        for words in self._entities(text, split, [guess for part in parts for guess in part]):
            start, end = words[0].start, words[-1].end
            spans.append(Span(text[start:end], words[0].label, start, end, fmean([word.score for word in words])))
        return spans

    def _entities(self, text: str, split: Split, guesses: list[Guess]) -> Iterator[list[Span]]:
        words: list[Span] = []
        is_open = False
        for first, stop in pairwise(token for token in range(len(guesses) + 1) if split.starts_word(text, token)):
            label, score = guesses[first]
            prefix, kind = self._tags[label]
            if kind == OUTSIDE and not words:
                continue
            start, end = split.characters(text, first, stop)
            if start == end:  # some tokenizers have tokens for spaces
                continue
            if words and not (is_open and prefix in CONTINUING and kind == words[0].label):
                yield words
                words = []
            if kind != OUTSIDE:
                words.append(Span(text[start:end], kind, start, end, score))
                is_open = prefix in OPEN
        if words:
            yield words
