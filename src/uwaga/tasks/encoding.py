"""Runs any number of inputs through an encoder, a bounded few chunks at a time, and gives their results in order."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import closing
from itertools import islice
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from uwaga.engine import EncoderEngine, Encoding
from uwaga.errors import UwagaError
from uwaga.ops.batch import Passage
from uwaga.progress import progress
from uwaga.tasks.passages import Framer
from uwaga.text.words import Split

Result = TypeVar("Result")
Floats: TypeAlias = NDArray[np.floating[Any]]
OnError: TypeAlias = Callable[[UwagaError], object] | None
Finish: TypeAlias = Callable[[list[Any]], Result]
Job: TypeAlias = tuple[Iterable[Passage], Finish[Result]]
"""An input's passages, and what makes its result from their reduced outputs."""

CHUNK_TOKENS = 2048  # a few of the engine's steps
GROUP_CHARACTERS = 1 << 16  # tokenised in one call
AHEAD = 2  # chunks that wait in the engine, so that no step has to wait for this thread
SINGLE = (str, bytes, bytearray, tuple, os.PathLike, Mapping, Set)


class Task(ABC, Generic[Result]):
    """Serves one call. A UwagaError from `texts`, `job` or the job's passages concerns that input alone."""

    doing: str
    output: Literal["head", "hidden"] = "head"
    places = False  # whether it needs to know where tokens lie in the text
    at_once = 128  # the most inputs read, and passages sent, in one go
    framer: Framer

    def texts(self, given: Any) -> Sequence[str]:
        """What is to be tokenised for an input."""
        return ()

    @abstractmethod
    def job(self, given: Any, *splits: Split) -> Job[Result]: ...

    def reduce(self, rows: Floats) -> Any:
        """What is kept of a passage's output until all those of its input are there."""
        return rows

    def collect(self, results: Iterator[Result | None], count: int) -> Any:
        return list(results)


def run(engine: EncoderEngine, task: Task[Any], given: Any, on_error: OnError) -> Any:
    """One input gives one result, an iterator gives an iterator, and any other collection gives them all."""
    check_on_error(on_error)
    if isinstance(given, Iterator):
        return results(engine, task, given, on_error)
    if isinstance(given, SINGLE) or not isinstance(given, Iterable):
        return next(results(engine, task, [given], on_error, name=None))
    if not isinstance(given, Sized):  # it may make each input out of the one before
        done = list(results(engine, task, given, on_error))
        return task.collect(iter(done), len(done))
    inputs = given if isinstance(given, list) else list(given)
    with closing(shown(engine, task, inputs, on_error)) as each:
        return task.collect(each, len(inputs))


def check_on_error(on_error: object) -> None:
    if on_error is not None and not callable(on_error):
        raise UwagaError(f"on_error must be a function that takes the error, or None, not {on_error!r:.60}")


def shown(
    engine: EncoderEngine, task: Task[Result], inputs: Iterable[Any], on_error: OnError, name: str = "input"
) -> Generator[Result | None, None, None]:
    """`results`, with a progress bar if the inputs can be counted."""
    total = len(inputs) if isinstance(inputs, Sized) else 0
    with (
        progress(task.doing, total, " inputs", show=total > 1) as advance,
        closing(results(engine, task, inputs, on_error, name)) as each,
    ):
        for result in each:
            yield result
            advance(1)


def results(
    engine: EncoderEngine, task: Task[Result], inputs: Iterable[Any], on_error: OnError, name: str | None = "input"
) -> Generator[Result | None, None, None]:
    """A broken input, or a failure to read the inputs, is raised after the results before it."""
    outputs: deque[Any] = deque()
    number = 0
    with closing(_encoded(engine, task, _chunks(task, inputs))) as chunks:
        for arrays, ended in chunks:
            outputs.extend(map(task.reduce, arrays))
            for count, finish in ended:
                parts, number = [outputs.popleft() for _ in range(count)], number + 1
                if not isinstance(finish, Exception):
                    yield finish(parts)
                elif isinstance(finish, _Unread):
                    raise finish.cause
                elif on_error is None:
                    raise UwagaError(f"{name} {number}: {finish}") if name else finish
                else:
                    on_error(Refusal(finish, number - 1))
                    yield None


class Refusal(UwagaError):
    """What `on_error` is given. `index` is the place of the input, from 0."""

    def __init__(self, cause: object, index: int = 0) -> None:
        super().__init__(str(cause))
        self.index = index


class _Unread(UwagaError):
    """The caller's iterator has failed, which is no fault of any one input."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


_Ended: TypeAlias = list[tuple[int, Finish[Any] | UwagaError]]
"""The inputs whose last passage is in a chunk, each with its number of passages."""


def _encoded(
    engine: EncoderEngine, task: Task[Any], chunks: Iterator[tuple[list[Passage], _Ended]]
) -> Generator[tuple[list[Any], _Ended], None, None]:
    sent: deque[tuple[Encoding | None, _Ended]] = deque()
    try:
        while True:
            for passages, ended in islice(chunks, AHEAD + 1 - len(sent)):
                sent.append((encoding := Encoding(passages, task.output) if passages else None, ended))
                if encoding:
                    engine.submit([encoding])
            if not sent:
                return
            encoding, ended = sent[0]
            arrays = encoding.future.result() if encoding else []
            sent.popleft()  # only now, so that Ctrl-C during the wait cancels it
            yield arrays, ended
    finally:
        for encoding, _ in sent:
            if encoding:
                encoding.future.cancel()


def _chunks(task: Task[Any], inputs: Iterable[Any]) -> Iterator[tuple[list[Passage], _Ended]]:
    passages: list[Passage] = []
    ended: _Ended = []
    tokens = 0
    finish: Finish[Any] | UwagaError
    for given, splits in _tokenised(task, inputs):
        count = 0
        try:
            if isinstance(splits, UwagaError):
                raise splits
            own, finish = task.job(given, *splits)
            for passage in own:
                if tokens >= CHUNK_TOKENS or len(passages) >= task.at_once:
                    yield passages, ended
                    passages, ended, tokens = [], [], 0
                passages.append(passage)
                count, tokens = count + 1, tokens + len(passage.tokens)
        except UwagaError as error:
            finish = error
        ended.append((count, finish))
        if len(ended) >= task.at_once:
            yield passages, ended
            passages, ended, tokens = [], [], 0
    if ended:
        yield passages, ended


def _tokenised(task: Task[Any], inputs: Iterable[Any]) -> Iterator[tuple[Any, list[Split] | UwagaError]]:
    unread, more = iter(inputs), True
    while more:
        group: list[tuple[Any, slice | UwagaError]] = []
        texts: list[str] = []
        characters = 0
        while more and len(group) < task.at_once and characters < GROUP_CHARACTERS:
            try:
                given = next(unread)
            except Exception as error:
                group += [] if isinstance(error, StopIteration) else [(None, _Unread(error))]
                more = False
                break
            try:
                own = task.texts(given)
            except UwagaError as error:
                group.append((given, error))
            else:
                group.append((given, slice(len(texts), len(texts) + len(own))))
                texts += own
                characters += sum(map(len, own))
                if not own:  # an image is prepared at once, since its iterator may go on to close or change it
                    break
        splits = task.framer.tokenizer.split(texts, task.places) if texts else []
        for given, place in group:
            yield given, splits[place] if isinstance(place, slice) else place
