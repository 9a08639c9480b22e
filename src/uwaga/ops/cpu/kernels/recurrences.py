"""Recurrences in which each channel runs alone: one token's transition, and its gradient, for a stripe of channels.

`before` and `after` are the stripe's state, which may be in the same place. `terms` are its share of the weights.
Going back, `carried` comes in as the gradient of the state after, and leaves as that of the state before.
"""

from typing import Any, NamedTuple

import numpy as np

from uwaga.ops.batch import EMPTY
from uwaga.ops.cpu.kernels.access import load, load_some, store, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, activate, derivative, exp2, softplus
from uwaga.ops.cpu.kernels.pointers import device, portion, prefetch, row
from uwaga.ops.cpu.kernels.vectors import Vector, fma, larger, splat, total, where
from uwaga.ops.cpu.layout import CHUNK, STRIPE, Act, Carry, Matrix, Pointer, Share

BAND = 192 // STRIPE  # stripes whose states and terms stay in L1 from token to token
SILU, SIGMOID = Act.silu.value, Act.sigmoid.value
Matrices = tuple[Matrix, ...]


class Place(NamedTuple):
    token: int
    channel: int  # the stripe's first
    width: int
    depth: int
    before: Pointer
    after: Pointer
    terms: Pointer


class Gradients(NamedTuple):
    out: Matrix
    inputs: Matrices
    terms: Pointer
    carried: Pointer
    own_row: int  # where this part adds up what all channels share


@device
def _take(x: Matrix, at: Place, section: int) -> Vector:
    start = row(x, at.token) + (section * at.width + at.channel)
    for line in range(0, STRIPE, 16):
        prefetch(start + (2 * x.stride + line))
    return load_some(start, STRIPE, at.width - at.channel)


@device
def _give(out: Matrix | None, at: Place, section: int, values: Vector) -> None:
    if out is not None:
        store_some(row(out, at.token) + (section * at.width + at.channel), values, at.width - at.channel)


@device
def _get(stripes: Pointer, index: int) -> Vector:
    return load(stripes + index * STRIPE, STRIPE)


@device
def _set(stripes: Pointer, index: int, values: Vector) -> None:
    store(stripes + index * STRIPE, values)


@device
def _convolve(inputs: Matrices, at: Place, out: Matrix | None) -> None:
    """The terms are the taps, and then the bias."""
    x, sums = _take(inputs[0], at, 0), _get(at.terms, at.depth + 1)
    for tap in range(at.depth):
        sums = fma(_get(at.before, tap), _get(at.terms, tap), sums)
        _set(at.after, tap, _get(at.before, tap + 1) if tap + 1 < at.depth else x)
    _give(out, at, 0, activate(fma(x, _get(at.terms, at.depth), sums), SILU))


@device
def _convolve_back(inputs: Matrices, at: Place, to: Gradients) -> None:
    x = _take(inputs[0], at, 0)
    sums = fma(x, _get(at.terms, at.depth), _get(at.terms, at.depth + 1))
    for tap in range(at.depth):
        sums = fma(_get(at.before, tap), _get(at.terms, tap), sums)
    slope, later = _take(to.out, at, 0) * derivative(sums, SILU), splat(0, STRIPE)
    for tap in range(at.depth):
        _set(to.terms, tap, fma(slope, _get(at.before, tap), _get(to.terms, tap)))
        earlier, later = fma(slope, _get(at.terms, tap), later), _get(to.carried, tap)
        _set(to.carried, tap, earlier)
    _set(to.terms, at.depth, fma(slope, x, _get(to.terms, at.depth)))
    _set(to.terms, at.depth + 1, slope + _get(to.terms, at.depth + 1))
    _give(to.inputs[0], at, 0, fma(slope, _get(at.terms, at.depth), later))


