"""Holds Ctrl-C and SIGTERM back until the loop has saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Yields a function that raises `Interrupted` once a signal has come. The caller then passes the signal on."""
    received: list[int] = []

    def check() -> None:
        if received:
            raise Interrupted(received[0])

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    handlers = {number: handler for number, handler in handlers.items() if handler not in (signal.SIG_IGN, None)}
    for number in handlers:
        signal.signal(number, lambda number, frame: received.append(number))
    try:
        yield check
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    check()
