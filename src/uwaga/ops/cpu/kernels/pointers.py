"""Typed pointers as Numba values, and what kernels are written with besides vectors."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from uwaga.ops.cpu.layout import Matrix, Pointer, Share

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

device: Callable[[Callable[..., Any]], Any] = njit(
    error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)
"""Marks a kernel or a function that kernels call. It is compiled for each set of argument types."""


class PointerType(types.CPointer):
    """Indexes like an array, and `pointer + n` moves by n elements."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


register_model(PointerType)(models.PointerModel)


@type_callable(operator.add)
def _type_step(_: Any) -> Any:
    return lambda start, step: start if isinstance(start, PointerType) and isinstance(step, types.Integer) else None


@lower_builtin(operator.add, PointerType, types.Integer)
def _lower_step(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.int64)])


def emits(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic's result: its signature, and emit(builder, *arguments) to write its code."""
    return signature, lambda context, builder, _, values: emit(builder, *values)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _caster(dtype: Any) -> Any:
    kind = PointerType(dtype)

    @intrinsic
    def cast(_: Any, pointer: Any) -> Any:
        return kind(pointer), lambda context, builder, _, values: builder.bitcast(*values, context.get_value_type(kind))

    return cast


as_floats, as_words, as_bytes = _caster(types.float32), _caster(types.int32), _caster(types.int8)


@intrinsic
def like_elements(_: Any, pointer: Any, example: Any) -> Any:
    """The same address, as a pointer to the example's kind of element."""
    return emits(example(pointer, example), lambda builder, at, other: builder.bitcast(at, other.type))


@intrinsic
def present(_: Any, pointer: Any) -> Any:
    return emits(types.boolean(pointer), cgutils.is_not_null)


@intrinsic
def per_word(_: Any, pointer: Any) -> Any:
    """How many of a pointer's elements fill 32 bits."""
    return emits(types.int64(pointer), lambda *_: I64(32 // pointer.dtype.bitwidth))


@intrinsic(prefer_literal=True)
def local_floats(_: Any, count: Any) -> Any:
    """Room on the caller's stack."""

    def emit(builder: Any, _: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), count.literal_value))
        room.align = 64
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return emits(PointerType(types.float32)(count), emit)


def emit_prefetch(builder: Any, at: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(at, I8.as_pointer()), I32(0), I32(3), I32(1))


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Asks for a cache line. Any address will do: this never faults."""

    return emits(types.void(pointer), emit_prefetch)


def by_element(int8: Any, floats: Any) -> Any:
    """One of two device functions, chosen while compiling by what the first argument points to."""

    @intrinsic
    def chosen(typing: Any, *arguments: Any) -> Any:
        function = types.Dispatcher(int8 if arguments[0].dtype.bitwidth == 8 else floats)
        inner = typing.resolve_function_type(function, arguments, {})

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return context.get_function(function, inner)(builder, cgutils.unpack_tuple(builder, values[0]))

        return inner.return_type(types.StarArgTuple.from_types(inner.args)), emit

    return chosen


@device
def row(matrix: Matrix, index: int) -> Pointer:
    return matrix.data + index * matrix.stride


@device
def rows_from(matrix: Matrix, index: int) -> Matrix:
    return Matrix(row(matrix, index), matrix.stride, matrix.width)


@device
def portion(share: Share, jobs: int) -> tuple[int, int]:
    """Where this call's run of the jobs begins and ends."""
    return jobs * share.part // share.parts, jobs * (share.part + 1) // share.parts
