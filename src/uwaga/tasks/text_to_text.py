"""Whether a checkpoint translates or summarises, and with which of its settings."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from uwaga.engine import Engine
from uwaga.errors import UwagaError
from uwaga.tasks.languages import Pair, choose_pair, short_code, stated_pairs
from uwaga.tasks.options import Defaults, Options
from uwaga.tasks.prompts import Reader
from uwaga.tasks.rewriting import Rewriter
from uwaga.tasks.summary import summary
from uwaga.tasks.translation import translation

LEFTOVER_LENGTH = 20  # the max_length that old files hold when nobody chose one


class TextToText:
    """A checkpoint that names its tasks or languages has those. An encoder-decoder that names none may have either."""

    def __init__(self, engine: Engine, reader: Reader, defaults: Defaults, tokenizer: Mapping[str, Any]) -> None:
        """`tokenizer` is the contents of tokenizer_config.json."""
        self._engine, self._reader, self._defaults = engine, reader, defaults
        stated = defaults.stated.get("task_specific_params")
        tasks = (
            {name: each for name, each in stated.items() if isinstance(each, dict)} if isinstance(stated, dict) else {}
        )
        self._pairs = stated_pairs(tasks, tokenizer, reader.tokenizer.language_ids if reader.tokenizer else {})
        self._summary = tasks.get("summarization")
        if not self._pairs and self._summary is None:
            self._pairs, self._summary = [Pair(None, None)], {}
        has = {"translate": self._pairs, "summarize": self._summary is not None}
        self.tasks = frozenset(["generate", *(name for name in has if has[name] and reader.source_vocabulary)])

    def translate(self, given: Any, source: object, target: object, options: Options) -> Any:
        pair = choose_pair(self._pairs, source, target)
        rewriter = self._rewriter({**pair.settings, "max_new_tokens": None}, options, pair.marks)
        return rewriter.each(given, partial(translation, rewriter, short_code(pair.source or "en")), "Translating")

    def summarize(self, given: Any, options: Options) -> Any:
        settings = dict(self._summary or {})
        stated = {**self._defaults.stated, **settings}
        if (
            isinstance(most := stated.get("max_length"), int)
            and most > LEFTOVER_LENGTH
            and not stated.get("max_new_tokens")
        ):
            settings["max_new_tokens"] = most - 1  # it counts the start token
        rewriter = self._rewriter(settings, options)
        return rewriter.each(given, partial(summary, rewriter), "Summarising")

    def _rewriter(self, settings: Mapping[str, Any], options: Options, marks: tuple[int, ...] = ()) -> Rewriter:
        if options.get("schema") is not None:
            raise UwagaError("a schema is for generate, chat and stream; leave it out")
        settled = self._defaults.for_task(settings).settle(options, None)
        return Rewriter(self._engine, self._reader, settled, str(settings.get("prefix") or ""), marks)
