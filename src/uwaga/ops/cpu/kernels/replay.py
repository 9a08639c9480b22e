"""The loop that every thread runs. A launch is cut into parts, and each part is claimed by one thread.

A thread first claims the same parts of every launch, so their data stays in its own cache, and then any that nobody
else has. It waits only for parts to *finish*, never for a thread to arrive. So any one thread can finish a tape
alone, and a thread that the system has put aside holds up only the part that it is in.
"""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from uwaga.ops.cpu.kernels.pointers import I64, call, device, emit_prefetch, emits
from uwaga.ops.cpu.layout import CELL, ENTRY, Job, Pointer, Share

GRACE = 150  # rounds of waiting, a few microseconds, before a thread takes on another's part
SPINS = 200  # rounds before a waiting thread offers its core to others
PATIENCE = 4000  # rounds with no job before a helper goes to sleep: a few milliseconds


@intrinsic
def _read(_: Any, cell: Any) -> Any:
    return emits(types.int64(cell), lambda builder, at: builder.load_atomic(at, "acquire", 8))


@intrinsic
def _write(_: Any, cell: Any, value: Any) -> Any:
    def emit(builder: Any, at: Any, value: Any) -> None:
        builder.store_atomic(value, at, "release", 8)

    return emits(types.void(cell, types.int64), emit)


@intrinsic
def _exchange(_: Any, cell: Any, old: Any, new: Any) -> Any:
    """Changes a cell from old to new, unless another thread has changed it first."""

    def emit(builder: Any, at: Any, old: Any, new: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(at, old, new, "acq_rel", "acquire"), 1)

    return emits(types.boolean(cell, types.int64, types.int64), emit)


@intrinsic
def _relax(_: Any, rounds: Any) -> Any:
    def emit(builder: Any, rounds: Any) -> None:
        with builder.if_else(builder.icmp_signed("<", rounds, I64(SPINS))) as (spin, give_way):
            with spin:
                if platform.machine().lower() in ("x86_64", "amd64"):
                    call(builder, "llvm.x86.sse2.pause", ir.VoidType())
            with give_way:
                call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32))

    return emits(types.void(types.int64), emit)


@intrinsic
def _launch(_: Any, tape: Any, index: Any, part: Any, parts: Any, worker: Any) -> Any:
    """Calls one entry of a tape, and fetches the next, which the weights have long since pushed out of the cache."""

    def emit(builder: Any, tape: Any, index: Any, *share: Any) -> None:
        entry = builder.gep(builder.inttoptr(tape, I64.as_pointer()), [builder.mul(index, I64(ENTRY))])
        for slot in range(ENTRY, 2 * ENTRY, 8):
            emit_prefetch(builder, builder.gep(entry, [I64(slot)]))
        function = builder.inttoptr(builder.load(entry), ir.FunctionType(ir.VoidType(), [I64] * 4).as_pointer())
        builder.call(function, [builder.ptrtoint(builder.gep(entry, [I64(1)]), I64), *share])

    return emits(types.void(*[types.int64] * 5), emit)


@device
def _attempt(cells: Pointer, job: Job, index: int, part: int, worker: int) -> bool:
    """Runs a part if it is unclaimed. Steps are numbered across all tapes, so a late thread can claim nothing old."""
    step, claimed = job.first + index + 1, cells + 2 * part * CELL
    last = _read(claimed)
    if last >= step or not _exchange(claimed, last, step):
        return False
    _launch(job.tape, index, part, job.parts, worker)
    _write(claimed + CELL, step)
    return True


@device
def _replay(cells: Pointer, job: Job, worker: int) -> None:
    first, last = job.parts * worker // job.workers, job.parts * (worker + 1) // job.workers
    alone = False
    for index in range(job.launches):
        for part in range(first, last):
            _attempt(cells, job, index, part, worker)
        # Looking at another thread's claim slows that thread, so look only if it has several parts or seems absent.
        grace = 0 if alone or job.parts > job.workers else GRACE
        finished, rounds, alone = 0, 0, False
        while finished < job.parts:
            if _read(cells + (2 * finished + 1) * CELL) > job.first + index:
                finished += 1
                continue
            if rounds == grace:
                for back in range(1, job.parts):
                    alone |= _attempt(cells, job, index, (first - back) % job.parts, worker)
            _relax(rounds)
            rounds += 1


@device
def work(share: Share, version: Pointer, posted: Pointer, cells: Pointer) -> None:
    """Worker 0 replays the posted job and returns. Others join each job, and return when long idle.

    The version is odd while a job is open. The posted numbers change only while it is even.
    """
    seen, idle = 0, 0
    if share.worker == 0:
        _write(version, version[0] + 1)
    while idle < PATIENCE:
        current = _read(version)
        if current % 2 and current != seen:
            job = Job(_read(posted), _read(posted + 1), _read(posted + 2), _read(posted + 3), _read(posted + 4))
            if _read(version) == current and share.worker < job.workers:
                _replay(cells, job, share.worker)
                seen, idle = current, 0
        if share.worker == 0:
            _exchange(version, current, current + 1)
            return
        _relax(idle)
        idle += 1


@device
def alone(share: Share, tape: int, launches: int) -> None:
    for index in range(launches):
        _launch(tape, index, 0, 1, 0)


@device
def gang(share: Share, ticket: Pointer, tape: int, parts: int) -> None:
    """One launch, for any number of threads of another pool. They give it no share, so each takes parts by ticket."""
    part = _read(ticket)
    while part < parts:
        if _exchange(ticket, part, part + 1):
            _launch(tape, 0, part, parts, part)
        part = _read(ticket)
