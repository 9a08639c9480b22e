"""How a reward model reads a prompt and a reply, the same in training and afterwards."""

import logging
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.ops.batch import Passage
from uwaga.results import Label
from uwaga.tasks.classification import TextClassification
from uwaga.tasks.encoding import Job
from uwaga.tasks.labels import Activation
from uwaga.tasks.passages import Framer, checked, checked_pair
from uwaga.tasks.prompts import is_conversation
from uwaga.text import Tokenizer
from uwaga.text.template import Message, checked_messages
from uwaga.text.words import Split

log = logging.getLogger("uwaga")

RAW_SCORES: dict[str, Any] = {  # the settings under which one output goes through no activation
    "problem_type": "regression",
    "sentence_transformers": None,
    "sbert_ce_default_activation_function": None,
}


def said(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def flattened(messages: Sequence[Message]) -> str:
    """For a model with no chat template."""
    return "\n\n".join(message["content"] for message in messages)


def reads_chats(framer: Framer, config: Config) -> bool:
    return framer.tokenizer.chats and config.head is not None and config.head.last and not config.encoder


def shortened(prompt: list[int], most: int, tokenizer: Tokenizer) -> list[int]:
    """Its end, which leads into the reply, after any start token."""
    if len(prompt) <= most:
        return prompt
    start = prompt[:1] if most > 1 and prompt[0] in tokenizer.control_ids else []
    return start + prompt[len(start) - most :]


def fitted(
    prompt: list[int], replies: Sequence[list[int]], limit: int, tokenizer: Tokenizer
) -> tuple[list[int], list[list[int]], bool]:
    """With whether anything was cut. A prompt gives way down to half of the limit, and each reply has all the rest."""
    longest = max(map(len, replies))
    kept = shortened(prompt, max(limit // 2, limit - longest), tokenizer)
    return kept, [reply[: limit - len(kept)] for reply in replies], len(prompt) + longest > limit


def exchanges(
    framer: Framer, config: Config, prompt: Sequence[Message], replies: Sequence[Message], limit: int
) -> tuple[list[Passage], bool]:
    """A passage for each reply, and whether any was cut: a conversation in the chat template, or else a pair."""
    tokenizer = framer.tokenizer
    if reads_chats(framer, config):
        wholes = [tokenizer.encode_chat([*prompt, reply], prompt=False) for reply in replies]
        columns = zip(tokenizer.encode_chat(prompt), *wholes, strict=False)
        shared = [ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns)]
        first, seconds, cut = fitted(shared, [each[len(shared) :] for each in wholes], limit, tokenizer)
        return [Passage(framer.known(first + second)) for second in seconds], cut
    first, *seconds = (
        each.ids for each in tokenizer.split([flattened(prompt), *(each["content"] for each in replies)])
    )
    first, seconds, cut = fitted(first, seconds, limit - (config.context - framer.pair_room), tokenizer)
    return [framer.two(first, second) for second in seconds], cut


class Judging(TextClassification):
    """For a model with one output. It also takes messages, and with a chat template, reads a pair as two of them."""

    def __init__(
        self, framer: Framer, config: Config, labels: Sequence[str], activation: Activation, query: str | None = None
    ) -> None:
        """With a `query`, each input is a reply to it."""
        super().__init__(framer, labels, activation, None)
        self._config, self._query, self._warned = config, query, False

    def texts(self, given: Any) -> Sequence[str]:
        chats = isinstance(given, tuple) and reads_chats(self.framer, self._config)
        return () if chats or self._query is not None or is_conversation(given) else super().texts(given)

    def job(self, given: Any, *splits: Split) -> Job[list[Label]]:
        if splits:
            return super().job(given, *splits)
        if self._query is not None:
            given = self._query, checked(given)
        if isinstance(given, tuple):
            given = [*map(said, ("user", "assistant"), checked_pair(given, "the prompt", "the reply"))]
        *prompt, reply = checked_messages(given)
        if not prompt or reply["role"] != "assistant":
            raise UwagaError("a conversation to score has a prompt, and ends with the assistant's reply")
        passages, cut = exchanges(self.framer, self._config, prompt, [reply], self._config.context)
        if cut and not self._warned:
            log.warning("A conversation is cut to the model's context of %s tokens.", f"{self._config.context:,}")
            self._warned = True
        return passages, self._finish
