"""Progress of long work, shown on standard error when that is a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

PATIENCE = 1.0  # seconds; quicker work shows nothing

_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def progress(description: str, total: int | None, unit: str, show: bool = True) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount done. With no total it counts. Work inside other work shows none."""
    if not show or _bar.get() is not None or sys.stderr is None or not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    scaled, log = total is not None and total > 9999, logging.getLogger("uwaga")
    with tqdm(desc=description, total=total, unit=unit, unit_scale=scaled, delay=PATIENCE, leave=False) as bar:

        def make_way(record: logging.LogRecord) -> bool:
            bar.clear()  # or a warning would start in the middle of the bar's line
            return True

        log.addFilter(make_way)
        _bar.set(bar)
        try:
            yield bar.update
        finally:
            _bar.set(None)
            log.removeFilter(make_way)


def note(message: str) -> None:
    """Tells the user something on standard error, on a line of its own."""
    if (bar := _bar.get()) is not None:
        bar.clear()
    if sys.stderr is not None:
        print(message, file=sys.stderr)
