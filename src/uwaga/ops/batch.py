"""Sequences packed end to end, with no padding: where each starts, its positions and where its state lives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

PAGE = 32  # tokens in a page of keys and values
EMPTY = -1  # the slot that always holds zeros, which is every recurrent state before the first token


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass(frozen=True, eq=False)
class KeyValues:
    """A mixer's declaration that it keeps a key and a value for each token. It also names that state."""

    heads: int
    size: int


@dataclass(frozen=True, eq=False)
class Recurrent:
    """The same, for a state of a fixed size: `depth` float32 numbers for each of `width` channels, in a slot."""

    depth: int
    width: int


@dataclass(frozen=True, eq=False)
class Buckets:
    """What each head adds to a score, looked up by how far the key lies after the query."""

    table: Tensor  # [buckets, heads]
    by_offset: tuple[int, ...]  # from -reach to reach; a greater offset counts as the last on its side


Bias = tuple[float, ...] | Buckets | None
"""On attention's scores. A tuple has slopes: what each head takes off for each position of distance."""


@dataclass(frozen=True, eq=False)
class Windows:
    """Sets of an image's rows, within which attention works."""

    rows: Tensor  # [windows, size]
    buckets: Tensor  # [windows, queries, keys]: a row of a table of biases, or -1 for a key that is hidden


@dataclass(frozen=True, eq=False)
class Grouping:
    """New rows for each image, each made of some of its old ones: side by side, or as their mean."""

    count: int  # of an image's old rows
    picks: Tensor  # [new rows, parts]; -1 is a row of zeros
    mean: bool = False


class Passage(NamedTuple):
    """One input of a network that does not generate."""

    tokens: Sequence[int]  # none for an image
    types: Sequence[int] = ()
    rows: Sequence[int] | None = None  # the positions whose output is wanted; None is all
    pixels: NDArray[np.float32] | None = None  # [channels, height, width]


class Stop(NamedTuple):
    """The slot of the recurrent state that some tokens lead to."""

    position: int  # how many tokens
    slot: int


class Segment(NamedTuple):
    """The consecutive tokens of one sequence that a step computes."""

    tokens: Sequence[int]
    outputs: int  # how many of the last ones need logits
    start: int = 0  # the position of the first; all earlier tokens are in `pages`
    pages: Sequence[int] = ()
    source: "Segment | None" = None  # the whole text that an encoder reads for this sequence, with pages of its own
    stops: Sequence[Stop] = ()  # the state at its start, then each that it is to leave, the last at its end
    adapter: int = 0  # which of the runner's


def flatten(segments: Sequence[Segment]) -> tuple[list[int], list[int], list[int]]:
    """Each row's token, each row's position, and the rows that need logits."""
    tokens: list[int] = []
    positions: list[int] = []
    outputs: list[int] = []
    for ids, wanted, start, _, _, _, _ in segments:
        tokens += ids
        positions += range(start, start + len(ids))
        outputs += range(len(tokens) - wanted, len(tokens))
    return tokens, positions, outputs


def transitions(segments: Sequence[Segment]) -> tuple[list[int], list[int]]:
    """For each row, the slot that it reads its state from and the one that it leaves it in. They may be the same."""
    reads: list[int] = []
    writes: list[int] = []
    for segment in segments:
        for (begin, source), (end, target) in pairwise(segment.stops):
            reads += [source] + [target] * (end - begin - 1)
            writes += [target] * (end - begin)
    return reads, writes


States = Mapping[KeyValues | Recurrent, Tensor]
"""Keys and values as [2, pages, PAGE, heads, size], and recurrent states as [slots, depth, width]."""


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    outputs: Tensor  # [outputs], the rows that need logits
    segments: Sequence[Segment] = ()
    cache: States | None = None  # None keeps no state
    source: "Batch | None" = None  # the sources still to encode; with no cache, one for each segment
    types: Tensor | None = None  # [tokens]
    patches: Tensor | None = None  # [tokens, values]
    routes: list[Tensor] = field(default_factory=list)  # each router that runs adds its scores, [tokens, experts]
    dropout: float = 0.0  # of the embeddings, and of what each layer adds
    recompute: bool = False  # whether blocks run again for their gradients, and keep only their inputs till then
    narrow: bool = False  # whether the last feed-forward leaves out the rows that are not among the outputs
    copies: Tensor | None = None  # if segments share rows, the row of each of their tokens
    firsts: Tensor | None = None  # and each row's first token

    def spread(self, rows: Tensor) -> Tensor:
        """A row for each token of each segment."""
        return rows if self.copies is None else rows.index_select(0, self.copies)

    def shared(self, spread: Tensor) -> Tensor:
        """Undoes `spread`."""
        return spread if self.firsts is None else spread.index_select(0, self.firsts)

    @property
    def paired_source(self) -> "Batch | None":
        """The sources, if there is no cache and each segment has its own."""
        paired = self.cache is None and self.source is not None and len(self.source.segments) == len(self.segments)
        return self.source if paired else None

    @classmethod
    def pack(
        cls,
        segments: Sequence[Segment],
        device: torch.device | str = "cpu",
        cache: States | None = None,
        sources: Sequence[Segment] | None = None,
    ) -> Self:
        tokens, positions, outputs = (torch.tensor(each, dtype=torch.long, device=device) for each in flatten(segments))
        source = None if sources is None else cls.pack(sources, device, cache)
        return cls(tokens, positions, outputs, segments, cache, source)

    @classmethod
    def of(
        cls,
        sequences: Sequence[Sequence[int]],
        device: torch.device | str = "cpu",
        sources: Sequence[Sequence[int]] | None = None,
    ) -> Self:
        """Whole sequences, with logits for every token."""
        encoded = None if sources is None else [Segment(tokens, outputs=0) for tokens in sources]
        return cls.pack([Segment(tokens, outputs=len(tokens)) for tokens in sequences], device, None, encoded)
