"""The sequences that hold no pages, in a line for each request, so that no request has to wait for all of another."""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from uwaga.engine.sequences import Sequence


class Waiting:
    def __init__(self) -> None:
        self._lines: OrderedDict[object, deque[Sequence[Any]]] = OrderedDict()

    def __len__(self) -> int:
        """May be called on any thread."""
        return sum(map(len, list(self._lines.values())))

    def add(self, sequences: Iterable[Sequence[Any]], request: object = None) -> None:
        """They are a request of their own, unless they join one that is named."""
        request = request or object()
        for sequence in sequences:
            for each in (sequence, *sequence.followers):
                each.request = request
            self._lines.setdefault(request, deque()).append(sequence)

    def put_first(self, sequence: Sequence[Any]) -> None:
        self._lines.setdefault(sequence.request, deque()).appendleft(sequence)
        self._lines.move_to_end(sequence.request, last=False)

    def next(self, running: Counter[object]) -> Sequence[Any] | None:
        """From the first of the requests that have the fewest running."""
        request = min(islice(self._lines, len(running) + 1), key=running.__getitem__, default=None)
        return self._lines[request][0] if request else None

    def remove(self, sequence: Sequence[Any]) -> None:
        """The rest of its request goes to the back."""
        line = self._lines.pop(sequence.request)
        line.remove(sequence)
        if line:
            self._lines[sequence.request] = line
