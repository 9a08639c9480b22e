"""Turns tokens into text as they come: whole characters only, and nothing that may be part of a stop string."""

import copy
from collections.abc import Sequence
from typing import Self

from uwaga.text.tokenizer import Tokenizer

BROKEN = "\ufffd"  # what the bytes of an unfinished character decode to
LEAD = 4  # tokens that one character can span


class TextStream:
    """Decodes each token after a few earlier ones, since a leading space or half a character depends on them."""

    def __init__(
        self, tokenizer: Tokenizer, before: Sequence[int] = (), stops: Sequence[str] = (), keep_control: bool = False
    ) -> None:
        """`before` is the prompt, if the text is to continue it."""
        self.stopped = False
        self._tokenizer, self.stops, self._held = tokenizer, stops, ""
        self._hidden = frozenset() if keep_control else tokenizer.control_ids
        words = [token for token in before[-8 * LEAD :] if token not in tokenizer.control_ids]
        windows = (words[-count:] for count in range(LEAD, 2 * LEAD))
        self._window = next((each for each in windows if not tokenizer.spell(each).startswith(BROKEN)), words)
        self._seen = tokenizer.spell(self._window).rstrip(BROKEN)  # the window's text that has been dealt with
        self._fresh: list[int] = []  # the window's tokens since it last ended on a whole character

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._window, twin._fresh = self._window.copy(), self._fresh.copy()
        return twin

    def push(self, token: int) -> str:
        """The text that this token releases."""
        if token in self._hidden:
            return ""
        self._window.append(token)
        self._fresh.append(token)
        spelled = self._tokenizer.spell(self._window)
        whole = spelled.rstrip(BROKEN)
        if whole.startswith(self._seen):
            new, self._seen = whole[len(self._seen) :], whole
        else:  # a decoder that falls back on bytes spoils a whole run of them until the last character is complete
            new = self._tokenizer.spell(self._fresh) if whole == spelled else ""
        if new and whole == spelled:
            lead = self._tokenizer.spell(self._fresh)
            if not lead.startswith(BROKEN):  # as it does after a prompt that ends inside a character
                self._window, whole = self._fresh, lead.rstrip(BROKEN)
            self._seen, self._fresh = whole, []
        return self._release(new) if self.stops else new

    def finish(self) -> str:
        """What was held back for a stop string that never came. An unfinished character is dropped."""
        held, self._held = self._held, ""
        return held

    def _release(self, new: str) -> str:
        text = self._held + new
        cut, self.stopped = first_of(self.stops, text)
        self._held = "" if self.stopped else text[cut:]
        return text[:cut]


def first_of(strings: Sequence[str], text: str) -> tuple[int, bool]:
    """Where the first of them starts, and whether it is whole. If none is, where one may yet start."""
    if found := [at for string in strings if (at := text.find(string)) >= 0]:
        return min(found), True
    starts = (at for at in range(len(text)) if any(string.startswith(text[at:]) for string in strings))
    return next(starts, len(text)), False
