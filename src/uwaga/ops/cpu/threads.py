"""The process's one pool of threads, which replays every model's tapes."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import Control
from uwaga.ops.cpu.memory import Arena

Native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)  # releases the GIL while it runs


class Tape:
    """Launches that run in order, each shared among the threads."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.launches = launches
        self._table = np.array([(launch.function, launch.arguments) for launch in launches], np.int64)
        self._address = self._table.ctypes.data

    def replay(self, threads: int, parts: int) -> None:
        _pool().run(self._address, len(self.launches), threads, parts)


class Pool:
    """The caller is worker 0. Helpers spin for a moment after a tape, in case another follows, and then sleep."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control = Arena(huge=False).zeros(np.int64, 2 * Control.issued)
        self._launch = Launch("replay.work", control=self._control)
        self._work = partial(Native(self._launch.function), self._launch.arguments, 0, 1)
        self._alarms: list[threading.Event] = []

    def run(self, tape: int, launches: int, workers: int, parts: int) -> None:
        with self._lock:
            while len(self._alarms) < workers - 1:
                self._alarms.append(threading.Event())
                helper = (self._alarms[-1], partial(self._work, len(self._alarms)))
                threading.Thread(target=self._help, args=helper, name="uwaga-helper", daemon=True).start()
            self._control[Control.launches : Control.tape + 1] = launches, parts, workers, tape
            for alarm in self._alarms[: workers - 1]:
                if not alarm.is_set():
                    alarm.set()
            self._work(0)

    def _help(self, alarm: threading.Event, work: Callable[[], None]) -> None:
        while alarm.wait():
            alarm.clear()
            work()


_pool = cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the helpers