@device
def _blend(inputs: Matrices, at: Place, out: Matrix | None) -> None:
    x, last = _take(inputs[0], at, 0), _get(at.before, 0)
    _set(at.after, 0, x)
    if out is not None:
        for section in range(out.width // at.width):
            _give(out, at, section, fma(_get(at.terms, section), x - last, last))


@device
def _blend_back(inputs: Matrices, at: Place, to: Gradients) -> None:
    change, own, earlier = _take(inputs[0], at, 0) - _get(at.before, 0), _get(to.carried, 0), splat(0, STRIPE)
    for section in range(to.out.width // at.width):
        slope, share = _take(to.out, at, section), _get(at.terms, section)
        own, earlier = fma(slope, share, own), fma(slope, 1 - share, earlier)
        _set(to.terms, section, fma(slope, change, _get(to.terms, section)))
    _set(to.carried, 0, earlier)
    _give(to.inputs[0], at, 0, own)


@device
def _scan(inputs: Matrices, at: Place, out: Matrix | None) -> None:
    """The terms are A, and then D."""
    x, step = _take(inputs[0], at, 0), softplus(_take(inputs[1], at, 0))
    write, read = row(inputs[2], at.token), row(inputs[3], at.token)
    added, exponent, y = x * step, step * LOG2_E, x * _get(at.terms, at.depth)
    for n in range(at.depth):
        held = fma(exp2(exponent * _get(at.terms, n)), _get(at.before, n), added * write[n])
        _set(at.after, n, held)
        y = fma(held, read[n], y)
    _give(out, at, 0, y * activate(_take(inputs[4], at, 0), SILU))


@device
def _scan_back(inputs: Matrices, at: Place, to: Gradients) -> None:
    x, raw, gate, slope = (
        _take(inputs[0], at, 0),
        _take(inputs[1], at, 0),
        _take(inputs[4], at, 0),
        _take(to.out, at, 0),
    )
    write, read, skip = row(inputs[2], at.token), row(inputs[3], at.token), _get(at.terms, at.depth)
    to_write, to_read = row(to.inputs[2], to.own_row), row(to.inputs[3], to.own_row)
    step, to_y = softplus(raw), slope * activate(gate, SILU)
    added, exponent, y, to_added, to_step = x * step, step * LOG2_E, x * skip, splat(0, STRIPE), splat(0, STRIPE)
    for n in range(at.depth):
        held, to_held = _get(at.after, n), fma(to_y, read[n], _get(to.carried, n))
        y, to_added = fma(held, read[n], y), fma(to_held, write[n], to_added)
        to_read[n] += total(to_y * held)
        to_write[n] += total(to_held * added)
        _set(to.carried, n, to_held)
    for n in range(at.depth):
        to_before = _get(to.carried, n) * exp2(exponent * _get(at.terms, n))
        to_exponent = to_before * _get(at.before, n)
        to_step = fma(to_exponent, _get(at.terms, n), to_step)
        _set(to.terms, n, fma(to_exponent, step, _get(to.terms, n)))
        _set(to.carried, n, to_before)
    _set(to.terms, at.depth, fma(to_y, x, _get(to.terms, at.depth)))
    _give(to.inputs[0], at, 0, fma(to_added, step, to_y * skip))
    _give(to.inputs[1], at, 0, fma(to_added, x, to_step) * activate(raw, SIGMOID))
    _give(to.inputs[4], at, 0, slope * y * derivative(gate, SILU))


@device
def _weights(top: Vector, key: Vector) -> tuple[Vector, Vector, Vector]:
    """Of the past and of a new key, over the exponential of the higher; and that higher one."""
    highest = larger(top, key)
    return exp2((top - highest) * LOG2_E), exp2((key - highest) * LOG2_E), highest


@device
def _past(at: Place) -> tuple[Vector, Vector, Vector]:
    weight = _get(at.before, 1)
    return _get(at.before, 0), weight, where(weight > 0, _get(at.before, 2), -np.inf)


@device
def _average(inputs: Matrices, at: Place, out: Matrix | None) -> None:
    """The terms are the rate, and the bonus."""
    key, value, (summed, weight, top) = _take(inputs[0], at, 0), _take(inputs[1], at, 0), _past(at)
    old, new, _ = _weights(top, key + _get(at.terms, 1))
    _give(out, at, 0, fma(old, summed, new * value) / fma(old, weight, new))
    old, new, top = _weights(top - _get(at.terms, 0), key)
    _set(at.after, 0, fma(old, summed, new * value))
    _set(at.after, 1, fma(old, weight, new))
    _set(at.after, 2, top)


@device
def _average_back(inputs: Matrices, at: Place, to: Gradients) -> None:
    """The top only rescales the rest of the state, so it counts as a constant."""
    key, value, (summed, weight, top) = _take(inputs[0], at, 0), _take(inputs[1], at, 0), _past(at)
    old, new, _ = _weights(top, key + _get(at.terms, 1))
    kept, stored, _ = _weights(top - _get(at.terms, 0), key)
    whole, to_summed, to_weight = fma(old, weight, new), _get(to.carried, 0), _get(to.carried, 1)
    mean, slope = fma(old, summed, new * value) / whole, _take(to.out, at, 0) / whole
    to_bonus = slope * new * (value - mean)
    _give(to.inputs[0], at, 0, fma(stored, fma(to_summed, value, to_weight), to_bonus))
    _give(to.inputs[1], at, 0, fma(stored, to_summed, slope * new))
    _set(to.terms, 0, _get(to.terms, 0) - kept * fma(to_summed, summed, to_weight * weight))
    _set(to.terms, 1, _get(to.terms, 1) + to_bonus)
    _set(to.carried, 0, fma(kept, to_summed, slope * old))
    _set(to.carried, 1, kept * to_weight - slope * old * mean)


def _kernels(transition: Any, gradient: Any) -> tuple[Any, Any]:
    """A part has some stripes of all the rows, so a row may read the slot that any earlier one has written."""

    @device
    def forward(share: Share, rows: Pointer, carry: Carry, inputs: Matrices, terms: Matrix, out: Matrix) -> None:
        width, size = inputs[0].width, carry.depth * STRIPE
        first, last = portion(share, (width + STRIPE - 1) // STRIPE)
        for band in range(first, last, BAND):
            for token in range(rows[0]):
                before, after = row(carry.slots, carry.reads[token]), row(carry.slots, carry.writes[token])
                for stripe in range(band, min(last, band + BAND)):
                    old, new = before + stripe * size, after + stripe * size
                    transition(
                        inputs, Place(token, stripe * STRIPE, width, carry.depth, old, new, row(terms, stripe)), out
                    )

    @device
    def backward(
        share: Share,
        rows: int,
        carry: Carry,
        inputs: Matrices,
        terms: Matrix,
        to_out: Matrix,
        to_inputs: Matrices,
        to_terms: Matrix,
        scratch: Matrix,
    ) -> None:
        """The rows that wrote one slot are a chunk. Its states are computed again, from the slot before it."""
        width, size, end = inputs[0].width, carry.depth * STRIPE, rows
        stripes = (width + STRIPE - 1) // STRIPE
        states = row(scratch, stripes + share.worker * (CHUNK + 1))  # the first rows carry each stripe's gradient
        while end:
            begin = end - 1
            while carry.reads[begin] == carry.writes[begin]:
                begin -= 1
            for stripe in range(*portion(share, stripes)):
                own, carried, channel = row(terms, stripe), row(scratch, stripe), stripe * STRIPE
                for n in range(carry.depth):
                    _set(states, n, _get(row(carry.slots, carry.reads[begin]) + stripe * size, n))
                    if end == rows or carry.reads[end] == EMPTY:
                        _set(carried, n, splat(0, STRIPE))
                for token in range(begin, end):
                    old = states + (token - begin) * size
                    transition(inputs, Place(token, channel, width, carry.depth, old, old + size, own), None)
                for token in range(end - 1, begin - 1, -1):
                    old = states + (token - begin) * size
                    to = Gradients(to_out, to_inputs, row(to_terms, stripe), carried, share.part * rows + token)
                    gradient(inputs, Place(token, channel, width, carry.depth, old, old + size, own), to)
            end = begin

    return forward, backward


convolve, convolve_back = _kernels(_convolve, _convolve_back)
blend, blend_back = _kernels(_blend, _blend_back)
scan, scan_back = _kernels(_scan, _scan_back)
average, average_back = _kernels(_average, _average_back)
