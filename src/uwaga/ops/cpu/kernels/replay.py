"""The loop that every thread runs. Each part of each launch is a ticket, and a thread takes the next one free.

A ticket waits until all the parts of earlier launches have *finished*, never for a thread to arrive. So any one
thread can finish a tape alone, and a thread that the system has put aside holds up only its own part.
"""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from uwaga.ops.cpu.kernels.pointers import I64, call, device, emits
from uwaga.ops.cpu.layout import Control, Pointer, Share

SPINS = 200  # before a waiting thread offers its core to others
PATIENCE = 4000  # rounds with no ticket before a helper goes to sleep: a few milliseconds


@intrinsic
def _read(_: Any, cell: Any) -> Any:
    return emits(types.int64(cell), lambda builder, at: builder.load_atomic(at, "acquire", 8))


@intrinsic
def _add(_: Any, cell: Any, amount: Any) -> Any:
    return emits(types.int64(cell, types.int64), lambda builder, at, n: builder.atomic_rmw("add", at, n, "acq_rel"))


@intrinsic
def _take(_: Any, cell: Any, ticket: Any) -> Any:
    """Moves the counter past a ticket, unless another thread has."""

    def emit(builder: Any, at: Any, old: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(at, old, builder.add(old, I64(1)), "acq_rel", "acquire"), 1)

    return emits(types.boolean(cell, types.int64), emit)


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
    """Calls one entry of the table of (function, arguments) at the address `tape`."""

    def emit(builder: Any, tape: Any, index: Any, *share: Any) -> None:
        table = builder.inttoptr(tape, ir.ArrayType(I64, 2).as_pointer())
        function, arguments = (builder.load(builder.gep(table, [index, I64(field)])) for field in range(2))
        kind = ir.FunctionType(ir.VoidType(), [I64] * 4)
        builder.call(builder.inttoptr(function, kind.as_pointer()), [arguments, *share])

    return emits(types.void(*[types.int64] * 5), emit)


@device
def _await(cell: Pointer, count: int) -> None:
    rounds = 0
    while _read(cell) < count:
        _relax(rounds)
        rounds += 1


@device
def work(share: Share, control: Pointer) -> None:
    """Worker 0 issues the tape's tickets and returns when all are finished. Others return when long idle."""
    taken, finished, issued = (
        control + Control.taken.value,
        control + Control.finished.value,
        control + Control.issued.value,
    )
    if share.worker == 0:
        control[Control.first.value] = issued[0]
        _add(issued, control[Control.launches.value] * control[Control.parts.value])
    idle = 0
    while idle < PATIENCE:
        ticket = _read(taken)
        if ticket < _read(issued) and share.worker < control[Control.workers.value]:
            if _take(taken, ticket):  # while we hold a ticket, its tape cannot end, so its description stands
                parts = control[Control.parts.value]
                index, part = divmod(ticket - control[Control.first.value], parts)
                _await(finished, ticket - part)
                _launch(control[Control.tape.value], index, part, parts, share.worker)
                _add(finished, 1)
                idle = 0
        elif share.worker == 0:
            _await(finished, issued[0])
            return
        else:
            _relax(idle)
            idle += 1
