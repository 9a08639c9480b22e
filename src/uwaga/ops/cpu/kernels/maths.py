"""Exponentials and activation functions, on vectors."""

import math

from uwaga.ops.cpu.kernels.pointers import device
from uwaga.ops.cpu.kernels.vectors import ROUNDER, Vector, fma, magnitude, two_to_the, where
from uwaga.ops.cpu.layout import Act

LOG2_E = math.log2(math.e)
TANH_SLOPE = 2 * math.sqrt(2 / math.pi)


@device
def exp2(x: Vector) -> Vector:
    """2**x for x up to 127, to a relative error of about 2e-7. It is exactly 0 from -127 down, and NaN for NaN."""
    x = where(x < -127, -127, x)
    rounded = x + ROUNDER
    rest = x - (rounded - ROUNDER)
    series = fma(fma(fma(rest, 0.00132647271, 0.00967151286), rest, 0.0555073375), rest, 0.240222421)
    return fma(fma(series, rest, 0.693146978), rest, 1) * two_to_the(rounded)


@device
def activate(x: Vector, activation: int) -> Vector:
    if activation == Act.none:
        return x
    if activation == Act.relu:
        return where(x < 0, 0, x)
    if activation == Act.gelu:  # by erfc, from Abramowitz and Stegun, 7.1.26
        t = 1 / fma(magnitude(x), 0.3275911 / math.sqrt(2), 1)
        series = fma(fma(fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592)
        tail = series * t * exp2(x * x * (-LOG2_E / 2)) * 0.5
        return x * where(x < 0, tail, 1 - tail)
    if activation == Act.tanh:
        fall = exp2(magnitude(x) * (-2 * LOG2_E))
        return where(x < 0, fall - 1, 1 - fall) / (1 + fall)
    gate = x * fma(x * x, TANH_SLOPE * 0.044715, TANH_SLOPE) if activation == Act.gelu_tanh else x
    exponent = gate * -LOG2_E
    return x / (1 + exp2(where(exponent > 100, 100, exponent)))  # both of the rest are x * sigmoid(gate)
