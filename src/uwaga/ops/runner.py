"""What the engine asks of a device: run a step, choose tokens, copy a page."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from torch import Tensor

from uwaga.config import Config
from uwaga.ops.batch import PAGE, Segment, pages_for

Weights = Callable[[str], Iterator[Tensor]]
"""Reads a parameter by name, as consecutive blocks of rows, so that a model is never in memory twice."""


class Draw(NamedTuple):
    """How to choose a token from one row of logits: penalty, bias, temperature, top-k, top-p, min-p, in that order."""

    temperature: float = 0.0  # 0 takes the best token
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    uniform: float = 0.0  # the random number in [0, 1) that picks among the tokens left, in the order of their ids
    penalty: float = 1.0
    penalised: Sequence[int] = ()
    bias: Mapping[int, float] = MappingProxyType({})
    forced: int | None = None  # chosen whatever the rest says, as when scoring a known text


class Choice(NamedTuple):
    token: int
    logprob: float  # under the unaltered logits; NaN if they are not all finite


@dataclass(frozen=True)
class Capacity:
    """The most that one step holds, and the size of the page pool."""

    tokens: int = 512
    outputs: int = 128
    pages: int | None = None  # None: what fits in half of the memory that the weights leave free

    def pages_in(self, free: int, page_bytes: int, context: int) -> int:
        return self.pages or max(1, min(free // 2 // page_bytes, self.outputs * pages_for(context)))


class Runner(ABC):
    """Holds a network's weights, buffers and pages on one device. One thread calls it at a time."""

    pages: int
    page_bytes: int
    weight_bytes: int

    def __init__(self, config: Config, capacity: Capacity) -> None:
        self.config, self.capacity = config, capacity

    def step(self, segments: Sequence[Segment], draws: Sequence[Draw]) -> list[Choice]:
        """Computes the segments, adds them to their pages, and makes one draw from each row of logits."""
        self._check(segments, draws)
        return self._step(segments, draws)

    @abstractmethod
    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw]) -> list[Choice]: ...

    @abstractmethod
    def logits(self, rows: slice) -> Tensor:
        """A float32 copy, on the CPU, of some rows of the last step's logits."""

    @abstractmethod
    def copy_page(self, source: int, target: int) -> None: ...

    @abstractmethod
    def load(self, weights: Weights) -> None:
        """Puts weights in place of those held."""

    def _check(self, segments: Sequence[Segment], draws: Sequence[Draw]) -> None:
        """Kernels trust every index. The engine has refused users' mistakes by now, so a failure here is a bug."""
        vocabulary, tokens, outputs = self.config.vocabulary, 0, 0
        for ids, wanted, start, pages in segments:
            tokens, outputs = tokens + len(ids), outputs + wanted
            if not (0 <= wanted <= len(ids) and ids and _within(ids, vocabulary)):
                raise ValueError("a segment is empty, or has tokens or outputs out of range")
            if not 0 <= start <= min(self.config.context, len(pages) * PAGE) - len(ids):
                raise ValueError("a segment lies outside the context or its pages")
            if len(pages) > pages_for(self.config.context) or not _within(pages, self.pages):
                raise ValueError("a segment's pages are out of range")
        if tokens > self.capacity.tokens or outputs > self.capacity.outputs or outputs != len(draws):
            raise ValueError("a step is past the runner's capacity, or lacks a draw for each output")
        for draw in draws:
            named = [*draw.penalised, *draw.bias, draw.forced or 0]
            if len(draw.penalised) > self.config.context or not _within(named, vocabulary):
                raise ValueError("a draw names tokens out of range")


def _within(indices: Sequence[int], count: int) -> bool:
    return min(indices) >= 0 and max(indices) < count
