"""Progress of long work, shown on standard error when that is a terminal."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

PATIENCE = 1.0  # seconds; quicker work shows nothing
SILENCE = 30.0  # seconds between a gauge's lines, where there is no terminal

_bar: ContextVar[Any] = ContextVar("bar", default=None)
hidden = ContextVar("hidden", default=False)  # no bars, for work that is done for someone elsewhere


@contextmanager
def progress(description: str, total: int | None, unit: str, show: bool = True) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount done. With no total it counts. Work inside other work shows none."""
    if not show or not _has_room():
        yield lambda done: None
        return
    with _shown(desc=description, total=total, unit=unit, unit_scale=total is not None and total > 9999) as bar:
        yield bar.update


@contextmanager
def gauge(description: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function to call with the share that is done and a remark. With no terminal, it writes a few lines."""
    written = time.monotonic()

    def write(done: float, remark: str) -> None:
        nonlocal written
        if time.monotonic() > written + SILENCE:
            note(f"{description}: {done:.0%}, {remark}")
            written = time.monotonic()

    def draw(done: float, remark: str) -> None:
        bar.set_description_str(remark, refresh=False)
        bar.update(done - bar.n)

    if not _has_room():
        yield write
        return
    layout = description + ": {percentage:3.0f}%|{bar}| {desc}"
    with _shown(total=1.0, bar_format=layout, miniters=0, dynamic_ncols=True) as bar:
        yield draw


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def note(message: str) -> None:
    """Tells the user something on standard error, on a line of its own."""
    if (bar := _bar.get()) is not None:
        bar.clear()
    if sys.stderr is not None:
        print(message, file=sys.stderr)


def _has_room() -> bool:
    return _bar.get() is None and not hidden.get() and sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def _shown(**options: Any) -> Iterator[Any]:
    from tqdm import tqdm

    log = logging.getLogger("uwaga")
    with tqdm(**options, delay=PATIENCE, leave=False) as bar:

        def make_way(record: logging.LogRecord) -> bool:
            bar.clear()  # or a warning would start in the middle of the bar's line
            return True

        log.addFilter(make_way)
        _bar.set(bar)
        try:
            yield bar
        finally:
            _bar.set(None)
            log.removeFilter(make_way)
