"""Progress of long work, shown on standard error when that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 1.0  # seconds; quicker work shows nothing


@contextmanager
def progress(description: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount done."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(desc=description, total=total, unit=unit, unit_scale=total > 9999, delay=PATIENCE, leave=False) as bar:
        yield bar.update
