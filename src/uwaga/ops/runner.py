"""What the engine asks of a device: run a step, choose tokens, copy a page; or read passages."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from uwaga.config import AttentionConfig, Config
from uwaga.ops.batch import EMPTY, PAGE, KeyValues, Recurrent, Segment, pages_for
from uwaga.ops.passages import MAX_PASSAGES, Layout, Output, Passage, laid_out
from uwaga.ops.symbols import Node, record

MAX_RANKED = 128

Weights = Callable[[str], Iterator[Tensor]]
"""Reads a parameter by name, as consecutive blocks of rows, so that a model is never in memory twice."""


class Draw(NamedTuple):
    """How to choose a token from one row of logits: penalty, bias, mask, temperature, top-k, top-p, then min-p."""

    temperature: float = 0.0  # 0 takes the best token
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    uniform: float = 0.0  # the random number in [0, 1) that picks among the tokens left, in the order of their ids
    penalty: float = 1.0
    penalised: Sequence[int] = ()
    bias: Mapping[int, float] = MappingProxyType({})
    forced: int | None = None  # chosen whatever the rest says, as when scoring a known text
    ranked: int = 0  # if not 0, list that many best tokens, with penalty and bias applied to their log-probabilities
    renormalised: bool = False  # whether those are then made to sum to 1 again
    allowed: NDArray[np.bool_] | None = None  # the mask: for each token, whether it may be chosen


class Choice(NamedTuple):
    token: int
    logprob: float  # under the unaltered logits; NaN if they are not all finite
    ranking: Sequence[float] = ()  # score, token and logprob of each in turn, best first; none whose score is -inf


@dataclass(frozen=True)
class Capacity:
    """The most that one step holds, and the sizes of the pools."""

    tokens: int = 512
    outputs: int = 128
    pages: int | None = None  # None: what fits in half of the memory that the weights leave free
    slots: int | None = None  # None: what fits in a quarter of it

    def source_tokens(self, config: Config) -> int:
        """An encoder reads a source whole, so a step must have room for the longest."""
        return max(self.tokens, config.context) if config.encoder else 0

    def pages_in(self, free: int, page_bytes: int, context: int) -> int:
        return self.pages or max(1, min(free // 2 // page_bytes, self.outputs * pages_for(context)))

    def slots_in(self, free: int, slot_bytes: int) -> int:
        return (self.slots or max(1, min(free // 4 // slot_bytes, 4 * self.outputs))) if slot_bytes else 0


class Runner(ABC):
    """Holds a network's weights, buffers and pages on one device. One thread calls it at a time."""

    pages: int
    page_bytes: int
    slots: int  # 0 for a network with no recurrent state
    slot_bytes: int
    weight_bytes: int
    adapters = 1  # how many a segment can choose from, counting the model itself
    lanes = 1  # how many threads may call `read` at once, each with `alone`

    def __init__(self, config: Config, capacity: Capacity) -> None:
        self.config, self.capacity, self.step_tokens = config, capacity, capacity.tokens
        self.grows = config.generates and any(isinstance(each, AttentionConfig) for each in config.mixers)  # in pages
        if not config.generates:  # it must hold the longest passage, and it needs pages and slots for one step
            rows = config.context if config.image else max(capacity.tokens, config.context)
            self.capacity = Capacity(rows, rows, pages_for(rows) + MAX_PASSAGES, MAX_PASSAGES)

    def step(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment] = ()) -> list[Choice]:
        """Computes the sources and then the segments, each into its pages, and draws from each row of logits."""
        self._check(segments, draws, sources)
        with self._working():
            return self._step(segments, draws, sources)

    @abstractmethod
    def _step(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment]) -> list[Choice]: ...

    def read(
        self, passages: Sequence[Passage], output: Output, alone: bool = False
    ) -> tuple[NDArray[np.float32], list[int]]:
        """A copy of the wanted rows of a network that does not generate, and how many of them each passage has."""
        config, layout = self.config, laid_out(passages, self.config, output)
        self._check(layout.segments, (), layout.sources)
        rows = config.stages[-1].context if config.stages else sum(len(each.tokens) for each in layout.segments)
        if len(layout.types) != sum(len(each.tokens) for each in layout.segments):
            raise ValueError("a passage lacks a type for each token")
        if not _within(layout.types, config.types or 1) or not _within(layout.outputs, rows):
            raise ValueError("a passage's types or rows are out of range")
        if 0 < self.slots < len(passages):
            raise ValueError("a step has more passages than slots")
        if len(layout.outputs) > self.capacity.outputs or (output == "head" and not config.head):
            raise ValueError("a step asks for too many rows, or for a head that there is not")
        pixels = passages[0].pixels
        if config.image and (pixels is None or pixels.shape != (config.image.channels, *config.image.size)):
            raise ValueError("a passage lacks pixels of the network's size")
        with self._working():
            return self._read(layout, pixels, output, alone), layout.counts

    def _working(self) -> AbstractContextManager[None]:
        """What the device needs around each piece of its work."""
        return nullcontext()

    def _read(
        self, layout: Layout, pixels: NDArray[np.float32] | None, output: Output, alone: bool
    ) -> NDArray[np.float32]:
        raise NotImplementedError

    @abstractmethod
    def logits(self, rows: slice) -> Tensor:
        """A float32 copy, on the CPU, of some rows of the last step's logits."""

    @abstractmethod
    def copy_page(self, source: int, target: int, slots: int) -> None:
        """Before the next step, and in the order asked, copies at least the first `slots` tokens."""

    @abstractmethod
    def load(self, weights: Weights) -> None:
        """Puts weights in place of those held."""

    def _check(self, segments: Sequence[Segment], draws: Sequence[Draw], sources: Sequence[Segment]) -> None:
        """Kernels trust every index. The engine has refused users' mistakes by now, so a failure here is a bug."""
        config, capacity = self.config, self.capacity
        self._check_segments(segments, config.vocabulary, capacity.tokens, paged=self.grows)
        if self.slots and config.generates:
            self._check_stops(segments)
        if config.encoder:
            recalled = {id(segment.source): segment.source for segment in segments}.values()
            if not all(each and 0 < len(each.tokens) <= len(each.pages) * PAGE for each in recalled):
                raise ValueError("a segment has no source, or one that lies outside its pages")
            self._check_pages([each.pages for each in recalled if each])
            if sources:
                self._check_segments(sources, config.encoder.vocabulary, capacity.source_tokens(config))
        if not sum(segment.outputs for segment in segments) == len(draws) <= capacity.outputs:
            raise ValueError("a step is past the runner's capacity, or lacks a draw for each output")
        for draw in draws:
            if draw.penalised or draw.bias or draw.forced:
                named = [*draw.penalised, *draw.bias, draw.forced or 0]
                if len(draw.penalised) > config.context or not _within(named, config.vocabulary):
                    raise ValueError("a draw names tokens out of range")
            if draw.allowed is not None and draw.allowed.shape != (config.vocabulary,):
                raise ValueError("a draw's mask is not of the vocabulary's size")
            if not 0 <= draw.ranked <= MAX_RANKED:
                raise ValueError("a draw ranks too many tokens")

    def _check_segments(self, segments: Sequence[Segment], vocabulary: int, most: int, paged: bool = True) -> None:
        tokens: list[int] = []
        context = self.config.context
        for ids, wanted, start, pages, _, _, adapter in segments:
            tokens += ids
            if not (ids and 0 <= wanted <= len(ids) and 0 <= adapter < self.adapters):
                raise ValueError("a segment is empty, or has outputs or an adapter out of range")
            if not (0 <= start <= context - len(ids) and (start + len(ids) <= len(pages) * PAGE or not paged)):
                raise ValueError("a segment lies outside the context or its pages")
        if not 0 < len(tokens) <= most or not _within(tokens, vocabulary):
            raise ValueError("a step is past the runner's capacity, or has tokens out of range")
        self._check_pages([segment.pages for segment in segments])

    def _check_stops(self, segments: Sequence[Segment]) -> None:
        for ids, _, start, _, _, stops, _ in segments:
            if not (stops and stops[0].position == start and stops[-1].position == start + len(ids)):
                raise ValueError("a segment lacks a stop at one of its ends")
            for (begin, source), (end, target) in pairwise(stops):
                if not (begin < end and EMPTY <= source < self.slots and 0 <= target < self.slots):
                    raise ValueError("a segment's stops are out of order or out of range")

    def _check_pages(self, tables: Sequence[Sequence[int]]) -> None:
        if max(map(len, tables)) > pages_for(self.config.context) or not _within([*chain(*tables)], self.pages):
            raise ValueError("a segment's pages are out of range")


