"""The kinds of work that the engine does. Each is a sequence of tokens, some of them known and not yet computed."""

import hashlib
import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Set
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from uwaga.engine.sampling import Sampling
from uwaga.errors import UwagaError
from uwaga.ops.batch import PAGE, Segment, Stop, pages_for
from uwaga.ops.runner import Choice, Draw
from uwaga.results import Completion, FinishReason
from uwaga.text import TextStream
from uwaga.text.schema import Guide

Result = TypeVar("Result")
Rivals = tuple[tuple[int, float], ...]
"""The likeliest tokens at a position with their log-probabilities, best first."""


class Written(NamedTuple):
    """One token of a text."""

    token: int
    logprob: float | None  # nothing predicts a prompt's first
    text: str  # what it releases, which may be nothing, or more than its own
    rivals: Rivals = ()
    finish_reason: FinishReason | None = None  # of the last
    sample: int = 0


OnToken = Callable[[Written], object] | None
"""Is called on the engine's thread, and must not block."""


@dataclass(slots=True, eq=False)
class Strand:
    """Tokens known, how many of them are computed, and the pages and the slot that hold those."""

    tokens: list[int]
    computed: int = 0
    pages: list[int] = field(default_factory=list)
    keys: list[bytes] = field(default_factory=list)
    adapter: int = 0
    stops: list[Stop] = field(default_factory=list)  # its recurrent state, then those that the next step will leave
    marks: Set[int] = frozenset()  # where its prompt's states are to be saved
    latest: bytes = b""  # the key of the last state saved after its prompt

    def key(self, page: int) -> bytes:
        """Stands for the tokens up to the end of a full page, and for the adapter that computes them.

        An adapter's number is its identity: when the weights under it change, all keys are forgotten.
        """
        for at in range(len(self.keys), page + 1):
            tokens = array("q", self.tokens[at * PAGE : (at + 1) * PAGE]).tobytes()
            before = self.keys[-1] if at else self.adapter.to_bytes(8)
            self.keys.append(hashlib.blake2b(before + tokens, digest_size=20).digest())
        return self.keys[page]


Branches = list[tuple[Strand, int]]
"""The strands that a sequence goes on with, each an old one and a token to add to it."""


class Sequence(ABC, Generic[Result]):
    """Once submitted, it belongs to the engine's thread. Its caller keeps `future`, to wait on or to cancel."""

    width = 1  # the most strands that it has at once
    writes = False  # whether its draws are new tokens
    request: object = None  # the same for all that share one turn
    rank = 0  # how many of its request's sequences run before it

    def __init__(self, tokens: list[int], longest: int, source: list[int] | None, adapter: int = 0) -> None:
        """`longest` is the most that its own tokens will ever fill of pages. `source` is for an encoder."""
        self.future: Future[Result] = Future()
        self.strands = [Strand(tokens, adapter=adapter)]
        self.source = Segment(source, outputs=0) if source else None
        self.longest = longest + PAGE * pages_for(len(source or ()))
        self.followers: list[Sequence[Result]] = []  # with the same prompt, to be forked when that is computed
        self.ended = False
        self._outcome: Result | BaseException

    @abstractmethod
    def first_output(self, strand: Strand) -> int:
        """The first position whose logits are still needed. No cached prefix may cover it."""

    @abstractmethod
    def draws(self, strand: Strand, count: int) -> list[Draw]:
        """For that many positions from `first_output` on."""

    @abstractmethod
    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> Branches | None:
        """Takes what a step found at those positions, for each strand in turn."""

    def rewind(self) -> None:
        """Forgets what was computed. The scheduler has taken the pages back."""
        self.strands[0].pages, self.strands[0].stops, self.strands[0].computed = [], [], 0

    def end(self, outcome: Result | BaseException) -> None:
        self.ended, self._outcome = True, outcome

    def deliver(self) -> None:
        """Wakes the caller, once the pages are back."""
        with suppress(InvalidStateError):  # cancelled meanwhile
            if isinstance(self._outcome, BaseException):
                self.future.set_exception(self._outcome)
            else:
                self.future.set_result(self._outcome)


