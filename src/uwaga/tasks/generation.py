"""Continuing a prompt or a conversation: whole, or as a stream of text."""

import queue
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from uwaga.engine import BeamSearch, Engine, Generation, OnToken, Sequence
from uwaga.errors import UwagaError, whole
from uwaga.ops.batch import PAGE, pages_for
from uwaga.results import Completion
from uwaga.tasks.options import Defaults, Options, Settled
from uwaga.tasks.prompts import Reader, finish, is_conversation, one_or_many
from uwaga.text import TextStream

MAX_SAMPLES = 1024


class Prompt(NamedTuple):
    ids: list[int]
    chat: bool = False
    tools: bool = False  # if so, the text keeps its control tokens, with which some models mark a call


class Stream(Iterator[str]):
    """Pieces of text as they are generated. Closing it, or dropping it, cancels the generation."""

    def __init__(self, engine: Engine, start: Callable[[OnToken], Sequence[Any]]) -> None:
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        generation = start(lambda written: pieces.put(written.text) if written.text else None)
        self._pieces, self._future = pieces, generation.future
        self._future.add_done_callback(lambda _: pieces.put(None))
        engine.submit([generation])

    def __next__(self) -> str:
        if not self._future.cancelled():
            if (piece := self._pieces.get()) is not None:
                return piece
            self._pieces.put(None)  # for a caller who asks again
            if not self._future.cancelled():
                self._future.result()
        raise StopIteration

    @property
    def completion(self) -> Completion:
        """The whole result, with its tokens and the reason that it ended. Waits for the end."""
        if self._future.cancelled():
            raise UwagaError("the stream was closed before it ended, so it has no completion")
        return completions(self._future.result())[0]

    def close(self) -> None:
        if hasattr(self, "_future"):
            self._future.cancel()

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Generator:
    def __init__(self, engine: Engine, reader: Reader, defaults: Defaults) -> None:
        self.engine, self.reader, self.defaults = engine, reader, defaults

    def complete(self, given: Any, chat: bool, tools: Any, n: int | None, options: Options) -> Any:
        count = 1 if n is None else whole("n", n, 1, MAX_SAMPLES)
        settled = self.defaults.settle(options, n)

        def run(groups: list[list[Sequence[Any]]]) -> list[Any]:
            futures = [sequence.future for group in groups for sequence in group]
            done = iter(finish(self.engine, [group[0] for group in groups], futures, "Generating"))
            results = [[each for _ in group for each in completions(next(done))] for group in groups]
            return [each[0] for each in results] if n is None else results

        return one_or_many(given, lambda each: self.sequences(self._read(each, chat, tools), settled, count), run)

    def stream(self, given: Any, tools: Any, options: Options) -> Stream:
        self.reader.need_tokenizer()
        chat, settled = is_conversation(given), self.defaults.settle(options, None)
        if isinstance(given, list) and any(isinstance(each, str | list) for each in given):
            raise UwagaError("a stream has one prompt; open one for each, or give the list to generate")
        if tools and not chat:
            raise UwagaError("tools need a conversation, which is a list of messages")
        prompt = self._read(given, chat, tools)
        return Stream(self.engine, lambda on_token: self.sequences(prompt, settled, 1, on_token)[0])

    def sequences(self, given: Prompt, settled: Settled, count: int, on_token: OnToken = None) -> list[Sequence[Any]]:
        reader = self.reader
        prompt, source = reader.framed(given.ids)
        before = () if given.chat or source else prompt  # a reply starts afresh; a continuation keeps its leading space

        def text() -> TextStream | None:
            return TextStream(reader.tokenizer, before, settled.stops, given.tools) if reader.tokenizer else None

        return search_or_draw(self.engine, reader, settled, prompt, source, count, text, on_token)

    def _read(self, given: Any, chat: bool, tools: Any) -> Prompt:
        return Prompt(self.reader.conversation(given, tools) if chat else self.reader.prompt(given), chat, bool(tools))


def completions(result: Completion | list[Completion]) -> list[Completion]:
    """A search ends with several, and a sample with one."""
    return result if isinstance(result, list) else [result]


def search_or_draw(
    engine: Engine,
    reader: Reader,
    settled: Settled,
    prompt: list[int],
    source: list[int] | None,
    count: int,
    text: Callable[[], TextStream | None],
    on_token: OnToken = None,
) -> list[Sequence[Any]]:
    """What gives `count` completions: one search, or samples of which only the first is to be submitted."""
    sampling = settled.for_prompt(len(prompt), reader.context, engine.room - PAGE * pages_for(len(source or ())))
    if sampling.beams > 1:
        return [BeamSearch(prompt, sampling, count, text(), on_token, source)]
    samples: list[Sequence[Any]] = [
        Generation(prompt, sampling, each, text(), on_token, source, settled.guide.fork() if settled.guide else None)
        for each in range(count)
    ]
    samples[0].followers = samples[1:]
    return samples
