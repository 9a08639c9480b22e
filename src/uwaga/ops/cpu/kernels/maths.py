"""Exponentials and activation functions, on vectors."""

import math

from uwaga.ops.cpu.kernels.pointers import device
from uwaga.ops.cpu.kernels.vectors import ROUNDER, Vector, fma, magnitude, two_to_the, where
from uwaga.ops.cpu.layout import Act

LOG2_E = math.log2(math.e)
BIASED = ROUNDER + 127  # rounds a power of two, and leaves its exponent's field in the low bits
TANH_SLOPE = 2 * math.sqrt(2 / math.pi)


@device
def exp2(x: Vector) -> Vector:
    """2**x for x up to 127, to a relative error of about 2e-7. It is exactly 0 from -127 down, and NaN for NaN."""
    return _exp2_in_range(where(x < -127, -127, x))


@device
def _exp2_in_range(x: Vector) -> Vector:
    rounded = x + BIASED
    rest = x - (rounded - BIASED)
    series = fma(fma(fma(rest, 0.00132647271, 0.00967151286), rest, 0.0555073375), rest, 0.240222421)
    return fma(fma(series, rest, 0.693146978), rest, 1) * two_to_the(rounded)


@device
def _tail(size: Vector) -> Vector:
    """P(Z > size) for a size from 0 to 6, by a fit to its logarithm that errs by 2e-7 in GELU."""
    series = fma(fma(fma(size, 2.70340637e-5, -7.15639748e-4), size, 7.90271459e-3), size, -5.31336185e-2)
    return _exp2_in_range(fma(fma(fma(series, size, -0.4589808), size, -1.15113303), size, -1))


@device
def activate(x: Vector, activation: int) -> Vector:
    if activation == Act.none:
        return x
    if activation == Act.relu:
        return where(x < 0, 0, x)
    if activation == Act.relu_squared:
        return where(x < 0, 0, x * x)
    if activation == Act.rough_gelu:  # x P(Z < x), by an odd polynomial that reaches 0 and 1 at -3.9 and 3.9
        inner = where(x < 3.9, where(x > -3.9, x, -3.9), 3.9)
        square = inner * inner
        series = fma(fma(fma(square, 2.7638328e-8, -1.84338688e-6), square, 5.27653174e-5), square, -8.60392567e-4)
        series = fma(fma(fma(series, square, 8.99823961e-3), square, -6.50801794e-2), square, 0.398267539)
        return x * fma(series, inner, 0.5)
    if activation == Act.gelu:  # relu(x) - |x| P(Z > |x|)
        size = where(magnitude(x) < 6, magnitude(x), 6)
        return fma(0 - size, _tail(size), where(x < 0, 0, x))
    if activation == Act.tanh:
        fall = exp2(magnitude(x) * (-2 * LOG2_E))
        return where(x < 0, fall - 1, 1 - fall) / (1 + fall)
    gate = x * fma(x * x, TANH_SLOPE * 0.044715, TANH_SLOPE) if activation == Act.gelu_tanh else x
    exponent = gate * -LOG2_E
    below = 1 + exp2(where(exponent > 100, 100, exponent))
    return 1 / below if activation == Act.sigmoid else x / below  # both of the rest are x * sigmoid(gate)


@device
def derivative(x: Vector, activation: int) -> Vector:
    """Of any activation that a layer can name."""
    if activation == Act.relu:
        return where(x > 0, 1, x * 0)
    if activation == Act.relu_squared:
        return where(x < 0, 0, x + x)
    if activation == Act.gelu:
        tail = _tail(where(magnitude(x) < 6, magnitude(x), 6))
        return fma(x * math.tau**-0.5, exp2(x * x * (-LOG2_E / 2)), where(x < 0, tail, 1 - tail))
    if activation == Act.gelu_tanh:
        gate = activate(x * fma(x * x, TANH_SLOPE * 0.044715, TANH_SLOPE), Act.sigmoid.value)
        return gate * fma(x * fma(x * x, 3 * TANH_SLOPE * 0.044715, TANH_SLOPE), 1 - gate, 1)
    gate = activate(x + x if activation == Act.tanh else x, Act.sigmoid.value)
    if activation == Act.silu:
        return gate * fma(x, 1 - gate, 1)
    return gate * (1 - gate) * (4 if activation == Act.tanh else 1)


@device
def softplus(x: Vector) -> Vector:
    """relu(x) + log(1 + exp(-|x|)), where log(1 + e) is 2 artanh(e / (2 + e))."""
    fall = exp2(magnitude(x) * -LOG2_E)
    ratio = fall / (2 + fall)
    square = ratio * ratio
    series = fma(fma(fma(fma(square, 2 / 13, 2 / 11), square, 2 / 9), square, 2 / 7), square, 2 / 5)
    return fma(fma(fma(series, square, 2 / 3), square, 2), ratio, where(x < 0, 0, x))
