"""Runs any number of jobs through an engine, a bounded few at a time, and gives their results in order."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from uwaga.engine import Engine, Sequence
from uwaga.ops.batch import pages_for

Result = TypeVar("Result")
Job: TypeAlias = Generator[list[Sequence[Any]], list[Any], Result]
"""Yields sequences for the engine, is sent their results, and does so as often as it needs."""

AHEAD = 4096  # jobs started and not yet handed on
SPARE = 32  # strands that wait in the engine, so that no step has to wait for this thread
SOURCE_BYTES = 64 << 20  # sources may always have this much of the cache at once


@dataclass(eq=False)
class _Started(Generic[Result]):
    job: Job[Result]
    asked: list[Sequence[Any]] = field(default_factory=list)
    unanswered: int = 0
    result: list[Result] = field(default_factory=list)


class Feeder(Generic[Result]):
    """Once a step reads as many bytes of sources as of weights, more of them cost memory and gain little speed."""

    def __init__(self, engine: Engine) -> None:
        runner = engine.runner
        self._engine, self._answered = engine, deque[Sequence[Any]]()
        self._enough, self._wanted = threading.Event(), 1
        self._started: deque[_Started[Result]] = deque()
        self._unsent: deque[tuple[Sequence[Any], _Started[Result]]] = deque()
        self._sent: dict[Sequence[Any], _Started[Result]] = {}
        self._strands = runner.capacity.outputs + SPARE  # how many more may be sent
        self._pages = max(runner.weight_bytes, SOURCE_BYTES) // runner.page_bytes

    def run(self, jobs: Iterator[Job[Result]]) -> Generator[Result, None, None]:
        """If reading the jobs fails, those before the failure are finished first."""
        reading, failure = True, None
        try:
            while reading or self._started:
                room = not self._sent or (self._strands > 0 and self._pages > 0)
                if self._answered:
                    self._receive(self._answered.popleft())
                elif self._started and self._started[0].result:
                    yield self._started.popleft().result[0]
                elif room and self._unsent:
                    self._send(*self._unsent.popleft())
                elif room and reading and len(self._started) < AHEAD:
                    try:
                        self._advance(started := _Started(next(jobs)))
                        self._started.append(started)
                    except Exception as error:
                        reading, failure = False, None if isinstance(error, StopIteration) else error
                else:
                    self._wait()
        finally:
            for sequence in self._sent:
                sequence.future.cancel()
        if failure:
            raise failure

    def _advance(self, started: _Started[Result]) -> None:
        try:
            results = [each.future.result() for each in started.asked]
            started.asked = started.job.send(results) if results else next(started.job)
        except StopIteration as end:
            started.asked, started.result = [], [end.value]
        started.unanswered = len(started.asked)
        self._unsent.extendleft((each, started) for each in reversed(started.asked))  # ahead of any younger job's

    def _send(self, sequence: Sequence[Any], started: _Started[Result]) -> None:
        self._sent[sequence] = started
        self._count(sequence, -1)
        sequence.future.add_done_callback(lambda _: self._answer(sequence))
        self._engine.submit([sequence], request=self)

    def _answer(self, sequence: Sequence[Any]) -> None:
        """On the engine's thread."""
        self._answered.append(sequence)
        if len(self._answered) >= self._wanted:
            self._enough.set()

    def _wait(self) -> None:
        """For several answers, since this thread takes a core from the engine, and starts with cold caches."""
        self._wanted = max(1, len(self._sent) // 5)
        self._enough.clear()
        if len(self._answered) < self._wanted:
            self._enough.wait()

    def _receive(self, sequence: Sequence[Any]) -> None:
        started = self._sent.pop(sequence)
        self._count(sequence, 1)
        started.unanswered -= 1
        if not started.unanswered:
            self._advance(started)

    def _count(self, sequence: Sequence[Any], sign: int) -> None:
        self._strands += sign * sequence.width
        self._pages += sign * pages_for(len(sequence.source.tokens) if sequence.source else 0)
