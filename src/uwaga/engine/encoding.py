"""The engine of a network that keeps no state. It packs the passages of all requests into steps, oldest first."""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from uwaga.engine.worker import Worker
from uwaga.errors import UwagaError
from uwaga.ops.passages import MAX_PASSAGES, Output, Passage
from uwaga.ops.runner import Runner


class Encoding:
    """Ends with the wanted rows of each passage: the head's logits, or the last hidden states."""

    def __init__(self, passages: Sequence[Passage], output: Output) -> None:
        self.future: Future[list[NDArray[np.float32]]] = Future()
        self.passages, self.output = passages, output
        self.results: list[NDArray[np.float32]] = []

    def end(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            self.future.set_exception(error) if error else self.future.set_result(self.results)


class EncoderEngine(Worker):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._waiting: deque[Encoding] = deque()
        self._running: list[Encoding] = []  # one entry for each passage of the step

    def submit(self, encodings: Iterable[Encoding]) -> None:
        self._post(partial(self._waiting.extend, list(encodings)))

    def step(self) -> bool:
        while self._waiting and (self._waiting[0].future.done() or not self._waiting[0].passages):
            self._waiting.popleft().end()
        if not self._waiting:
            return False
        rows, counts = self.runner.read(self._plan(), self._waiting[0].output)
        broken, first = not np.isfinite(rows).all(), 0
        for encoding, count in zip(self._running, counts, strict=True):
            encoding.results.append(own := rows[first : first + count])
            first += count
            if broken and not np.isfinite(own).all():
                encoding.end(UwagaError("the model's outputs are not finite; its weights may hold NaN or infinity"))
            elif len(encoding.results) == len(encoding.passages):
                encoding.end()
        return True

    def _plan(self) -> list[Passage]:
        """The first passage goes in whatever its length. An image has a step to itself."""
        passages: list[Passage] = []
        self._running, room = [], 0 if self.runner.config.image else self.runner.step_tokens
        for encoding in self._waiting:
            if encoding.output != self._waiting[0].output:
                break
            for index in range(0) if encoding.future.done() else range(len(encoding.results), len(encoding.passages)):
                room -= len(encoding.passages[index].tokens) or 1
                if passages and (room < 0 or len(passages) == MAX_PASSAGES):
                    return passages
                passages.append(encoding.passages[index])
                self._running.append(encoding)
        return passages

    def _restart(self) -> None:
        for encoding in self._waiting:
            if not encoding.future.done():
                encoding.results = []

    def _fail(self, error: Exception) -> None:
        for encoding in self._running:
            encoding.end(error)