def recorded(network: nn.Module, config: Config) -> dict[Output, Node]:
    """The result of each output that a network has, the head's first."""
    if config.generates:
        return {"head": record(network)}
    forwards: dict[Output, Any] = {"head": network.logits} if config.head else {}
    forwards["hidden"] = network.hidden
    return {name: record(each, config.image.values if config.image else 0) for name, each in forwards.items()}


def page_columns(nodes: Sequence[Node], config: Config, width: Callable[[KeyValues], int]) -> dict[KeyValues, slice]:
    """Where each state that lasts lies in a page. One holds a sequence's own tokens or its source's, for all layers."""
    columns, ends = {}, Counter[str]()
    for node in nodes:
        if node.op == "remember" or (config.generates and (node.op, node.extent) == ("attend", "tokens")):
            state, start = node.arguments["state"], ends[node.op]
            columns[state] = slice(start, start + width(state))
            ends[node.op] += width(state)
    return columns


def slot_columns(nodes: Sequence[Node], width: Callable[[Recurrent], int]) -> dict[Recurrent, slice]:
    """The same for a slot."""
    states = [node.arguments.get("state") for node in nodes if node.extent == "tokens"]
    recurrent = [state for state in states if isinstance(state, Recurrent)]
    ends = pairwise(accumulate(map(width, recurrent), initial=0))
    return {state: slice(*own) for state, own in zip(recurrent, ends, strict=True)}


def _within(indices: Sequence[int], count: int) -> bool:
    return min(indices, default=0) >= 0 and max(indices, default=0) < count
