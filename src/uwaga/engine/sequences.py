"""The kinds of work that the engine does. Each is a sequence with tokens known and tokens computed."""

import hashlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Generic, TypeVar

import torch
from torch import Tensor

from uwaga.engine.sampling import Sampling
from uwaga.ops.batch import PAGE
from uwaga.ops.runner import Choice, Draw
from uwaga.results import Completion, FinishReason
from uwaga.text import TextStream

Result = TypeVar("Result")


class Sequence(ABC, Generic[Result]):
    """Once submitted, it belongs to the engine's thread. Its caller keeps `future`, to wait on or to cancel."""

    def __init__(self, tokens: list[int], longest: int) -> None:
        self.future: Future[Result] = Future()
        self.tokens, self.longest = tokens, longest  # `longest` is the most tokens that it will ever need computed
        self.computed = 0
        self.pages: list[int] = []
        self.followers: list[Sequence[Result]] = []  # with the same prompt, to be forked when that is computed
        self.ended = False
        self._keys: list[bytes] = []
        self._outcome: Result | BaseException

    @property
    @abstractmethod
    def first_output(self) -> int:
        """The first position whose logits are still needed. No cached prefix may cover it."""

    @abstractmethod
    def draws(self, count: int) -> list[Draw]:
        """For that many positions from `first_output` on."""

    @abstractmethod
    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        """Takes what a step found at those positions."""

    def key(self, page: int) -> bytes:
        """Stands for the tokens up to the end of a full page."""
        for at in range(len(self._keys), page + 1):
            tokens = array("q", self.tokens[at * PAGE : (at + 1) * PAGE]).tobytes()
            self._keys.append(hashlib.blake2b((self._keys[-1] if at else b"") + tokens, digest_size=20).digest())
        return self._keys[page]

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
    def __init__(
        self,
        prompt: list[int],
        sampling: Sampling,
        sample: int = 0,
        text: TextStream | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> None:
        """`on_text` is called on the engine's thread with each piece of text, and must not block."""
        super().__init__(list(prompt), len(prompt) + sampling.max_tokens - 1)
        self._sampling, self._sample, self._text, self._on_text = sampling, sample, text, on_text
        self.logprobs: list[float] = []
        self._pieces: list[str] = []

    @property
    def first_output(self) -> int:
        return len(self.tokens) - 1

    def draws(self, count: int) -> list[Draw]:
        return [self._sampling.draw(self.tokens, len(self.logprobs), self._sample)]

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        token, logprob = choices[0]
        self.tokens.append(token)
        self.logprobs.append(logprob)
        full = len(self.logprobs) == self._sampling.max_tokens
        if token in self._sampling.end_ids:
            return self._finish("length" if full and token == self._sampling.rules.forced_last else "stop")
        if self._text:
            self._emit(self._text.push(token))
            if self._text.stopped:
                return self._finish("stop")
        if full:
            self._finish("length")

    def _emit(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            if self._on_text:
                self._on_text(piece)

    def _finish(self, reason: FinishReason) -> None:
        if self._text:
            self._emit(self._text.finish())
        self.end(Completion("".join(self._pieces), self.tokens[-len(self.logprobs) :], self.logprobs, reason))


class Scoring(Sequence[list[float]]):
    """The log-probability of each token after the first."""

    def __init__(self, tokens: list[int]) -> None:
        super().__init__(tokens[:-1], len(tokens) - 1)
        self._targets = tokens[1:]
        self._logprobs: list[float] = []

    @property
    def first_output(self) -> int:
        return len(self._logprobs)

    def draws(self, count: int) -> list[Draw]:
        return [Draw(forced=token) for token in self._targets[self.first_output : self.first_output + count]]

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        self._logprobs += [choice.logprob for choice in choices]
        if len(self._logprobs) == len(self._targets):
            self.end(self._logprobs)


class Logits(Sequence[Tensor]):
    """The logits at every position."""

    def __init__(self, tokens: list[int], vocabulary: int) -> None:
        super().__init__(tokens, len(tokens))
        self._logits, self._filled = torch.empty(len(tokens), vocabulary, dtype=torch.float32, device="cpu"), 0

    @property
    def first_output(self) -> int:
        return self._filled

    def draws(self, count: int) -> list[Draw]:
        return [Draw()] * count

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> None:
        # Through NumPy: a copy in PyTorch would wake its threads, which then spin on the cores that ours need.
        self._logits.numpy()[self._filled : self._filled + len(choices)] = logits().numpy()
        self._filled += len(choices)
        if self._filled == len(self.tokens):
            self.end(self._logits)
