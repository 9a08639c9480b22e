"""The settled options of one generation, and the draw that they ask for at each position."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from uwaga.ops.runner import MAX_RANKED, Draw
from uwaga.results import FinishReason

MAX_BEAMS = MAX_RANKED // 2
PHRASE = 4  # tokens


class Rules(NamedTuple):
    """What a checkpoint forbids or forces."""

    min_tokens: int = 0  # new ones, before which the end ids are banned
    min_length: int = 0  # the same, with the prompt counted
    no_repeat_ngram: int = 0
    banned: tuple[int, ...] = ()
    banned_first: tuple[int, ...] = ()
    forced_second: int | None = None  # follows a prompt that is one start token
    forced_last: int | None = None  # closes a text that reaches its limit


class Sampling(NamedTuple):
    max_tokens: int
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int = 0
    end_ids: frozenset[int] = frozenset()
    bias: Mapping[int, float] = MappingProxyType({})
    rules: Rules = Rules()
    beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalised: bool = False
    patience: float = math.inf  # new tokens after which a text that goes round in circles is ended
    adapter: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    rivals: int = 0  # how many of the likeliest tokens to report at each position

    def draw(self, tokens: list[int], generated: int, sample: int) -> Draw:
        rules = self.rules
        if rules.forced_last is not None and generated + 1 == self.max_tokens:
            return Draw(forced=rules.forced_last)
        if rules.forced_second is not None and len(tokens) == 1:
            return Draw(forced=rules.forced_second)
        banned = [*rules.banned, *(() if generated else rules.banned_first)]
        if rules.no_repeat_ngram:
            banned += _repeats(tokens, rules.no_repeat_ngram)
        if generated < rules.min_tokens or len(tokens) < rules.min_length:
            banned += self.end_ids
        bias = self.bias
        if self.presence_penalty or self.frequency_penalty:
            bias = dict(bias)
            for token, count in Counter(tokens[len(tokens) - generated :]).items():
                bias[token] = bias.get(token, 0) - self.presence_penalty - count * self.frequency_penalty
        return Draw(
            self.temperature,
            self.top_k,
            self.top_p,
            self.min_p,
            uniform(self.seed, sample, len(tokens)) if self.temperature else 0.0,
            self.repetition_penalty,
            tokens if self.repetition_penalty != 1 else (),
            {**bias, **dict.fromkeys(banned, -math.inf)} if banned else bias,
            None,
            min(self.beams + len(self.end_ids), MAX_RANKED) if self.beams > 1 else 0,
            self.renormalised,
        )

    def exhausted(self, tokens: list[int], generated: int) -> bool:
        """Whether a text must end here, though the model would go on."""
        return generated == self.max_tokens or (generated > self.patience and circles(tokens))

    def reason_at_end(self, token: int, generated: int) -> FinishReason:
        """An end token that had to be forced stands for a cut."""
        return "length" if generated == self.max_tokens and token == self.rules.forced_last else "stop"


def circles(tokens: list[int]) -> bool:
    """Whether most of a text's phrases repeat earlier ones."""
    phrases = [tuple(tokens[at : at + PHRASE]) for at in range(len(tokens) - PHRASE + 1)]
    return 2 * len(set(phrases)) < len(phrases)


def _repeats(tokens: list[int], size: int) -> list[int]:
    """The tokens that would complete an n-gram for the second time."""
    lead, last = size - 1, tokens[-1]
    recent = tokens[len(tokens) - lead :]
    likely = [at for at in range(lead, len(tokens)) if tokens[at - 1] == last or not lead]
    return [tokens[at] for at in likely if tokens[at - lead : at] == recent]


def uniform(seed: int, sample: int, position: int) -> float:
    """A number in [0, 1) that depends on nothing else, so batch mates and preemption cannot change a draw."""
    digest = hashlib.blake2b(f"{seed} {sample} {position}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53
