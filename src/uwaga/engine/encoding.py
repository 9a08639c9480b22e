"""The engine of a network that keeps no state. It packs the passages of all requests into steps, oldest first.

With little to do, all threads share each step, which answers soonest. With a backlog, each runs whole steps by itself,
so that none waits for another, or for Python.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uwaga.engine.worker import Worker, watcher
from uwaga.errors import UwagaError
from uwaga.ops.passages import MAX_PASSAGES, Output, Passage
from uwaga.ops.runner import Runner

Read = tuple[NDArray[np.float32], list[int]]


class Encoding:
    """Ends with the wanted rows of each passage: the head's logits, or the last hidden states."""

    def __init__(self, passages: Sequence[Passage], output: Output) -> None:
        self.future: Future[list[NDArray[np.float32]]] = Future()
        self.passages, self.output = passages, output
        self.planned = 0
        self.results: list[NDArray[np.float32]] = []

    def end(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile, or ended by an earlier error
            self.future.set_exception(error) if error else self.future.set_result(self.results)


class Step(NamedTuple):
    passages: list[Passage]
    owners: list[Encoding]  # one for each passage
    output: Output


class EncoderEngine(Worker):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._waiting: deque[Encoding] = deque()
        self._planned: deque[Step] = deque()
        self._flying: deque[tuple[Step, Future[Read]]] = deque()
        self._lanes: ThreadPoolExecutor | None = None

    def submit(self, encodings: Iterable[Encoding]) -> None:
        watcher.get()(encodings := list(encodings))
        self._post(partial(self._waiting.extend, encodings))

    def step(self) -> bool:
        backlog = 2 * self.runner.lanes
        while len(self._planned) + len(self._flying) < backlog and (step := self._plan()):
            self._planned.append(step)
        if self._flying or len(self._planned) == backlog > 2:
            self._lanes = self._lanes or ThreadPoolExecutor(self.runner.lanes, "uwaga-lane")
            while self._planned:
                step = self._planned[0]
                self._flying.append(
                    (step, self._lanes.submit(self.runner.read, step.passages, step.output, alone=True))
                )
                self._planned.popleft()
            self._land()
        elif self._planned:
            step = self._planned.popleft()
            _hand_out(step, partial(self.runner.read, step.passages, step.output))
        else:
            return False
        return True

    def _land(self) -> None:
        step, future = self._flying.popleft()
        _hand_out(step, future.result)
        if self._lanes and not self._flying:
            self._lanes.shutdown()
            self._lanes = None

    def _plan(self) -> Step | None:
        """The first passage goes in whatever its length. An image has a step to itself."""
        step, room = None, 0 if self.runner.config.image else self.runner.step_tokens
        while self._waiting:
            encoding = self._waiting[0]
            if not encoding.passages:
                encoding.end()
            for index in range(encoding.planned, 0 if encoding.future.done() else len(encoding.passages)):
                room -= len(encoding.passages[index].tokens) or 1
                if step and (room < 0 or len(step.passages) == MAX_PASSAGES or encoding.output != step.output):
                    return step
                step = step or Step([], [], encoding.output)
                step.passages.append(encoding.passages[index])
                step.owners.append(encoding)
                encoding.planned += 1
            self._waiting.popleft()
        return step

    def _restart(self) -> None:
        while self._flying:
            self._land()
        begun = dict.fromkeys([*(owner for step in self._planned for owner in step.owners), *self._waiting])
        self._planned.clear()
        self._waiting.clear()
        self._waiting.extend(each for each in begun if not each.future.done())
        for encoding in self._waiting:
            encoding.planned, encoding.results = 0, []

    def _forked(self) -> None:
        self._lanes = None
        for queue in (self._waiting, self._planned, self._flying):
            queue.clear()

    def _fail(self, error: Exception) -> None:
        self._restart()
        while self._waiting:
            self._waiting.popleft().end(error)


def _hand_out(step: Step, read: Callable[[], Read]) -> None:
    try:
        rows, counts = read()
    except Exception as error:
        for encoding in step.owners:
            encoding.end(error)
        return
    broken, first = not np.isfinite(rows).all(), 0
    for encoding, count in zip(step.owners, counts, strict=True):
        encoding.results.append(own := rows[first : first + count])
        first += count
        if broken and not np.isfinite(own).all():
            encoding.end(UwagaError("the model's outputs are not finite; its weights may hold NaN or infinity"))
        elif len(encoding.results) == len(encoding.passages):
            encoding.end()
