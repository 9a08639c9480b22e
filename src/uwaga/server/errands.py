"""All that is done for one request: its place in a model's queue, its work in the engine, and its warnings."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar, copy_context
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from uwaga import progress
from uwaga.engine import Encoding
from uwaga.engine.worker import watcher
from uwaga.server.catalogue import Catalogue, Served
from uwaga.server.metrics import Metrics
from uwaga.server.replies import Json, Refused

Result = TypeVar("Result")
MAX_WARNINGS = 100

_warnings: ContextVar[list[str]] = ContextVar("warnings")


class Errand:
    served: Served

    def __init__(self, catalogue: Catalogue, metrics: Metrics) -> None:
        self.catalogue, self.metrics, self.started = catalogue, metrics, time.perf_counter()
        self.warnings: list[str] = []
        self.encoded_tokens = 0
        self.large = False  # whether one of its inputs takes much memory to read
        self._futures: set[Future[Any]] = set()
        self._queue: set[object] = set()
        self._closed, self._lock = False, threading.Lock()

    def begin(self, name: str, task: str) -> Served:
        self.served = self.catalogue.find(name, task)
        if len(self.served.queue) >= self.catalogue.queue:
            message = f"the model {name} is at its limit of {self.catalogue.queue:,} requests at once; try again soon"
            raise Refused(message, status=429, code="queue_full")
        self._queue = self.served.queue
        self._queue.add(self)
        return self.served

    async def call(self, work: Callable[[], Result], threads: Executor | None = None) -> Result:
        """On another thread: one of the model's if the work waits for its engine, so that other models never wait."""

        def watched() -> Result:
            watcher.set(self.watch)
            _warnings.set(self.warnings)
            progress.hidden.set(True)
            return work()

        return await asyncio.get_running_loop().run_in_executor(threads, copy_context().run, watched)

    async def call_model(self, work: Callable[[], Result]) -> Result:
        """Requests with a large input go one at a time, so that their memory does not add up."""
        return await self.call(work, self.served.thread_for_large if self.large else self.served.threads)

    def watch(self, work: list[Any]) -> None:
        """Sequences or encodings, to be cancelled if the request ends before they do."""
        self.encoded_tokens += sum(len(p.tokens) for each in work if isinstance(each, Encoding) for p in each.passages)
        with self._lock:
            self._futures = {each for each in self._futures if not each.done()} | {each.future for each in work}
        if self._closed:
            self.close()

    def remarks(self) -> Json:
        return {"model": self.served.name, **({"warnings": self.warnings} if self.warnings else {})}

    def leave_queue(self) -> None:
        self._queue.discard(self)

    def close(self) -> None:
        self._closed = True
        self.leave_queue()
        with self._lock:
            futures, self._futures = self._futures, set()
        for future in futures:
            future.cancel()


async def _errand(request: Request) -> AsyncIterator[Errand]:
    """Lasts until the reply is sent, or its client has gone."""
    errand = Errand(request.app.state.catalogue, request.app.state.metrics)
    try:
        yield errand
    finally:
        errand.close()


Current = Annotated[Errand, Depends(_errand)]


def divert(record: logging.LogRecord) -> bool:
    """A filter for the log. A task's warnings quote its input, so they go to the client instead."""
    if (warnings := _warnings.get(None)) is not None and len(warnings) < MAX_WARNINGS:
        warnings.append(record.getMessage())
    return warnings is None
