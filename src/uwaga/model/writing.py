"""The calls of a model that writes text."""

import logging
from collections import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack, overload

from uwaga.checkpoint import Checkpoint, files
from uwaga.engine import Engine
from uwaga.model.base import Base
from uwaga.results import Completion
from uwaga.tasks import scoring
from uwaga.tasks.generation import Generator, Stream
from uwaga.tasks.options import Defaults, Options
from uwaga.tasks.prompts import Reader
from uwaga.tasks.text_to_text import TextToText
from uwaga.text import Tokenizer

log = logging.getLogger("uwaga")

Prompt = str | list[int]
Prompts = list[str] | list[list[int]] | list[Prompt]
Conversation = str | list[dict[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None
Code = str | None
Results = abc.Generator[str, None, None]


class Writer:
    """The tasks of a checkpoint that generates, set up from its files."""

    def __init__(
        self, engine: Engine, source: Checkpoint, tokenizer: Tokenizer | None, adapters: tuple[str, ...]
    ) -> None:
        generation, tokenizer_settings = (
            files.parse_side(source.side_files, name) for name in (files.GENERATION, "tokenizer_config.json")
        )
        stated = {**source.family.generation, **_set_in(source.settings.values)}
        self.engine = engine
        self.reader = Reader.of(source.config, tokenizer, {**stated, **_set_in(generation)}, adapters)
        defaults = Defaults(self.reader, stated, generation)
        if defaults.ignored:
            log.warning("The checkpoint's settings %s are not supported and do not apply.", ", ".join(defaults.ignored))
        self.generator = Generator(engine, self.reader, defaults)
        self.text_to_text = TextToText(engine, self.reader, defaults, tokenizer_settings)
        self.tasks = self.text_to_text.tasks


class Writing(Base):
    _writer: Writer  # only if the model has any of these tasks

    @overload
    def generate(self, prompt: Prompt, *, n: None = None, **options: Unpack[Options]) -> Completion: ...
    @overload
    def generate(self, prompt: Prompt, *, n: int, **options: Unpack[Options]) -> list[Completion]: ...
    @overload
    def generate(self, prompt: Prompts, *, n: None = None, **options: Unpack[Options]) -> list[Completion]: ...
    @overload
    def generate(self, prompt: Prompts, *, n: int, **options: Unpack[Options]) -> list[list[Completion]]: ...
    def generate(self, prompt: Any, *, n: int | None = None, **options: Unpack[Options]) -> Any:
        """Continues text or token ids. With `n`, each prompt gives a list of that many samples."""
        return self.generator.complete(prompt, False, None, n, options)

    @overload
    def chat(
        self, messages: Conversation, *, tools: Tools = None, n: None = None, **options: Unpack[Options]
    ) -> Completion: ...
    @overload
    def chat(
        self, messages: Conversation, *, tools: Tools = None, n: int, **options: Unpack[Options]
    ) -> list[Completion]: ...
    @overload
    def chat(
        self,
        messages: list[str] | list[list[dict[str, Any]]],
        *,
        tools: Tools = None,
        n: int | None = None,
        **options: Unpack[Options],
    ) -> list[Any]: ...
    def chat(self, messages: Any, *, tools: Tools = None, n: int | None = None, **options: Unpack[Options]) -> Any:
        """The assistant's reply to a list of messages, or to a string as the user's one message."""
        return self.generator.complete(messages, True, tools, n, options)

    def stream(self, prompt: Prompt | Conversation, *, tools: Tools = None, **options: Unpack[Options]) -> Stream:
        """Pieces of text as they come: a continuation of text or ids, or the reply to a list of messages."""
        return self.generator.stream(prompt, tools, options)

    @overload
    def translate(self, text: str, *, source: Code = None, target: Code = None, **options: Unpack[Options]) -> str: ...
    @overload
    def translate(
        self, text: list[str], *, source: Code = None, target: Code = None, **options: Unpack[Options]
    ) -> list[str]: ...
    @overload
    def translate(
        self, text: Iterator[str], *, source: Code = None, target: Code = None, **options: Unpack[Options]
    ) -> Results: ...
    def translate(self, text: Any, *, source: Code = None, target: Code = None, **options: Unpack[Options]) -> Any:
        """A text of any length, with its lines and blanks kept. An iterator, such as a file, gives an iterator."""
        return self._writing("translate").text_to_text.translate(text, source, target, options)

    @overload
    def summarize(self, text: str, **options: Unpack[Options]) -> str: ...
    @overload
    def summarize(self, text: list[str], **options: Unpack[Options]) -> list[str]: ...
    @overload
    def summarize(self, text: Iterator[str], **options: Unpack[Options]) -> Results: ...
    def summarize(self, text: Any, **options: Unpack[Options]) -> Any:
        """An article of any length; past the context, it is read in parts. An iterator gives an iterator."""
        return self._writing("summarize").text_to_text.summarize(text, options)

    @overload
    def score(self, text: Prompt, target: Prompt | None = None, *, adapter: str | None = None) -> list[float]: ...
    @overload
    def score(
        self, text: Prompts, target: Prompts | None = None, *, adapter: str | None = None
    ) -> list[list[float]]: ...
    def score(self, text: Any, target: Any = None, *, adapter: str | None = None) -> Any:
        """The log-probability of each token after the first; for an encoder-decoder, of each token of `target`."""
        engine = self._writing("generate").engine
        return scoring.score(engine, self._reader, text, target, self._reader.adapter(adapter))

    @property
    def generator(self) -> Generator:
        """What makes the sequences of the calls above. The server submits those itself, so as not to wait."""
        return self._writing("generate").generator

    def _writing(self, task: str) -> Writer:
        if self.config.generates and not self.config.encoder:
            self._begin(task, "ask it in a prompt, or choose an encoder-decoder")
        else:
            self._begin(task)
        return self._writer


def _set_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
