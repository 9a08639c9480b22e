"""Sequences packed end to end, with no padding: where each starts, its positions and where its state lives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

PAGE = 32  # tokens in a page of keys and values


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass(frozen=True, eq=False)
class KeyValues:
    """A mixer's declaration that it keeps a key and a value for each token. It also names that state."""

    heads: int
    size: int


class Segment(NamedTuple):
    """The consecutive tokens of one sequence that a step computes."""

    tokens: Sequence[int]
    outputs: int  # how many of the last ones need logits
    start: int = 0  # the position of the first; all earlier tokens are in `pages`
    pages: Sequence[int] = ()


def flatten(segments: Sequence[Segment]) -> tuple[list[int], list[int], list[int]]:
    """Each row's token, each row's position, and the rows that need logits."""
    tokens: list[int] = []
    positions: list[int] = []
    outputs: list[int] = []
    for segment in segments:
        tokens += segment.tokens
        positions += range(segment.start, segment.start + len(segment.tokens))
        outputs += range(len(tokens) - segment.outputs, len(tokens))
    return tokens, positions, outputs


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    outputs: Tensor  # [outputs], the rows that need logits
    segments: Sequence[Segment] = ()
    cache: Mapping[KeyValues, Tensor] | None = None  # each [2, pages, PAGE, heads, size]; None keeps no state

    @classmethod
    def pack(
        cls,
        segments: Sequence[Segment],
        device: torch.device | str = "cpu",
        cache: Mapping[KeyValues, Tensor] | None = None,
    ) -> Self:
        tokens, positions, outputs = (torch.tensor(each, dtype=torch.long, device=device) for each in flatten(segments))
        return cls(tokens, positions, outputs, segments, cache)

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device | str = "cpu") -> Self:
        """Whole sequences, with logits for every token."""
        return cls.pack([Segment(tokens, outputs=len(tokens)) for tokens in sequences], device)
