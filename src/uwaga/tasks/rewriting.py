"""What translating and summarising share: texts of any length go in, through an encoder-decoder, and texts come out."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

from uwaga.engine import Engine
from uwaga.errors import UwagaError
from uwaga.progress import progress
from uwaga.results import Completion
from uwaga.tasks.feeding import Feeder, Job
from uwaga.tasks.generation import completions, search_or_draw
from uwaga.tasks.options import Settled
from uwaga.tasks.prompts import LONGEST_TOKEN, Reader, report_lost
from uwaga.text import TextStream
from uwaga.text.tokenizer import Encoded, unicode

log = logging.getLogger("uwaga")

MAX_TEXT = 1 << 26  # characters


class Piece(NamedTuple):
    text: str
    characters: int  # of the input that it stands for


class Rewriter:
    """Serves one call."""

    def __init__(self, engine: Engine, reader: Reader, settled: Settled, prefix: str, marks: tuple[int, ...]) -> None:
        """`prefix` and the control tokens in `marks` go before each source."""
        self._engine, self._reader, self._settled, self._prefix = engine, reader, settled, prefix
        self._tokenizer, self._lost = reader.need_tokenizer(), Counter[str]()
        self._last: tuple[str, Encoded] | None = None
        self._marks, self.context = marks, reader.context
        self.frame = self.length("")  # the tokens of a source that are not its text's

    def length(self, text: str) -> int:
        """The tokens in the source for a text. One that is far too long is not even encoded."""
        if len(text) > self.context * LONGEST_TOKEN:
            return len(text)
        return len(self._marks) + len(self._encode(text).ids)

    def ask(self, texts: Iterable[str], most: float = math.inf, patience: float = math.inf) -> Job[list[Completion]]:
        """Each text must fit the context. `most` lowers `max_tokens`, and `patience` is as in `Sampling`."""
        sequences, sampling = [], self._settled.sampling
        sampling = sampling._replace(max_tokens=int(min(most, sampling.max_tokens)), patience=patience)
        settled = self._settled._replace(sampling=sampling)
        for text in texts:
            ids, lost = self._encode(text)
            self._lost.update(lost)
            prompt, source = self._reader.framed(self._reader.prompt([*self._marks, *ids]))
            sequences += search_or_draw(self._engine, self._reader, settled, prompt, source, 1, self._stream)
        results = yield sequences
        return [completions(result)[0] for result in results]

    def text(self, completion: Completion) -> str:
        tokens = (
            completion.tokens[:-1] if completion.tokens[-1] in self._settled.sampling.end_ids else completion.tokens
        )
        return self._tokenizer.tidy(completion.text if self._settled.stops else self._tokenizer.words(tokens)).strip()

    def each(self, given: Any, jobs: Callable[[str], Iterator[Job[Piece]]], doing: str) -> Any:
        """A string gives a string, a list a list, an iterator an iterator. `jobs` gives one result in pieces."""
        if isinstance(given, Iterator):
            return self._results((_checked(each, f"input {at}: ") for at, each in enumerate(given, 1)), jobs)
        one = isinstance(given, bytes | Mapping | set | str) or not isinstance(given, Iterable)
        texts = [_checked(given)] if one else [_checked(each, f"input {at}: ") for at, each in enumerate(given, 1)]
        with progress(doing, sum(map(len, texts)), " characters") as advance:
            results = list(self._results(texts, jobs, advance))
        return results[0] if one else results

    def _results(
        self,
        texts: Iterable[str],
        jobs: Callable[[str], Iterator[Job[Piece]]],
        advance: Callable[[int], object] = lambda done: None,
    ) -> Iterator[str]:
        work: Iterator[Job[Piece | None]] = (job for text in texts for job in chain(jobs(text), [_end_of_text()]))
        parts: list[str] = []
        try:
            with closing(Feeder[Piece | None](self._engine).run(work)) as pieces:
                for piece in pieces:
                    if piece:
                        parts.append(piece.text)
                        advance(piece.characters)
                    else:
                        yield "".join(parts)
                        parts = []
        finally:
            report_lost(self._lost)

    def _stream(self) -> TextStream | None:
        """Text is made token by token only where a stop string must be noticed."""
        return TextStream(self._tokenizer, (), self._settled.stops) if self._settled.stops else None

    def _encode(self, text: str) -> Encoded:
        """A text is usually measured just before it is asked about."""
        if self._last is None or self._last[0] != text:
            self._last = text, self._tokenizer.encode_literal(self._prefix + text)
        return self._last[1]


def _end_of_text() -> Job[None]:
    yield from ()


def _checked(text: object, which: str = "") -> str:
    try:
        if not isinstance(text, str):
            raise UwagaError(f"the text must be a string, not {type(text).__name__}; for a file, give its lines")
        if len(text) > MAX_TEXT:
            raise UwagaError(f"the text has {len(text):,} characters, over the limit of {MAX_TEXT:,}; give it in parts")
        return unicode(text)
    except UwagaError as error:
        raise UwagaError(f"{which}{error}") from None


def flag(what: str, text: str, fault: str) -> None:
    log.warning("The %s of %r %s.", what, text if len(text) <= 60 else f"{text[:57]}...", fault)
