"""What every tokenizer does, whichever library spells its tokens."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from uwaga.errors import UwagaError, whole
from uwaga.text.template import Message

NO_CHAT = "this model has no chat template, so it was not trained to chat; use generate"
SPARE_SPACE = re.compile(r" (?=[.,?!](?!\w)|(?:n't|'m|'s|'ve|'re)\b)")


class Encoded(NamedTuple):
    ids: list[int]
    lost: str  # the characters that the vocabulary cannot spell


class Tokenizer(ABC):
    """Never changes once made, so threads may share it."""

    control_ids: frozenset[int]  # among those that `decode` takes
    end_id: int | None
    unknown_id: int | None  # among those that `encode` gives
    language_ids: Mapping[str, int] = MappingProxyType({})  # tokens that tell a model which language to write
    spaced_punctuation = False  # whether its files say that decoded text has spaces to be taken out

    @abstractmethod
    def encode(self, text: str, target: bool = False) -> list[int]:
        """Ids, with the start and end tokens that the tokenizer adds. Control tokens written in the text count as such.

        `target` is for a text in the language that the model writes, which may have a vocabulary of its own.
        """

    @abstractmethod
    def encode_literal(self, text: str, target: bool = False) -> Encoded:
        """The same, but text that spells a control token stays ordinary text."""

    def encode_chat(
        self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] | None = None, prompt: bool = True
    ) -> list[int]:
        """With `prompt`, the assistant's next turn is opened. Only the template emits control tokens, no message."""
        raise UwagaError(NO_CHAT)

    def decode(self, ids: Iterable[int], keep_control: bool = False) -> str:
        """Ids that the tokenizer lacks, as in a padded vocabulary, give no text."""
        if not isinstance(ids := ids.tolist() if hasattr(ids, "tolist") else ids, Iterable):
            raise UwagaError(f"decode takes a list of token ids, not {type(ids).__name__}")
        checked = [whole("a token id", token, 0, 2**32 - 1) for token in ids]
        return self.spell(checked) if keep_control else self.words(checked)

    def words(self, ids: Iterable[int]) -> str:
        """The text of ids that are known to be sound, without control tokens."""
        return self.spell([token for token in ids if token not in self.control_ids])

    def piece(self, token: int) -> bytes:
        """What a token adds in the middle of a text, where it keeps its leading space."""
        return self.spell([token, token])[len(self.spell([token])) :].encode()

    @property
    def chats(self) -> bool:
        return False

    def tidy(self, text: str) -> str:
        """A finished text as people write it: T5 learnt from summaries that have a space before each full stop."""
        return SPARE_SPACE.sub("", text) if self.spaced_punctuation else text

    @abstractmethod
    def spell(self, ids: Sequence[int]) -> str:
        """The text of ids that are known to be sound, control tokens included."""

    @abstractmethod
    def controls_among(self, texts: Iterable[str]) -> frozenset[int]:
        """The ids of those texts that spell a control token."""


def unicode(text: object) -> str:
    if not isinstance(text, str):
        raise UwagaError(f"only a string can be encoded, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UwagaError(f"the text is not valid Unicode at character {error.start}; was it read as UTF-8?") from error
    return text


def content(token: str | Mapping[str, Any]) -> str:
    """tokenizer_config.json gives a token as its text, or with its flags."""
    return token if isinstance(token, str) else str(token["content"])
