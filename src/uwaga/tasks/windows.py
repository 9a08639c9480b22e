"""Overlapping windows over a text that is longer than a model reads at once."""

from itertools import pairwise

OVERLAP = 4  # neighbours share at least one part in this many


def needed(length: int, room: int) -> int:
    return 1 if length <= room else 1 + -(-(length - room) // (room - room // OVERLAP))


def windows(length: int, room: int, count: int | None = None) -> list[slice]:
    """Evenly spaced from the first token to the last. All are full, so none has less to go on than the others."""
    count, spare = count or needed(length, room), max(length - room, 0)
    starts = (spare * number // max(count - 1, 1) for number in range(count))
    return [slice(start, min(start + room, length)) for start in starts]


def shares(spans: list[slice]) -> list[range]:
    """The tokens that each window speaks for. Each token goes to one, where it has text on both sides."""
    borders = [(one.stop + other.start) // 2 for one, other in pairwise(spans)]
    return [range(start, stop) for start, stop in pairwise([0, *borders, spans[-1].stop])]
