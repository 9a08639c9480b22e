"""Kernels for training that treat each row alone, on float32 or bfloat16."""

import math

import numpy as np

from uwaga.ops.cpu.kernels.access import load, load_some, store, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, activate, derivative, exp2
from uwaga.ops.cpu.kernels.pointers import device, portion, present, row
from uwaga.ops.cpu.kernels.rowwise import moments_of
from uwaga.ops.cpu.kernels.vectors import Vector, fma, lane_numbers, larger, largest, splat, total, where
from uwaga.ops.cpu.layout import Matrix, Norm, Pointer, Share
from uwaga.ops.cpu.target import PANEL

WIDE = 2 * PANEL


@device
def norm_back(share: Share, rows: int, x: Matrix, norm: Norm, to_out: Matrix, to_x: Matrix, sums: Matrix) -> None:
    """A part's row of `sums` gathers the gradient of the gain, and then that of the shift."""
    width, to_gain, to_shift = x.width, row(sums, share.part), row(sums, share.part) + sums.width // 2
    for index in range(*portion(share, rows)):
        mean, inverse = moments_of(row(x, index), width, norm)
        plain, along = splat(0, PANEL), splat(0, PANEL)
        for at in range(0, width, PANEL):
            unit = (load_some(row(x, index) + at, PANEL, width - at) - mean) * inverse
            slope = load_some(row(to_out, index) + at, PANEL, width - at)
            store(to_gain + at, fma(slope, unit, load(to_gain + at, PANEL)))
            store(to_shift + at, slope + load(to_shift + at, PANEL))
            slope *= load(norm.gain + at, PANEL)
            plain, along = plain + slope, fma(slope, unit, along)
        shift, pull = (
            total(plain) / np.float32(width) if norm.centre else np.float32(0),
            total(along) / np.float32(width),
        )
        for at in range(0, width, PANEL):
            unit = (load_some(row(x, index) + at, PANEL, width - at) - mean) * inverse
            slope = load_some(row(to_out, index) + at, PANEL, width - at) * load(norm.gain + at, PANEL)
            store_some(row(to_x, index) + at, (slope - fma(unit, pull, shift)) * inverse, width - at)


@device
def activation(share: Share, rows: int, x: Matrix, kind: int, out: Matrix) -> None:
    """If `x` is twice as wide as `out`, its first half gates its second."""
    for index in range(*portion(share, rows)):
        for at in range(0, out.width, WIDE):
            count = out.width - at
            values = activate(load_some(row(x, index) + at, WIDE, count), kind)
            if x.width > out.width:
                values *= load_some(row(x, index) + (out.width + at), WIDE, count)
            store_some(row(out, index) + at, values, count)


@device
def activation_back(share: Share, rows: int, x: Matrix, kind: int, to_out: Matrix, to_x: Matrix) -> None:
    width = to_out.width
    for index in range(*portion(share, rows)):
        for at in range(0, width, WIDE):
            count = width - at
            values, slope = load_some(row(x, index) + at, WIDE, count), load_some(row(to_out, index) + at, WIDE, count)
            if x.width > width:
                store_some(row(to_x, index) + (width + at), slope * activate(values, kind), count)
                slope *= load_some(row(x, index) + (width + at), WIDE, count)
            store_some(row(to_x, index) + at, slope * derivative(values, kind), count)


@device
def rotate(share: Share, rows: int, x: Matrix, turns: Matrix, sign: float, out: Matrix) -> None:
    half = turns.width // 2
    for index in range(*portion(share, rows)):
        for at in range(0, half, PANEL):
            count, turn = half - at, row(turns, index) + at
            sin, cos = load_some(turn, PANEL, count) * sign, load_some(turn + half, PANEL, count)
            for column in range(at, x.width, turns.width):
                source, target = row(x, index) + column, row(out, index) + column
                first, second = load_some(source, PANEL, count), load_some(source + half, PANEL, count)
                store_some(target, first * cos - second * sin, count)
                store_some(target + half, second * cos + first * sin, count)


@device
def drop(share: Share, rows: int, x: Matrix, mask: Pointer, starts: Pointer, plus: Matrix, out: Matrix) -> None:
    for index in range(*portion(share, rows)):
        for at in range(0, x.width, PANEL):
            count = x.width - at
            values = load_some(row(x, index) + at, PANEL, count) * load_some(mask + (starts[index] + at), PANEL, count)
            if present(plus.data):
                values += load_some(row(plus, index) + at, PANEL, count)
            store_some(row(out, index) + at, values, count)


@device
def _logits(logits: Pointer, at: int, width: int) -> Vector:
    values = load_some(logits + at, WIDE, width - at)
    return values if at + WIDE <= width else where(lane_numbers(WIDE) < width - at, values, -np.inf)


@device
def cross_entropy(share: Share, rows: int, logits: Matrix, targets: Pointer, smoothing: float, losses: Pointer) -> None:
    """Each row's loss. Its logits give way to their gradient."""
    width = logits.width
    even, peaked = smoothing / np.float32(width), np.float32(1) - smoothing
    for index in range(*portion(share, rows)):
        own, tops, sums, masses = row(logits, index), splat(-np.inf, WIDE), splat(0, WIDE), splat(0, WIDE)
        for at in range(0, width, WIDE):
            tops, sums = larger(tops, _logits(own, at, width)), sums + load_some(own + at, WIDE, width - at)
        top, right = largest(tops), total(load_some(own + targets[index], WIDE, 1))
        for at in range(0, width, WIDE):
            masses += exp2((_logits(own, at, width) - top) * LOG2_E)
        whole = top + math.log(total(masses))
        losses[index] = whole - peaked * right - even * total(sums)
        for at in range(0, width, WIDE):
            store_some(own + at, exp2((_logits(own, at, width) - whole) * LOG2_E) - even, width - at)
        store_some(own + targets[index], splat(math.exp(right - whole) - even - peaked, WIDE), 1)
