"""Turns what a caller gives into checked token ids, and waits for the engine's answers."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from numbers import Number
from typing import Any, Self, TypeVar

from uwaga.config import Config
from uwaga.engine import EncoderEngine, Engine
from uwaga.errors import UwagaError, whole
from uwaga.progress import progress
from uwaga.text import Tokenizer
from uwaga.text.literal import strings_in

log = logging.getLogger("uwaga")

Item = TypeVar("Item")
LONGEST_TOKEN = 256  # characters, far above any real average: text longer than the context in these is refused unread


@dataclass(frozen=True)
class Reader:
    tokenizer: Tokenizer | None
    vocabulary: int
    context: int
    source_vocabulary: int | None = None  # of the encoder, which reads the prompt if there is one
    start: int = 0  # the decoder's first token then
    adapters: tuple[str, ...] = ()  # the names of the engine's, from number 1 on

    @classmethod
    def of(
        cls, config: Config, tokenizer: Tokenizer | None, settings: Mapping[str, Any], adapters: tuple[str, ...] = ()
    ) -> Self:
        if not config.encoder:
            return cls(tokenizer, config.vocabulary, config.context, adapters=adapters)
        start = whole(
            "the checkpoint's decoder_start_token_id", settings.get("decoder_start_token_id"), 0, config.vocabulary - 1
        )
        return cls(tokenizer, config.vocabulary, config.context, config.encoder.vocabulary, start, adapters)

    def adapter(self, name: object) -> int:
        if name is None:
            return 0
        if isinstance(name, str) and name in self.adapters:
            return 1 + self.adapters.index(name)
        way_out = 'name it as the model loads, as in uwaga.load(base, adapter={"name": folder})'
        known = f"there are {', '.join(self.adapters)}" if self.adapters else way_out
        raise UwagaError(f"this model has no adapter named {name!r:.60}; {known}")

    def need_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise UwagaError(
                "this model has no tokenizer.json, so it takes and gives only token ids; "
                "transformers' AutoTokenizer.from_pretrained(folder).save_pretrained(folder) can write one"
            )
        return self.tokenizer

    def prompt(self, prompt: Any, target: bool = False) -> list[int]:
        """From text or ids. `target` is for a text that the decoder of an encoder-decoder would write."""
        if isinstance(prompt, str):
            self.check_characters(len(prompt))
            tokenizer = self.need_tokenizer()
            ids = tokenizer.encode(prompt, target) if prompt else []
            if target or tokenizer.unknown_id in ids:
                report_lost(Counter(tokenizer.encode_literal(prompt, target).lost))
            if not target and (highest := max(ids, default=0)) >= (self.source_vocabulary or self.vocabulary):
                raise UwagaError(
                    f"the model has no embedding for the token {tokenizer.spell([highest])!r}; take it out"
                )
            return self._fitting(ids, target)
        if is_conversation(prompt):
            raise UwagaError("these are messages, so use chat")
        if not isinstance(prompt := plain(prompt), list):
            raise UwagaError(f"a prompt is a string or a list of token ids, not {type(prompt).__name__}")
        return self._fitting(prompt, target)

    def framed(self, prompt: list[int]) -> tuple[list[int], list[int] | None]:
        """What the decoder starts from, and what the encoder reads."""
        return ([self.start], prompt) if self.source_vocabulary else (prompt, None)

    def conversation(self, messages: Any, tools: Any = None) -> list[int]:
        """From messages, or from a string as one message by the user."""
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if tools is not None and not (
            isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools)
        ):
            raise UwagaError("tools must be a list of JSON schemas, each a dict")
        try:
            self.check_characters(sum(map(len, strings_in([messages, tools]))))
        except RecursionError:
            raise UwagaError("the messages or tools are nested too deeply") from None
        return self._fitting(self.need_tokenizer().encode_chat(messages, tools))

    def token(self, name: str, token: object) -> int:
        return whole(name, token, 0, self.vocabulary - 1)

    def check_characters(self, count: int) -> None:
        if count > self.context * LONGEST_TOKEN:
            raise UwagaError(f"the prompt has {count:,} characters, but the model's context is {self.context:,} tokens")

    def _fitting(self, ids: list[Any], target: bool = False) -> list[int]:
        vocabulary = self.vocabulary if target else self.source_vocabulary or self.vocabulary
        if not ids:
            raise UwagaError("the prompt is empty")
        if len(ids) > self.context:
            raise UwagaError(
                f"the prompt has {len(ids):,} tokens, but the model's context is {self.context:,}; shorten it"
            )
        if set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) < vocabulary:
            return list(ids)
        return [whole("a token id", token, 0, vocabulary - 1) for token in ids]


def report_lost(characters: Counter[str]) -> None:
    if characters:
        commonest = " ".join(
            ascii(each)[1:-1] if not each.isprintable() else each for each, _ in characters.most_common(12)
        )
        log.warning(
            "Characters lost because the model's vocabulary cannot spell them: %s (%s).",
            f"{characters.total():,}",
            commonest,
        )


def plain(value: Any) -> Any:
    """Tensors, arrays and ranges as lists."""
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def is_many(value: Any) -> bool:
    """Whether it is a list of inputs, and not one input that is a list of ids or messages."""
    return isinstance(value, list) and bool(value) and not isinstance(plain(value[0]), Number | Mapping)


def one_or_many(given: Any, read: Callable[[Any], Item], run: Callable[[list[Item]], list[Any]]) -> Any:
    """One input gives one result. A list of inputs gives a list, and a mistake in it says which input it is in."""
    if not is_many(given := plain(given)):
        return run([read(given)])[0]
    items = []
    for number, each in enumerate(given, 1):
        try:
            items.append(read(each))
        except UwagaError as error:
            raise UwagaError(f"input {number} of {len(given)}: {error}") from None
    return run(items)


def finish(
    engine: Engine | EncoderEngine, sequences: Iterable[Any], futures: list[Future[Item]], doing: str
) -> list[Item]:
    """Submits sequences and waits for the futures. If the wait is broken off, as by Ctrl-C, they are cancelled."""
    try:
        engine.submit(sequences)
        results = []
        with progress(doing, len(futures), " texts") as advance:
            for future in futures:
                results.append(future.result())
                advance(1)
        return results
    finally:
        for future in futures:
            future.cancel()
