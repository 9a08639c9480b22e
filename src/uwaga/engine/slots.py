"""Who holds which slot of recurrent state. Nothing is copied: a step reads a shared slot and writes to another.

A state stands for all the tokens before it and cannot be wound back, so it serves only the very position where it was
saved. States are saved at the ends of pages: a prompt's last, the last that it has in common with an earlier prompt
(Pan et al. 2024), and the latest that generation has passed.
"""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from uwaga.engine.pages import PagePool
from uwaga.engine.sequences import Sequence, Strand
from uwaga.ops.batch import EMPTY, PAGE, Stop

MAX_SEEN = 1 << 15  # pages of prompts that are remembered by their keys alone


class Slots:
    def __init__(self, pool: PagePool) -> None:
        self.pool, self._seen = pool, set[bytes]()

    def find(self, strand: Strand, pages: int) -> Stop:
        """The latest saved state within that many pages."""
        for page in reversed(range(pages)):
            if found := self.pool.find([strand.key(page)]):
                return Stop((page + 1) * PAGE, found[0])
        return Stop(0, EMPTY)

    def mark(self, strand: Strand) -> None:
        """Chooses where to save a new prompt's states."""
        keys = [strand.key(page) for page in range((len(strand.tokens) - 1) // PAGE)]
        common = sum(1 for _ in takewhile(self._seen.__contains__, keys))
        strand.marks = {common * PAGE, len(keys) * PAGE} - {0}
        self._seen = self._seen if len(self._seen) < MAX_SEEN else set()
        self._seen.update(keys)

    def share(self, strand: Strand, stop: Stop) -> None:
        strand.stops = [stop]
        self.pool.share(_real([stop]))

    def release(self, stops: Iterable[Stop]) -> None:
        self.pool.release(_real(stops))

    def reserve(self, sequence: Sequence[Any], strand: Strand, end: int, others: int) -> bool:
        """Gives a strand its stops up to `end`. Any but the last are left out unless a slot remains for `others`."""
        self.release(strand.stops[1:])  # of a plan that was dropped
        (start, slot), last = strand.stops[0], len(strand.tokens) - 1
        wanted = {mark for mark in strand.marks if start <= mark < end}
        if start == last and start % PAGE == 0 and sequence.width == 1 and not sequence.source:
            wanted.add(start)
        if sequence.followers and end > last:
            wanted.add(last)
        if self.pool.available <= len(wanted) + others:
            wanted.clear()
        in_place = start not in wanted and self.pool.private(slot)
        strand.stops = [strand.stops[0], *(Stop(at, self.pool.take()) for at in sorted(wanted - {start}))]
        if not (in_place or self.pool.available):
            return False
        strand.stops.append(Stop(end, self.pool.share([slot])[0] if in_place else self.pool.take()))
        return True

    def advance(self, sequence: Sequence[Any], strand: Strand) -> None:
        """After a step, offers the states that it passed for reuse, and keeps only the last."""
        *passed, current = strand.stops
        for position, slot in passed:
            if position % PAGE or not position or slot == current.slot or sequence.source:
                continue
            if position in strand.marks:
                self.pool.publish(slot, strand.key(position // PAGE - 1))
            elif position == len(strand.tokens) - 1 and sequence.width == 1:
                self.pool.retract(strand.latest)
                strand.latest = strand.key(position // PAGE - 1)
                self.pool.publish(slot, strand.latest)
        self.release(passed)
        strand.stops = [current]


def slots_for(sequence: Sequence[Any]) -> int:
    """Beams that share a state all read it in the step that gives each its own."""
    return 1 if sequence.width == 1 else 2 * sequence.width


def _real(stops: Iterable[Stop]) -> list[int]:
    return [slot for _, slot in stops if slot != EMPTY]
