"""The settled options of one generation, and the draw that they ask for at each position."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from uwaga.ops.runner import Draw


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int = 0
    end_ids: frozenset[int] = frozenset()
    bias: Mapping[int, float] = field(default_factory=dict)
    min_tokens: int = 0  # before which the end ids are banned
    no_repeat_ngram: int = 0

    def draw(self, tokens: list[int], generated: int, sample: int) -> Draw:
        banned = self._repeats(tokens) if self.no_repeat_ngram else []
        if generated < self.min_tokens:
            banned += self.end_ids
        return Draw(
            self.temperature,
            self.top_k,
            self.top_p,
            self.min_p,
            uniform(self.seed, sample, len(tokens)) if self.temperature else 0.0,
            self.repetition_penalty,
            tokens if self.repetition_penalty != 1 else (),
            {**self.bias, **dict.fromkeys(banned, -math.inf)} if banned else self.bias,
        )

    def _repeats(self, tokens: list[int]) -> list[int]:
        """The tokens that would complete an n-gram for the second time."""
        lead = self.no_repeat_ngram - 1
        recent = tokens[len(tokens) - lead :]
        return [tokens[at] for at in range(lead, len(tokens)) if tokens[at - lead : at] == recent]


def uniform(seed: int, sample: int, position: int) -> float:
    """A number in [0, 1) that depends on nothing else, so batch mates and preemption cannot change a draw."""
    digest = hashlib.blake2b(f"{seed} {sample} {position}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53
