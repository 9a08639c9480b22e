"""Loads and stores of vectors. Memory holds float32, bfloat16 or bytes; the pointer's type says which.

uint16 stands for bfloat16, and uint8 for a signed byte with 128 added.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from uwaga.ops.cpu.kernels.pointers import I8, I32, I64, call, emits
from uwaga.ops.cpu.kernels.vectors import F32, ROUNDER, VectorType, like, repeat
from uwaga.ops.cpu.target import TARGET

I16 = ir.IntType(16)


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


BF16 = _Bfloat()


def read(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _widen(builder: Any, value: Any, dtype: Any) -> Any:
    if dtype == types.uint16:
        return builder.bitcast(
            builder.shl(builder.zext(value, like(value, I32)), like(value, I32)(16)), like(value, F32)
        )
    if dtype == types.uint8:
        value = builder.xor(value, value.type(-128))
    return value if dtype == types.float32 else builder.sitofp(value, like(value, F32))


def _narrow(builder: Any, value: Any, dtype: Any) -> Any:
    """Rounds to nearest, ties to even."""
    whole = like(value, I32)
    if dtype == types.float32:
        return value
    if dtype != types.uint16:
        rounder = value.type(ROUNDER + (128 if dtype == types.uint8 else 0))
        return builder.trunc(builder.bitcast(builder.fadd(value, rounder), whole), like(value, I8))
    if TARGET.multiplies_bfloat16:
        return builder.bitcast(builder.fptrunc(value, like(value, BF16)), like(value, I16))
    bits = builder.bitcast(value, whole)
    half = builder.add(builder.and_(builder.lshr(bits, whole(16)), whole(1)), whole(0x7FFF))
    bits = builder.select(builder.fcmp_unordered("uno", value, value), whole(0x7FC00000), builder.add(bits, half))
    return builder.trunc(builder.lshr(bits, whole(16)), like(value, I16))


def _whole_or_part(builder: Any, count: Any, lanes: int, whole: Callable[[], Any], part: Callable[[Any], Any]) -> Any:
    """Emits whole() for a full vector, and part(mask) for the tail of a row."""
    results = []
    with builder.if_else(builder.icmp_signed(">=", count, I64(lanes)), likely=True) as (full, short):
        with full:
            results.append((whole(), builder.block))
        with short:
            numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
            mask = builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, I32), lanes))
            results.append((part(mask), builder.block))
    if results[0][0] is None:
        return None
    merged = builder.phi(results[0][0].type)
    for result in results:
        merged.add_incoming(*result)
    return merged


def _masked(name: str, kind: Any) -> str:
    return f"llvm.masked.{name}.v{kind.count}{kind.element.intrinsic_name}.p0"


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, lanes: Any) -> Any:
    def emit(builder: Any, at: Any, _: Any) -> Any:
        return _widen(builder, read(builder, at, ir.VectorType(at.type.pointee, lanes.literal_value)), pointer.dtype)

    return emits(VectorType(F32, lanes.literal_value)(pointer, lanes), emit)


@intrinsic(prefer_literal=True)
def load_some(_: Any, pointer: Any, lanes: Any, count: Any) -> Any:
    """Reads at most `count` floats. The other lanes are zero."""

    def emit(builder: Any, at: Any, _: Any, count: Any) -> Any:
        kind = ir.VectorType(at.type.pointee, lanes.literal_value)
        value = _whole_or_part(
            builder,
            count,
            kind.count,
            lambda: read(builder, at, kind),
            lambda mask: call(builder, _masked("load", kind), kind, at, I32(1), mask, kind(None)),
        )
        return _widen(builder, value, pointer.dtype)

    return emits(VectorType(F32, lanes.literal_value)(pointer, lanes, types.int64), emit)


@intrinsic
def store(_: Any, pointer: Any, vector: Any) -> Any:
    def emit(builder: Any, at: Any, value: Any) -> None:
        write(builder, at, _narrow(builder, value, pointer.dtype))

    return emits(types.void(pointer, vector), emit)


@intrinsic
def store_some(_: Any, pointer: Any, vector: Any, count: Any) -> Any:
    """Writes at most `count` lanes."""

    def emit(builder: Any, at: Any, value: Any, count: Any) -> None:
        value = _narrow(builder, value, pointer.dtype)
        _whole_or_part(
            builder,
            count,
            vector.lanes,
            lambda: write(builder, at, value),
            lambda mask: call(builder, _masked("store", value.type), ir.VoidType(), value, at, I32(1), mask),
        )

    return emits(types.void(pointer, vector, types.int64), emit)


@intrinsic
def store_in_words(_: Any, pointer: Any, place: Any, vector: Any) -> Any:
    """Puts each lane in a word of its own, as that word's element number `place`, and clears the elements after it."""

    def emit(builder: Any, at: Any, place: Any, value: Any) -> None:
        value, words = _narrow(builder, value, pointer.dtype), like(value, I32)
        if pointer.dtype == types.float32:
            write(builder, at, value)
            return
        bits = builder.zext(value, words)
        second = builder.or_(builder.and_(read(builder, at, words), words(0xFFFF)), builder.shl(bits, words(16)))
        write(builder, at, builder.select(builder.icmp_signed("==", place, I64(0)), bits, second))

    return emits(types.void(pointer, types.int64, vector), emit)


@intrinsic(prefer_literal=True)
def load_from_words(_: Any, pointer: Any, place: Any, lanes: Any) -> Any:
    """Element number `place` of each of some words."""
    kind = VectorType(F32, lanes.literal_value)

    def emit(builder: Any, at: Any, place: Any, _: Any) -> Any:
        bits = read(builder, at, words := ir.VectorType(I32, kind.lanes))
        if pointer.dtype != types.float32:
            first, second = builder.shl(bits, words(16)), builder.and_(bits, words(-1 << 16))
            bits = builder.select(builder.icmp_signed("==", place, I64(0)), first, second)
        return builder.bitcast(bits, kind.ir)

    return emits(kind(pointer, types.int64, lanes), emit)
