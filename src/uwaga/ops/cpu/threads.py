"""The process's one pool of threads, which replays every model's tapes."""

import atexit
import ctypes
import os
import threading
from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import islice

import numpy as np

from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import CELL, ENTRY, Job
from uwaga.ops.cpu.memory import Arena

MAX_THREADS = 1024
FINE = 4  # parts for each thread in a large step, so that one that is done early can help another
Native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)  # releases the GIL while it runs


class Tape:
    """Launches that run in order, each shared among the threads."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.launches = launches
        self._table = np.zeros((len(launches), ENTRY), np.int64)
        for entry, launch in zip(self._table, launches, strict=True):
            entry[: 1 + len(launch.slots)] = launch.function, *launch.slots
        self._address = self._table.ctypes.data

    def replay(self, threads: int, parts: int) -> None:
        _pool().run(self._address, len(self.launches), threads, parts)

    def run_alone(self) -> None:
        """On the calling thread, beside whatever the pool is doing."""
        Native(self._alone.function)(self._alone.slots.ctypes.data, 0, 1, 0)

    @cached_property
    def _alone(self) -> Launch:
        return Launch("replay.alone", tape=self._address, launches=len(self.launches))


class Pool:
    """The caller is worker 0. Helpers spin for a moment after a tape, in case another follows, and then sleep."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        arena = Arena(huge=False)
        version, cells = arena.zeros(np.int64, CELL), arena.zeros(np.int64, 2 * CELL * MAX_THREADS * FINE)
        self._posted, self._launches = version[1 : 1 + len(Job._fields)], 0
        self._launch = Launch("replay.work", version=version, posted=self._posted, cells=cells)
        self._work = partial(Native(self._launch.function), self._launch.slots.ctypes.data, 0, 1)
        self._helpers: dict[threading.Thread, threading.Event] = {}
        self._closed = False
        atexit.register(self._close)

    def run(self, tape: int, launches: int, workers: int, parts: int) -> None:
        with self._lock:
            workers = 1 if self._closed else workers
            while len(self._helpers) < workers - 1:
                alarm, worker = threading.Event(), len(self._helpers) + 1
                helper = threading.Thread(target=self._help, args=(alarm, worker), name="uwaga-helper", daemon=True)
                helper.start()
                self._helpers[helper] = alarm
            self._posted[:] = Job(tape, launches, parts, workers, self._launches)
            self._launches += launches
            for alarm in islice(self._helpers.values(), workers - 1):
                if not alarm.is_set():
                    alarm.set()
            self._work(0)

    def _help(self, alarm: threading.Event, worker: int) -> None:
        while not self._closed:
            alarm.wait()
            alarm.clear()
            self._work(worker)

    def _close(self) -> None:
        """Python kills a thread that is still running as it exits, which can abort the process."""
        self._closed = True
        for helper, alarm in list(self._helpers.items()):
            alarm.set()
            helper.join()


_pool = cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the helpers
