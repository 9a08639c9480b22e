"""What a model's calls return."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Completion:
    """One generated continuation."""

    text: str
    """The new text, without control tokens or the stop string. Empty if the model has no tokenizer."""
    tokens: list[int]
    """The new ids, with the end token if one was drawn."""
    logprobs: list[float]
    """Each new token's log-probability under the model, before temperature, penalties and filters."""
    finish_reason: FinishReason
    """"stop" for an end token or a stop string; "length" for `max_tokens` or a full context."""


@dataclass(frozen=True)
class Label:
    """A class, or a word for a mask. Two classes may have the same name."""

    label: str
    score: float


@dataclass(frozen=True)
class Span:
    """A part of a text, such that `text[start:end]` is its own `text`."""

    text: str
    label: str
    """The kind of entity, or "answer"."""
    start: int
    end: int
    score: float


class Ranked(NamedTuple):
    """How well a passage suits a query."""

    index: int  # type: ignore[assignment]
    """Its place among the passages given, from 0."""
    score: float
