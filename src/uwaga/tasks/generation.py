"""Continuing a prompt or a conversation: whole, or as a stream of text."""

import queue
from collections.abc import Callable, Iterator
from typing import Any, Self

from uwaga.engine import Engine, Generation
from uwaga.errors import UwagaError, whole
from uwaga.results import Completion
from uwaga.tasks.options import Defaults, Options, Settled
from uwaga.tasks.prompts import Reader, finish, is_conversation, one_or_many
from uwaga.text import TextStream

MAX_SAMPLES = 1024


class Stream(Iterator[str]):
    """Pieces of text as they are generated. Closing it, or dropping it, cancels the generation."""

    def __init__(self, engine: Engine, start: Callable[[Callable[[str], object]], Generation]) -> None:
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        generation = start(pieces.put)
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
        return self._future.result()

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
        self._engine, self._reader, self._defaults = engine, reader, defaults

    def complete(self, given: Any, chat: bool, tools: Any, n: int | None, options: Options) -> Any:
        count = 1 if n is None else whole("n", n, 1, MAX_SAMPLES)
        settled = self._defaults.settle(options, n)

        def run(groups: list[list[Generation]]) -> list[Any]:
            for leader, *followers in groups:
                leader.followers = list(followers)
            futures = [generation.future for group in groups for generation in group]
            done = finish(self._engine, [group[0] for group in groups], futures, "Generating")
            return done if n is None else [done[at : at + count] for at in range(0, len(done), count)]

        return one_or_many(given, lambda each: self._samples(each, chat, tools, settled, count), run)

    def stream(self, given: Any, tools: Any, options: Options) -> Stream:
        self._reader.need_tokenizer()
        chat, settled = is_conversation(given), self._defaults.settle(options, None)
        if isinstance(given, list) and any(isinstance(each, str | list) for each in given):
            raise UwagaError("a stream has one prompt; open one for each, or give the list to generate")
        if tools and not chat:
            raise UwagaError("tools need a conversation, which is a list of messages")
        return Stream(self._engine, lambda on_text: self._samples(given, chat, tools, settled, 1, on_text)[0])

    def _samples(
        self,
        given: Any,
        chat: bool,
        tools: Any,
        settled: Settled,
        count: int,
        on_text: Callable[[str], object] | None = None,
    ) -> list[Generation]:
        reader = self._reader
        prompt = reader.conversation(given, tools) if chat else reader.prompt(given)
        sampling = settled.for_prompt(len(prompt), reader.context, self._engine.room)
        before = () if chat else prompt  # a reply starts afresh, while a continuation keeps its leading space
        marks = bool(tools)  # some models mark a call with a control token
        texts = (
            TextStream(reader.tokenizer, before, settled.stops, marks) if reader.tokenizer else None
            for _ in range(count)
        )
        return [Generation(prompt, sampling, sample, text, on_text) for sample, text in enumerate(texts)]
