"""The one inner loop of every product. A tile is a tuple of vectors in registers: PANEL sums for each of its rows.

The three `_dot` functions are the only ones that name a multiplying instruction.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from uwaga.ops.cpu.kernels.access import BF16, I16, read, write
from uwaga.ops.cpu.kernels.pointers import I8, I32, I64, call, device, emit_prefetch, emits
from uwaga.ops.cpu.kernels.vectors import F32, VectorType, multiply_add, repeat, shuffle
from uwaga.ops.cpu.target import LANES, PANEL, ROWS, TARGET

Tile: TypeAlias = Any
WORDS = ir.VectorType(I32, PANEL)
LINES = max(1, 4 * PANEL // 64)  # the cache lines of a panel that one word of each channel fills
STEP = 4 * PANEL // LINES  # the bytes read for each prefetch
SUMS = ROWS * PANEL  # in the largest tile
REACH = 4  # rows addressed from one pointer


def _dot_bytes(builder: Any, sums: Any, x: Any, w: Any) -> Any:
    x, w = (builder.bitcast(each, ir.VectorType(I8, 4 * LANES)) for each in (x, w))
    if TARGET.isa == "avx512":  # weights are unsigned here; the caller starts the sums at minus what that adds
        return call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, w, x)
    if TARGET.isa == "avx2":  # and here. No two neighbours in x add up to more than 128, so no pair saturates
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(I16, 2 * LANES), w, x)
        return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, pairs.type(1)))
    products = (builder.mul(*pair) for pair in zip(_halves(builder, x, I16), _halves(builder, w, I16), strict=True))
    return builder.add(sums, builder.add(*_halves(builder, builder.add(*products), I32)))  # 2 * 127**2 fits 16 bits


def _halves(builder: Any, vector: Any, element: Any) -> tuple[Any, Any]:
    """The signed lower and upper half of each `element` in a register."""
    kind = ir.VectorType(element, 32 * LANES // element.width)
    value, half = builder.bitcast(vector, kind), kind(element.width // 2)
    return builder.ashr(builder.shl(value, half), half), builder.ashr(value, half)


def _dot_bfloats(builder: Any, sums: Any, x: Any, w: Any) -> Any:
    x, w = (builder.bitcast(each, ir.VectorType(BF16, 2 * LANES)) for each in (x, w))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", sums.type, sums, x, w)


def _dot_floats(builder: Any, sums: Any, x: Any, w: Any) -> Any:
    return multiply_add(builder, builder.bitcast(x, sums.type), builder.bitcast(w, sums.type), sums)


def _each_row(builder: Any, tile: Any, change: Callable[[int, Any], Any]) -> Any:
    for index in range(tile.type.count):
        tile = builder.insert_value(tile, change(index, builder.extract_value(tile, index)), index)
    return tile


def _column(builder: Any, start: Any, stride: Any, index: int, element: Any) -> Any:
    """The 32 bits at the start of row `index`, in every lane."""
    return repeat(builder, read(builder, builder.gep(start, [builder.mul(stride, I64(index))]), element), PANEL)


def _add_word(builder: Any, tile: Any, starts: list[Any], stride: Any, weights: list[Any]) -> Any:
    """Adds to each sum the products of one word of its channel with the same inputs of its row."""
    dot = {I8: _dot_bytes, I16: _dot_bfloats, F32: _dot_floats}[starts[0].type.pointee]

    def change(index: int, row: Any) -> Any:
        operands = (
            row,
            _column(builder, starts[index // REACH], stride, index % REACH, I32),
            weights[index % len(weights)],
        )
        registers = [[shuffle(builder, v, v, range(at, at + LANES)) for v in operands] for at in (0, LANES)]
        return shuffle(builder, dot(builder, *registers[0]), dot(builder, *registers[1]), range(PANEL))

    return _each_row(builder, tile, change)


def _opaque(builder: Any, value: Any) -> Any:
    """The same value, of which LLVM knows nothing. It would give each row a pointer, and run out of registers."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)


