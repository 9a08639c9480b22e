"""The engine of a network that generates: each step runs the scheduler's plan, and hands each sequence its choices."""

import math
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from uwaga.engine.pages import PagePool
from uwaga.engine.scheduler import Scheduler
from uwaga.engine.sequences import Sequence
from uwaga.engine.slots import Slots, slots_for
from uwaga.engine.worker import Worker, watcher
from uwaga.errors import UwagaError
from uwaga.ops.batch import PAGE
from uwaga.ops.runner import Runner

IDLE_PREFIX_BYTES = 128 << 20  # how far remembered prefixes may grow the memory of a pool whose size was not asked for
IDLE_STATES = 4  # saved states that are kept however large they are


class Engine(Worker):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        pool = PagePool(runner.pages, keep=runner.capacity.pages or IDLE_PREFIX_BYTES // runner.page_bytes)
        slots = None
        if runner.slots:
            keep = runner.capacity.slots or max(IDLE_STATES, IDLE_PREFIX_BYTES // runner.slot_bytes)
            slots = Slots(PagePool(runner.slots, keep))
        self.scheduler = Scheduler(pool, runner.capacity, runner.copy_page, slots, runner.grows)
        self.room = (
            runner.pages * PAGE if runner.grows else sys.maxsize
        )  # the most tokens that one sequence can compute

    def submit(self, sequences: Iterable[Sequence[Any]], request: object = None) -> None:
        """Queues them as one request, or as more of `request`. Refuses them all if one could never fit."""
        sequences, runner = list(sequences), self.runner
        needs = (each.longest if runner.grows else len(each.source.tokens) if each.source else 0 for each in sequences)
        if (longest := max(needs, default=0)) > runner.pages * PAGE:
            raise UwagaError(
                f"the request needs {longest:,} tokens of cache, but the cache holds {runner.pages * PAGE:,}; "
                "shorten the prompt, lower max_tokens or beams, or load the model with more cache_tokens"
            )
        if 0 < runner.slots < (states := max(map(slots_for, sequences), default=0)):
            raise UwagaError(
                f"the request needs {states:,} recurrent states, but the cache holds {runner.slots:,}; "
                "lower beams, or load the model with more cache_states"
            )
        watcher.get()(sequences)
        self._post(partial(self.scheduler.waiting.add, sequences, request))

    def step(self) -> bool:
        work, sources = plan = self.scheduler.plan()
        if not work:
            return False
        asking = [(sequence, strand, segment.outputs) for sequence, strand, segment in work if segment.outputs]
        draws = [draw for sequence, strand, count in asking for draw in sequence.draws(strand, count)]
        choices = self.runner.step([segment for _, _, segment in work], draws, sources)
        self.scheduler.advance(plan)
        row, broken = 0, any(math.isnan(choice.logprob) for choice in choices)
        for sequence, _, count in asking:
            rows, row = slice(row, row + count), row + count
            if sequence.ended:  # by an earlier one of its beams
                continue
            if broken and any(math.isnan(choice.logprob) for choice in choices[rows]):
                sequence.end(UwagaError("the model's logits are not finite; its weights may hold NaN or infinity"))
                self.scheduler.forget_prefixes()
            elif branches := sequence.accept(choices[rows], partial(self.runner.logits, rows)):
                self.scheduler.branch(sequence, branches)
            if sequence.ended:
                self.scheduler.retire(sequence)
                sequence.deliver()
        return True

    def _restart(self) -> None:
        self.scheduler.restart()

    def _fail(self, error: Exception) -> None:
        for sequence in list(self.scheduler.running):
            sequence.end(error)
            self.scheduler.retire(sequence)
            sequence.deliver()
        self.scheduler.restart()
