"""The thread that owns a runner and its scheduler. Callers on any thread only hand it work."""

import atexit
import math
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from uwaga.engine.pages import PagePool
from uwaga.engine.scheduler import Scheduler
from uwaga.engine.sequences import Sequence
from uwaga.errors import UwagaError
from uwaga.ops.batch import PAGE
from uwaga.ops.runner import Runner, Weights

IDLE_PREFIX_BYTES = 128 << 20  # how far remembered prefixes may grow the memory of a pool whose size was not asked for
THREAD = "uwaga-engine"
LINGER = 0.5  # seconds without work before the thread ends, so that an unused model can be collected


class Engine:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        pool = PagePool(runner.pages, keep=runner.capacity.pages or IDLE_PREFIX_BYTES // runner.page_bytes)
        self.scheduler = Scheduler(pool, runner.capacity, runner.copy_page)
        self.room = runner.pages * PAGE  # the most tokens that one sequence can have computed
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        _engines.add(self)

    def submit(self, sequences: Iterable[Sequence[Any]]) -> None:
        """Queues them together, or refuses them all if one could never fit."""
        sequences = list(sequences)
        if (longest := max((each.longest for each in sequences), default=0)) > self.room:
            raise UwagaError(
                f"the request needs {longest:,} tokens of cache, but the cache holds {self.room:,}; "
                "shorten the prompt, lower max_tokens or beams, or load the model with more cache_tokens"
            )
        self._post(partial(self.scheduler.waiting.extend, sequences))

    def reload(self, weights: Weights) -> None:
        """Swaps the weights between two steps. Running sequences are recomputed, and no old prefix is reused."""
        done: Future[None] = Future()

        def swap() -> None:
            try:
                self.scheduler.restart()
                self.runner.load(weights)
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        self._post(swap)
        done.result()

    def step(self) -> bool:
        """Runs one step, if there is work."""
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
                self.scheduler.pool.forget_prefixes()
            elif branches := sequence.accept(choices[rows], partial(self.runner.logits, rows)):
                self.scheduler.branch(sequence, branches)
            if sequence.ended:
                self.scheduler.retire(sequence)
                sequence.deliver()
        return True

    def close(self) -> None:
        """Runs no step after the one under way."""
        self._closed = True
        self._inbox.put(lambda: None)

    def _post(self, command: Callable[[], object]) -> None:
        with self._lock:
            if self._closed:
                raise UwagaError("the engine has stopped, because the process is ending")
            self._inbox.put(command)
            if self._thread is None or not self._thread.is_alive():  # a forked child has the object, not the thread
                self._thread = threading.Thread(target=self._serve, name=THREAD, daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        while not self._closed:
            try:
                while not self._inbox.empty():
                    self._inbox.get()()
                if not self.step():
                    self._inbox.get(timeout=LINGER)()
            except queue.Empty:
                with self._lock:
                    if self._inbox.empty():
                        self._thread = None
                        return
            except Exception as error:  # no caller may wait for ever, and the next request starts clean
                for sequence in list(self.scheduler.running):
                    sequence.end(error)
                    self.scheduler.retire(sequence)
                    sequence.deliver()
                self.scheduler.restart()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Python kills threads as it exits, and aborts if one is in a step, or is freeing an unused engine's tensors."""
    for engine in list(_engines):
        engine.close()
    for thread in threading.enumerate():
        if thread.name == THREAD:
            thread.join()
