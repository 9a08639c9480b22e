"""Vectors of float32 as Numba values. They have arithmetic and comparisons, in which a number stands for all lanes.

Nothing here reorders arithmetic or assumes finite values, so results repeat bit for bit and NaN is never lost.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from uwaga.ops.cpu.kernels.pointers import I32, call, emits

Vector: TypeAlias = Any
F32, BIT = ir.FloatType(), ir.IntType(1)
ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to a whole number, and leaves that number in the low bits


class VectorType(types.Type):
    """Any number of lanes: LLVM splits a wide vector over registers."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.ir, self.lanes = ir.VectorType(element, lanes), lanes
        super().__init__(f"{element}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.ir)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    picks = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, one, one, [0] * lanes)


def like(vector: Any, element: Any) -> Any:
    """The IR type with a vector's lanes and another element."""
    return ir.VectorType(element, vector.type.count)


def multiply_add(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{x.type.count}f32", x.type, x, y, z)


def _lanewise(function: Any, emit: Callable[..., Any], element: Any = F32) -> None:
    """Gives `function` a meaning for any mix of vectors and numbers."""

    def typer(*kinds: Any) -> Any:
        lanes = {kind.lanes for kind in kinds if isinstance(kind, VectorType)}
        fits = len(lanes) == 1 and all(isinstance(kind, VectorType | types.Number) for kind in kinds)
        return VectorType(element, *lanes) if fits else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def spread(value: Any, kind: Any) -> Any:
            if isinstance(kind, VectorType):
                return value
            return repeat(builder, context.cast(builder, value, kind, types.float32), signature.return_type.lanes)

        return emit(builder, *map(spread, values, signature.args))

    if function.__module__ == "_operator":
        type_callable(function)(lambda _: lambda x, y: typer(x, y))
        for kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *kinds)(lower)
    else:
        type_callable(function)(lambda _: lambda x, y, z: typer(x, y, z))
        lower_builtin(function, types.Any, types.Any, types.Any)(lower)


def fma(x: Vector, y: Vector, z: Vector) -> Vector:
    """x * y + z, rounded once where the processor can."""


def where(mask: Vector, x: Vector, y: Vector) -> Vector:
    """x in the lanes where the mask holds, and y in the rest."""


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.fcmp_ordered(sign, x, y)


_lanewise(fma, multiply_add)
_lanewise(where, ir.IRBuilder.select)
for _operation, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _lanewise(getattr(operator, _operation), getattr(ir.IRBuilder, _instruction))
    _lanewise(getattr(operator, f"i{_operation}"), getattr(ir.IRBuilder, _instruction))
for _operation, _sign in (("lt", "<"), ("gt", ">"), ("ge", ">=")):
    _lanewise(getattr(operator, _operation), _comparison(_sign), BIT)


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    return emits(VectorType(F32, count)(types.float32, lanes), lambda builder, x, _: repeat(builder, x, count))


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    kind = VectorType(F32, lanes.literal_value)
    return emits(kind(lanes), lambda *_: kind.ir([float(lane) for lane in range(kind.lanes)]))


@intrinsic
def joined(_: Any, x: Any, y: Any) -> Any:
    """Both as one vector, so that the processor works on them in turns."""
    return emits(VectorType(F32, 2 * x.lanes)(x, y), lambda builder, a, b: shuffle(builder, a, b, range(2 * x.lanes)))


@intrinsic
def halves(_: Any, x: Any) -> Any:
    kind, half = types.UniTuple(VectorType(F32, x.lanes // 2), 2), x.lanes // 2

    def emit(builder: Any, value: Any) -> Any:
        return cgutils.pack_array(builder, [shuffle(builder, value, value, range(at, at + half)) for at in (0, half)])

    return emits(kind(x), emit)


@intrinsic
def neighbours(_: Any, x: Any) -> Any:
    """Swaps the lanes of each pair."""
    return emits(x(x), lambda builder, value: shuffle(builder, value, value, (lane ^ 1 for lane in range(x.lanes))))


@intrinsic
def magnitude(_: Any, x: Any) -> Any:
    return emits(x(x), lambda builder, value: call(builder, f"llvm.fabs.v{x.lanes}f32", x.ir, value))


@intrinsic
def anywhere(_: Any, mask: Any) -> Any:
    bits = ir.IntType(mask.lanes)
    return emits(types.boolean(mask), lambda builder, x: builder.icmp_unsigned("!=", builder.bitcast(x, bits), bits(0)))


@intrinsic
def two_to_the(_: Any, rounded: Any) -> Any:
    """2**n, given n + 127 + ROUNDER for a whole n from -127 (which gives 0) to 127."""

    def emit(builder: Any, value: Any) -> Any:
        whole = like(value, I32)
        return builder.bitcast(builder.shl(builder.bitcast(value, whole), whole(23)), value.type)

    return emits(rounded(rounded), emit)


@intrinsic
def hadamard(_: Any, x: Any) -> Any:
    """The Walsh-Hadamard transform of the lanes. Done twice, it multiplies by their number."""

    def emit(builder: Any, value: Any) -> Any:
        for bit in (1 << power for power in range(x.lanes.bit_length() - 1)):
            partners = shuffle(builder, value, value, (lane ^ bit for lane in range(x.lanes)))
            signs = x.ir([-1.0 if lane & bit else 1.0 for lane in range(x.lanes)])
            value = multiply_add(builder, value, signs, partners)
        return value

    return emits(x(x), emit)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _larger_bits(builder: Any, x: Any, y: Any) -> Any:
    bits = (builder.bitcast(each, like(x, I32)) for each in (x, y))
    return builder.bitcast(call(builder, f"llvm.smax.v{x.type.count}i32", like(x, I32), *bits), x.type)


def _pairwise(combine: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x, y: emits(x(x, x), combine))


def _reduction(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        while half := value.type.count // 2:
            value = combine(builder, *(shuffle(builder, value, value, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(value, I32(0))

    return intrinsic(lambda _, x: emits(types.float32(x), emit))


total = _reduction(ir.IRBuilder.fadd)
larger, largest = _pairwise(_larger), _reduction(_larger)
# For magnitudes. Their bits sort as they do, with NaN above all, so these two keep a NaN.
higher_peak, peak = _pairwise(_larger_bits), _reduction(_larger_bits)
