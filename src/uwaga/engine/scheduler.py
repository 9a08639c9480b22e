"""Spends each step's budget of tokens on closing the gap between tokens known and tokens computed, oldest first.

There are no phases: a prompt is a wide gap, and a generated token a gap of one. When pages run out, the youngest
sequence gives its own back and starts again later. The oldest is never preempted, so everything admitted ends.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from uwaga.engine.pages import PagePool
from uwaga.engine.sequences import Sequence
from uwaga.ops.batch import PAGE, Segment, pages_for
from uwaga.ops.runner import Capacity

Plan = list[tuple[Sequence[Any], Segment]]


@dataclass
class Counters:
    steps: int = 0
    computed_tokens: int = 0
    reused_tokens: int = 0  # found in the prefix cache
    preemptions: int = 0
    most_pages: int = 0  # in use at once


class Scheduler:
    def __init__(self, pool: PagePool, capacity: Capacity, copy_page: Callable[[int, int], None]) -> None:
        self.pool, self.counters = pool, Counters()
        self.waiting: deque[Sequence[Any]] = deque()  # these hold no pages
        self.running: list[Sequence[Any]] = []
        self._capacity, self._copy_page = capacity, copy_page

    def plan(self) -> Plan:
        """The next step's segments, each with pages of its own to write to. Empty only when no work is left."""
        for sequence in [each for each in self.running if each.future.cancelled()]:
            self.retire(sequence)
        plan: Plan = []
        tokens, outputs, preemptions = self._capacity.tokens, self._capacity.outputs, self.counters.preemptions
        while tokens and outputs:
            if len(plan) == len(self.running) and not (self.counters.preemptions == preemptions and self._admit()):
                break
            sequence = self.running[len(plan)]
            start, first_output = sequence.computed, sequence.first_output
            end = min(len(sequence.tokens), start + tokens, first_output + outputs)
            if not self._reserve(sequence, end):
                self._preempt_youngest()
                continue
            segment = Segment(sequence.tokens[start:end], max(0, end - first_output), start, sequence.pages)
            plan.append((sequence, segment))
            tokens, outputs = tokens - len(segment.tokens), outputs - segment.outputs
        self.counters.most_pages = max(self.counters.most_pages, self.pool.in_use)
        return plan

    def advance(self, plan: Plan) -> None:
        """Notes that a plan has been computed: offers its full pages for reuse, and forks finished prompts."""
        self.counters.steps += 1
        for sequence, segment in plan:
            sequence.computed += len(segment.tokens)
            self.counters.computed_tokens += len(segment.tokens)
            for page in range(segment.start // PAGE, sequence.computed // PAGE):
                self.pool.publish(sequence.pages[page], sequence.key(page))
            if sequence.followers and sequence.computed == len(sequence.tokens):
                for follower in sequence.followers:  # each redoes the last token, for logits of its own
                    follower.pages, follower.computed = self.pool.share(sequence.pages), sequence.computed - 1
                after = self.running.index(sequence) + 1
                self.running[after:after], sequence.followers = sequence.followers, []

    def retire(self, sequence: Sequence[Any]) -> None:
        self.running.remove(sequence)
        self._release(sequence)
        self._hand_over(sequence)

    def restart(self) -> None:
        """Drops all that was computed, as when the weights change."""
        while self.running:
            self._preempt_youngest()
        self.pool.forget_prefixes()

    def _admit(self) -> bool:
        while self.waiting and self.waiting[0].future.cancelled():
            self._hand_over(self.waiting.popleft())
        if not self.waiting:
            return False
        sequence = self.waiting[0]
        found = self.pool.find(map(sequence.key, range(sequence.first_output // PAGE)))
        missing = pages_for(len(sequence.tokens)) - len(found)
        idle = sum(not self.pool.holders(page) for page in found)
        if missing + idle + len(self.running) > self.pool.available:  # leaves each of the others a page to grow into
            return False
        sequence.pages = self.pool.share(found) + [self.pool.take() for _ in range(missing)]
        sequence.computed = len(found) * PAGE
        self.counters.reused_tokens += sequence.computed
        self.running.append(self.waiting.popleft())
        return True

    def _reserve(self, sequence: Sequence[Any], end: int) -> bool:
        pages, current = sequence.pages, sequence.computed // PAGE
        missing = max(0, pages_for(end) - len(pages))
        shared = current < len(pages) and self.pool.holders(pages[current]) > 1
        if missing or shared:
            if missing + shared > self.pool.available:
                return False
            if shared:  # copy on write
                source, pages[current] = pages[current], self.pool.take()
                self._copy_page(source, pages[current])
                self.pool.release([source])
            pages += [self.pool.take() for _ in range(missing)]
        return True

    def _preempt_youngest(self) -> None:
        self.counters.preemptions += 1
        self.waiting.appendleft(self.running.pop())
        self._release(self.waiting[0])

    def _release(self, sequence: Sequence[Any]) -> None:
        self.pool.release(sequence.pages)
        sequence.pages, sequence.computed = [], 0

    def _hand_over(self, leader: Sequence[Any]) -> None:
        """When a sequence ends before its fork, its first follower leads the rest."""
        if leader.followers:
            heir, *rest = leader.followers
            heir.followers, leader.followers = rest, []
            self.waiting.appendleft(heir)