class Generation(Sequence[Completion]):
    writes = True

    def __init__(
        self,
        prompt: list[int],
        sampling: Sampling,
        sample: int = 0,
        text: TextStream | None = None,
        on_token: OnToken = None,
        source: list[int] | None = None,
        guide: Guide | None = None,
    ) -> None:
        self._tokens = list(prompt)
        super().__init__(self._tokens, len(prompt) + sampling.max_tokens - 1, source, sampling.adapter)
        self._sampling, self._sample, self._text, self._on_token, self._guide = sampling, sample, text, on_token, guide
        self._logprobs: list[float] = []
        self._pieces: list[str] = []

    def first_output(self, strand: Strand) -> int:
        return len(strand.tokens) - 1

    def draws(self, strand: Strand, count: int) -> list[Draw]:
        draw = self._sampling.draw(strand.tokens, len(self._logprobs), self._sample)
        return [draw._replace(allowed=self._guide.allowed) if self._guide else draw]

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        token, logprob, _ = choices[0]
        self._tokens.append(token)
        self._logprobs.append(logprob)
        try:
            piece, reason = self._read(token)
        except UwagaError as error:  # of its guide, which concerns nobody else
            return self.end(error)
        if reason and self._text:
            piece += self._text.finish()
        self._pieces.append(piece)
        if self._on_token:
            (rivals,) = _rivals(choices, logits, self._sampling.rivals)
            self._on_token(Written(token, logprob, piece, rivals, reason, self._sample))
        if reason:
            self.end(Completion("".join(self._pieces), self._tokens[-len(self._logprobs) :], self._logprobs, reason))

    def _read(self, token: int) -> tuple[str, FinishReason | None]:
        """The text that a new token releases, and the reason if it is the last."""
        if token in self._sampling.end_ids:
            return "", self._sampling.reason_at_end(token, len(self._logprobs))
        piece = self._text.push(token) if self._text else ""
        if (self._text and self._text.stopped) or (self._guide and self._guide.push(token)):
            return piece, "stop"
        return piece, "length" if self._sampling.exhausted(self._tokens, len(self._logprobs)) else None


class Scoring(Sequence[list[float]]):
    """The log-probability of each token after the first."""

    def __init__(self, tokens: list[int], source: list[int] | None = None, adapter: int = 0, rivals: int = 0) -> None:
        super().__init__(tokens[:-1], len(tokens) - 1, source, adapter)
        self._targets, self._wanted = tokens[1:], rivals
        self._logprobs: list[float] = []
        self.rivals: list[Rivals] = []  # to be read once it has ended

    def first_output(self, strand: Strand) -> int:
        return len(self._logprobs)

    def draws(self, strand: Strand, count: int) -> list[Draw]:
        return [Draw(forced=token) for token in self._targets[len(self._logprobs) : len(self._logprobs) + count]]

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        self._logprobs += [choice.logprob for choice in choices]
        self.rivals += _rivals(choices, logits, self._wanted)
        if len(self._logprobs) == len(self._targets):
            self.end(self._logprobs)


class Logits(Sequence[Tensor]):
    """The logits at every position."""

    def __init__(self, tokens: list[int], vocabulary: int, source: list[int] | None = None, adapter: int = 0) -> None:
        super().__init__(tokens, len(tokens), source, adapter)
        self._logits, self._filled = torch.empty(len(tokens), vocabulary, dtype=torch.float32, device="cpu"), 0

    def first_output(self, strand: Strand) -> int:
        return self._filled

    def draws(self, strand: Strand, count: int) -> list[Draw]:
        return [Draw()] * count

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        # Through NumPy: a copy in PyTorch would wake its threads, which then spin on the cores that ours need.
        self._logits.numpy()[self._filled : self._filled + len(choices)] = logits().numpy()
        self._filled += len(choices)
        if self._filled == len(self._logits):
            self.end(self._logits)


def _rivals(choices: list[Choice], logits: Callable[[], Tensor], count: int) -> list[Rivals]:
    if not count:
        return [()] * len(choices)
    found: list[Rivals] = []
    for (token, logprob, _), row in zip(choices, logits().numpy(), strict=True):
        chosen, best = float(row[token]), []
        for _ in range(min(count, len(row))):  # for so few, passes over the row beat a partition of it
            rival = int(row.argmax())
            best.append((rival, logprob + (float(row[rival]) - chosen)))
            row[rival] = -math.inf
        found.append(tuple(best))
    return found
