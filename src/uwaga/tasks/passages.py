"""Turns texts and pairs into the passages that an encoder reads: checked, framed, and in windows if they are long."""

from collections.abc import Iterator, Sequence

from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.ops.batch import Passage
from uwaga.tasks.windows import needed, windows
from uwaga.text.pipeline import PipelineTokenizer
from uwaga.text.tokenizer import unicode

MAX_TEXT = 1 << 22  # characters; the tokenizer takes a few hundred bytes for each


class Framer:
    def __init__(self, tokenizer: PipelineTokenizer, config: Config) -> None:
        self.tokenizer, self._config = tokenizer, config
        self._one, self._two = tokenizer.frame(1), tokenizer.frame(2)
        self.start = len(self._one.before)  # where a single text starts in its passage
        self.room, self.pair_room = self.room_in(config.context), config.context - self._two.size
        self._typed, self._overflows = config.types > max(self._two.types), tokenizer.size > config.vocabulary
        if self.pair_room < 2:
            raise UwagaError(f"the model's context of {config.context} tokens leaves no room for text")

    def room_in(self, limit: int) -> int:
        return min(limit, self._config.context) - self._one.size

    def known(self, ids: list[int]) -> list[int]:
        """A tokenizer may have tokens that were added after the model was made."""
        if self._overflows and (highest := max(ids, default=0)) >= self._config.vocabulary:
            raise UwagaError(
                f"the tokenizer has the token {self.tokenizer.spell([highest])!r}, but the model has no embedding for "
                "it; take it out of the text, or use the tokenizer that the model was trained with"
            )
        return ids

    def one(self, ids: list[int], rows: Sequence[int] | None = None) -> Passage:
        if not (tokens := self._one.before + ids + self._one.after):
            raise UwagaError("the text is empty")
        return Passage(self.known(tokens), (), rows)

    def two(self, first: list[int], second: list[int]) -> Passage:
        frame = self._two
        if not (tokens := frame.before + first + frame.between + second + frame.after):
            raise UwagaError("both texts are empty")
        return Passage(self.known(tokens), frame.pair_types(len(first), len(second)) if self._typed else ())

    def second_start(self, first: int) -> int:
        """Where the second text starts in a passage, after a first of this length."""
        return len(self._two.before) + first + len(self._two.between)

    def text(self, ids: list[int]) -> list[Passage]:
        return [self.one(ids[window]) for window in windows(len(ids), self.room)]

    def pair(self, first: list[int], second: list[int]) -> Iterator[Passage]:
        return (self.two(first[one], second[two]) for one, two in self.pair_windows(len(first), len(second)))

    def pair_windows(self, first: int, second: int) -> list[tuple[slice, slice]]:
        """A short text is whole beside each window of the other. Two long ones are read in step, in linear time."""
        short = min(first, second, self.pair_room // 2)
        one, two = (short, self.pair_room - short) if first <= second else (self.pair_room - short, short)
        count = max(needed(first, one), needed(second, two))
        return list(zip(windows(first, one, count), windows(second, two, count), strict=True))


def checked(text: object, what: str = "the text") -> str:
    if not isinstance(text, str):
        raise UwagaError(f"{what} must be a string, not {type(text).__name__}{_hint(text)}")
    if len(text) > MAX_TEXT:
        raise UwagaError(f"{what} has {len(text):,} characters, over the limit of {MAX_TEXT:,}; give it in parts")
    return text if text.isascii() else unicode(text)


def checked_pair(pair: object, first: str, second: str) -> tuple[str, str]:
    if not isinstance(pair, tuple) or len(pair) != 2:
        given = f"a tuple of {len(pair)}" if isinstance(pair, tuple) else type(pair).__name__
        raise UwagaError(f"a pair is a tuple of {first} and {second}, not {given}; several inputs go in a list")
    return checked(pair[0], first), checked(pair[1], second)


def _hint(given: object) -> str:
    if isinstance(given, tuple | list):
        return "; several inputs go in one flat list, and a tuple is a pair"
    is_file = isinstance(given, bytes) or hasattr(given, "__fspath__") or hasattr(given, "getpixel")
    return "; this model reads text, not files or images" if is_file else ""
