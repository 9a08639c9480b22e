"""What a model's calls return."""

from dataclasses import dataclass
from typing import Literal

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
