"""Keeps rows beside the results of a task that streams, whichever of them are broken."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from uwaga.errors import UwagaError

HELD = 10_000  # rows that may wait for the results before them, when a long run has nothing to ask

Item = TypeVar("Item")
Streaming = Callable[..., Any]
"""Takes an iterator of inputs and `on_error`, as a model's tasks do, and gives a generator of results in order."""


def answered(
    task: Streaming, items: Iterable[Item], read: Callable[[Item], Any], where: Callable[[Item], str]
) -> Generator[tuple[Item, Any], None, None]:
    """Each item with its result: None if `read` gave None, or the UwagaError if `read` or the task refused it."""
    left, asked, more = iter(items), object(), True
    waiting: deque[tuple[Item, Any]] = deque()
    refusals: list[UwagaError] = []

    def inputs() -> Iterator[Any]:
        nonlocal more
        unasked = 0
        for item in left:
            try:
                value = read(item)
            except UwagaError as error:
                value = error.with_traceback(None)
            if value is None or isinstance(value, UwagaError):
                waiting.append((item, value))
                if (unasked := unasked + 1) == HELD:
                    return
            else:
                waiting.append((item, asked))
                unasked = 0
                yield value
        more = False

    while more:
        with closing(task(inputs(), on_error=refusals.append)) as results:
            for result in results:
                while waiting[0][1] is not asked:
                    yield waiting.popleft()
                item, _ = waiting.popleft()
                yield item, UwagaError(f"{where(item)}: {refusals.pop()}") if refusals else result
        while waiting:
            yield waiting.popleft()


def all_or_nothing(task: Callable[..., Any], **options: Any) -> Streaming:
    """For a task that has no `on_error`."""
    return lambda inputs, on_error=None: task(inputs, **options)
