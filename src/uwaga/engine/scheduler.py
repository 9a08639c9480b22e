"""Spends each step's budget of tokens on closing the gap between tokens known and tokens computed, oldest first.

There are no phases: a prompt is a wide gap, and a generated token a gap of one. A source is encoded in its sequence's
first step. Requests share the budget: each one's first sequence comes before any one's second, and so on. When pages or
slots run out, the last in that order gives its own back and starts again later. The first is never preempted, so
everything admitted ends.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from uwaga.engine.pages import PagePool
from uwaga.engine.sequences import Branches, Sequence, Strand
from uwaga.engine.slots import Slots, slots_for
from uwaga.engine.waiting import Waiting
from uwaga.ops.batch import PAGE, Segment, pages_for
from uwaga.ops.runner import Capacity


class Plan(NamedTuple):
    work: list[tuple[Sequence[Any], Strand, Segment]]
    sources: list[Segment]


@dataclass
class Counters:
    steps: int = 0
    computed_tokens: int = 0
    generated_tokens: int = 0  # by every beam
    encoded_tokens: int = 0  # of sources
    reused_tokens: int = 0  # found in the prefix cache
    preemptions: int = 0
    most_pages: int = 0  # in use at once


class Scheduler:
    def __init__(
        self,
        pool: PagePool,
        capacity: Capacity,
        copy_page: Callable[[int, int, int], None],
        slots: Slots | None = None,
        grows: bool = True,
    ) -> None:
        """`slots` are for recurrent state, and `grows` says whether a sequence's own tokens fill pages."""
        self.pool, self.slots, self.counters, self._grows = pool, slots, Counters(), grows
        self.waiting = Waiting()
        self.running: list[Sequence[Any]] = []
        self._capacity, self._copy_page = capacity, copy_page

    def plan(self) -> Plan:
        """The next step's segments, each with pages of its own to write to. Empty only when no work is left."""
        for sequence in [each for each in self.running if each.future.cancelled()]:
            self.retire(sequence)
        plan, planned, counts = Plan([], []), 0, self._interleave()
        tokens, outputs = self._capacity.tokens, self._capacity.outputs
        admitted, candidate = None, self._candidate(counts)
        while tokens and outputs:
            if candidate and (planned == len(self.running) or self.running[planned].rank > candidate.rank):
                if self._admit(candidate, planned, plan.sources):
                    counts[candidate.request] += 1
                    admitted, candidate = candidate, self._candidate(counts)
                else:
                    candidate = None
            if planned == len(self.running):
                break
            sequence, before = self.running[planned], (len(plan.work), tokens, outputs)
            for strand in sequence.strands:
                start, first_output = strand.computed, sequence.first_output(strand)
                end = min(len(strand.tokens), start + tokens, first_output + outputs)
                if end <= start or not outputs:  # a beam that waits for the others, or for the next step
                    continue
                if not self._reserve(sequence, strand, end):
                    _, tokens, outputs = before
                    del plan.work[before[0] :]
                    self._preempt_last()
                    candidate = None
                    break
                ids, wanted = strand.tokens[start:end], max(0, end - first_output)
                segment = Segment(ids, wanted, start, strand.pages, sequence.source, strand.stops, strand.adapter)
                plan.work.append((sequence, strand, segment))
                tokens, outputs = tokens - (end - start), outputs - wanted
            else:
                planned += 1
                if sequence is admitted and sequence.source:
                    plan.sources.append(sequence.source)
        self.counters.most_pages = max(self.counters.most_pages, self.pool.in_use)
        return plan

    def advance(self, plan: Plan) -> None:
        """Notes that a plan has been computed: offers its full pages for reuse, and forks finished prompts."""
        self.counters.steps += 1
        self.counters.encoded_tokens += sum(len(source.tokens) for source in plan.sources)
        for sequence, strand, segment in plan.work:
            strand.computed += len(segment.tokens)
            self.counters.computed_tokens += len(segment.tokens)
            self.counters.generated_tokens += sequence.writes * segment.outputs
            if self._grows and not sequence.source:  # a decoder's pages would serve only the very same source again
                for page in range(segment.start // PAGE, strand.computed // PAGE):
                    self.pool.publish(strand.pages[page], strand.key(page))
            if sequence.followers and strand.computed == len(strand.tokens):
                self._fork(sequence, strand)
            if self.slots:
                self.slots.advance(sequence, strand)

    def branch(self, sequence: Sequence[Any], branches: Branches) -> None:
        """A strand's last child takes its place, and the others share its pages and its state."""
        heirs = {parent: index for index, (parent, _) in enumerate(branches)}
        for strand in sequence.strands:
            if strand not in heirs:
                self._drop(strand)
        sequence.strands = []
        for index, (parent, token) in enumerate(branches):
            strand = parent
            if heirs[parent] != index:
                pages = self.pool.share(parent.pages)
                strand = Strand(parent.tokens.copy(), parent.computed, pages, parent.keys.copy(), parent.adapter)
                if self.slots:
                    self.slots.share(strand, parent.stops[0])
            strand.tokens.append(token)
            sequence.strands.append(strand)

    def retire(self, sequence: Sequence[Any]) -> None:
        self.running.remove(sequence)
        self._release(sequence)
        self._hand_over(sequence)

    def restart(self) -> None:
        """Drops all that was computed, as when the weights change."""
        while self.running:
            self._preempt_last()
        self.forget_prefixes()

    def forget_prefixes(self) -> None:
        self.pool.forget_prefixes()
        if self.slots:
            self.slots.pool.forget_prefixes()

    def _interleave(self) -> Counter[object]:
        """Orders the running sequences by rank, and counts those of each request."""
        counts = Counter[object]()
        for sequence in self.running:
            sequence.rank = counts[sequence.request]
            counts[sequence.request] += 1
        self.running.sort(key=attrgetter("rank"))
        return counts

    def _candidate(self, counts: Counter[object]) -> Sequence[Any] | None:
        while sequence := self.waiting.next(counts):
            if not sequence.future.cancelled():
                sequence.rank = counts[sequence.request]
                return sequence
            self.waiting.remove(sequence)
            self._hand_over(sequence)
        return None

    def _admit(self, sequence: Sequence[Any], place: int, sources: list[Segment]) -> bool:
        """Those after its place make room if they must. `sources` are those that the step already encodes."""
        source = sequence.source.tokens if sequence.source else ()
        if place and sum(each.width for each in self.running[:place]) + sequence.width > self._capacity.outputs:
            return False
        if sources and len(source) + sum(len(each.tokens) for each in sources) > self._capacity.tokens:
            return False
        while not self._claim(sequence):
            if place == len(self.running):
                return False
            self._preempt_last()
        self.waiting.remove(sequence)
        self.running.insert(place, sequence)
        return True

    def _claim(self, sequence: Sequence[Any]) -> bool:
        """Gives it the pages and the state for all its known tokens, or nothing."""
        (strand,), source = sequence.strands, sequence.source.tokens if sequence.source else ()
        strands = sum(each.width for each in self.running)
        reused, found = 0 if source else sequence.first_output(strand) // PAGE, []
        if self._grows:
            reused = len(found := self.pool.find(map(strand.key, range(reused))))
        if self.slots:
            if sum(map(slots_for, [sequence, *self.running])) > self.slots.pool.size:
                return False
            state = self.slots.find(strand, reused)
            del found[(reused := state.position // PAGE) :]
        missing = pages_for(len(strand.tokens)) - reused + strands if self._grows else 0  # each running one may grow
        idle = sum(not self.pool.holders(page) for page in found)
        if missing + pages_for(len(source)) + idle > self.pool.available:
            return False
        strand.pages, strand.computed = self.pool.share(found) + self._take(missing - strands), reused * PAGE
        if self.slots:
            self.slots.share(strand, state)
            if not source:
                self.slots.mark(strand)
        if source:
            sequence.source = Segment(source, 0, 0, self._take(pages_for(len(source))), adapter=strand.adapter)
        self.counters.reused_tokens += strand.computed
        return True

    def _take(self, count: int) -> list[int]:
        return [self.pool.take() for _ in range(count)]

    def _reserve(self, sequence: Sequence[Any], strand: Strand, end: int) -> bool:
        if self._grows and not self._reserve_pages(strand, end):
            return False
        return not self.slots or self.slots.reserve(sequence, strand, end, len(self.running))

    def _reserve_pages(self, strand: Strand, end: int) -> bool:
        pages, current = strand.pages, strand.computed // PAGE
        missing = max(0, pages_for(end) - len(pages))
        shared = current < len(pages) and self.pool.holders(pages[current]) > 1
        if missing or shared:
            if missing + shared > self.pool.available:
                return False
            if shared:  # copy on write
                source, pages[current] = pages[current], self.pool.take()
                self._copy_page(source, pages[current], strand.computed % PAGE)
                self.pool.release([source])
            pages += self._take(missing)
        return True

    def _fork(self, leader: Sequence[Any], prompt: Strand) -> None:
        """Each follower redoes the last token, for logits of its own."""
        if self.slots and (
            prompt.stops[-2].position < prompt.computed - 1 or prompt.stops[-2].slot == prompt.stops[-1].slot
        ):
            return self._hand_over(leader)  # no slot was free for the state before that token
        for follower in leader.followers:
            if self.slots:
                self.slots.share(follower.strands[0], prompt.stops[-2])
                follower.strands[0].marks = prompt.marks
            follower.strands[0].pages, follower.strands[0].computed = self.pool.share(prompt.pages), prompt.computed - 1
            if source := leader.source:
                follower.source = source
                self.pool.share(source.pages)
        after = self.running.index(leader) + 1
        self.running[after:after], leader.followers = leader.followers, []

    def _preempt_last(self) -> None:
        self.counters.preemptions += 1
        self.waiting.put_first(sequence := self.running.pop())
        self._release(sequence)

    def _release(self, sequence: Sequence[Any]) -> None:
        for strand in sequence.strands:
            self._drop(strand)
        if sequence.source:
            self.pool.release(sequence.source.pages)
        sequence.rewind()

    def _drop(self, strand: Strand) -> None:
        self.pool.release(strand.pages)
        if self.slots:
            self.slots.release(strand.stops)

    def _hand_over(self, leader: Sequence[Any]) -> None:
        """When a sequence ends before its fork, its first follower leads the rest."""
        if leader.followers:
            heir, *rest = leader.followers
            heir.followers, leader.followers = rest, []
            self.waiting.put_first(heir)
