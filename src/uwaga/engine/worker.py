"""The thread that owns a runner. Callers on any thread only hand it work."""

import atexit
import queue
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

from uwaga.errors import UwagaError
from uwaga.ops.runner import Runner, Weights

THREAD = "uwaga-engine"
LINGER = 0.5  # seconds without work before the thread ends, so that an unused model can be collected

watcher: ContextVar[Callable[[list[Any]], object]] = ContextVar("watcher", default=lambda work: None)
"""Is shown all that this context submits, so that another thread can cancel a call that waits."""


class Worker(ABC):
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False
        _workers.add(self)

    @abstractmethod
    def step(self) -> bool:
        """Runs one step, if there is work."""

    @abstractmethod
    def _restart(self) -> None:
        """Drops what was computed for unfinished work."""

    @abstractmethod
    def _fail(self, error: Exception) -> None:
        """Ends the work of a step that raised."""

    def _forked(self) -> None:  # noqa: B027
        """Drops what other threads of the parent process were to finish."""

    def reload(self, weights: Weights) -> None:
        """Swaps the weights between two steps. Nothing computed with the old ones is used again."""
        done: Future[None] = Future()

        def swap() -> None:
            try:
                self._restart()
                self.runner.load(weights)
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        self._post(swap)
        done.result()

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
                if self._thread:
                    self._forked()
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
                self._fail(error)


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Python kills threads as it exits, and aborts if one is in a step, or is freeing an unused engine's tensors."""
    for worker in list(_workers):
        worker.close()
    for thread in threading.enumerate():
        if thread.name == THREAD:
            thread.join()