@intrinsic
def accumulate(_: Any, tile: Any, x: Any, stride: Any, panel: Any, gap: Any, words: Any, ahead: Any, pace: Any) -> Any:
    """tile + x @ panel, over at least one word. Meanwhile it prefetches from `ahead`, `pace` bytes for each line read.

    If `gap` is not None, each row of the tile has a panel of its own, that many elements after the last row's.
    The loop is written out here because it must not be unrolled: that spills the sums from their registers.
    """
    per_word, streams = 32 // panel.dtype.bitwidth, 1 if gap == types.none else tile.count

    def emit(
        builder: Any, sums: Any, inputs: Any, stride: Any, at: Any, gap: Any, words: Any, ahead: Any, pace: Any
    ) -> Any:
        def each_stream(pointer: Any) -> list[Any]:
            pointer = builder.bitcast(pointer, at.type)
            return [pointer, *(builder.gep(pointer, [builder.mul(gap, I64(index))]) for index in range(1, streams))]

        starts = [builder.gep(inputs, [builder.mul(stride, I64(first))]) for first in range(0, tile.count, REACH)]
        end = builder.gep(at, [builder.mul(words, I64(PANEL * per_word))])
        first = [sums, at, builder.bitcast(ahead, I8.as_pointer()), *starts]
        before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        carried = sums, at, ahead, *starts = [builder.phi(value.type) for value in first]
        for _ in range(LINES):
            for line in each_stream(ahead):
                emit_prefetch(builder, line)
            ahead = builder.gep(ahead, [pace])
        weights = [read(builder, each, WORDS) for each in each_stream(at)]
        if panel.dtype.bitwidth == x.dtype.bitwidth:
            sums = _add_word(builder, sums, starts, stride, weights)
        else:  # a bfloat16 is the upper half of a float32
            seconds = [builder.gep(start, [I64(1)]) for start in starts]
            sums = _add_word(builder, sums, starts, stride, [builder.shl(each, WORDS(16)) for each in weights])
            sums = _add_word(builder, sums, seconds, stride, [builder.and_(each, WORDS(-1 << 16)) for each in weights])
        at = builder.gep(at, [I64(PANEL * per_word)])
        starts = [_opaque(builder, builder.gep(start, [I64(per_word)])) for start in starts]
        for phi, initial, following in zip(carried, first, [sums, at, ahead, *starts], strict=True):
            phi.add_incoming(initial, before)
            phi.add_incoming(following, loop)
        builder.cbranch(builder.icmp_unsigned("<", at, end), loop, after)
        builder.position_at_end(after)
        return sums

    return emits(tile(tile, x, types.int64, panel, gap, types.int64, ahead, types.int64), emit)


@intrinsic(prefer_literal=True)
def zeros(_: Any, rows: Any) -> Any:
    kind = types.UniTuple(VectorType(F32, PANEL), rows.literal_value)
    return emits(kind(rows), lambda *_: ir.ArrayType(kind.dtype.ir, kind.count)(None))


@intrinsic
def whole_sums(_: Any, tile: Any, starts: Any, stride: Any) -> Any:
    """A tile of integers as large as `tile`. Each row starts from the int32 in its row of `starts`."""
    kind = types.UniTuple(VectorType(I32, PANEL), tile.count)

    def emit(builder: Any, _: Any, at: Any, stride: Any) -> Any:
        empty = ir.ArrayType(WORDS, kind.count)(None)
        return _each_row(builder, empty, lambda index, _: _column(builder, at, stride, index, I32))

    return emits(kind(tile, starts, types.int64), emit)


@intrinsic
def add_scaled(_: Any, tile: Any, whole: Any, scales: Any, stride: Any) -> Any:
    """tile + whole * the float32 in each row of `scales`."""

    def emit(builder: Any, sums: Any, whole: Any, at: Any, stride: Any) -> Any:
        def change(index: int, row: Any) -> Any:
            floats = builder.sitofp(builder.extract_value(whole, index), row.type)
            return multiply_add(builder, floats, _column(builder, at, stride, index, F32), row)

        return _each_row(builder, sums, change)

    return emits(tile(tile, whole, scales, types.int64), emit)


@intrinsic
def store_tile(_: Any, out: Any, stride: Any, tile: Any) -> Any:
    def emit(builder: Any, at: Any, stride: Any, sums: Any) -> None:
        for index in range(tile.count):
            write(builder, builder.gep(at, [builder.mul(stride, I64(index))]), builder.extract_value(sums, index))

    return emits(types.void(out, types.int64, tile), emit)


def on_tile(function: Any) -> Any:
    """Turns function(empty tile, ...) into function(rows, ...), which takes the smallest tile that holds the rows.

    The tile may read and write up to ROWS rows, so every buffer has room for them.
    """
    half = ROWS // 2

    @device
    def fitted(rows: int, *arguments: Any) -> None:
        if rows > half:
            function(zeros(ROWS), *arguments)
        elif rows > 1:
            function(zeros(half), *arguments)
        else:
            function(zeros(1), *arguments)

    return fitted
