"""Kernels that treat each row alone: norms, quantising, gathering and arithmetic."""

import math

import numpy as np

from uwaga.ops.cpu.kernels.access import load, load_some, store, store_some
from uwaga.ops.cpu.kernels.maths import activate
from uwaga.ops.cpu.kernels.pointers import as_floats, as_words, by_element, device, local_floats, portion, present, row
from uwaga.ops.cpu.kernels.vectors import (
    ROUNDER,
    Vector,
    fma,
    hadamard,
    higher_peak,
    lane_numbers,
    magnitude,
    neighbours,
    peak,
    splat,
    total,
    where,
)
from uwaga.ops.cpu.layout import BLOCK, GROUP, PAIRED, Matrix, Norm, Pointer, Share
from uwaga.ops.cpu.target import PANEL, TARGET

WEIGHT_OFFSET = 0 if TARGET.isa == "portable" else 128
LEVELS = 126 if PAIRED else 127  # even, so that two equal neighbours are exact
TINY = np.float32(1e-30)


@device
def moments_of(x: Pointer, width: int, norm: Norm) -> tuple[np.float32, np.float32]:
    """What a norm subtracts from a row, and then multiplies it by."""
    mean, sums, squares = np.float32(0), splat(0, BLOCK), splat(0, BLOCK)
    if not present(norm.gain):
        return mean, np.float32(1)
    if norm.centre:
        for at in range(0, width, BLOCK):
            sums += load_some(x + at, BLOCK, width - at)
        mean = total(sums) / np.float32(width)
    for at in range(0, width, BLOCK):
        values = load_some(x + at, BLOCK, width - at) - mean
        if width - at < BLOCK:
            values = where(lane_numbers(BLOCK) < width - at, values, 0)
        squares = fma(values, values, squares)
    return mean, np.float32(1) / math.sqrt(total(squares) / np.float32(width) + norm.eps)


@device
def _normed(x: Pointer, at: int, width: int, norm: Norm, moments: tuple[float, float]) -> Vector:
    """One block of a row. Gain and shift are padded with zeros, so all past the width is zero."""
    values = load_some(x + at, BLOCK, width - at)
    if present(norm.gain):
        values = (values - moments[0]) * moments[1] * load(norm.gain + at, BLOCK)
        if present(norm.shift):
            values += load(norm.shift + at, BLOCK)
    return values


@device
def _write_floats(out: Pointer, padded: int, x: Pointer, width: int, norm: Norm) -> None:
    moments = moments_of(x, width, norm)
    for at in range(0, padded, BLOCK):
        store_some(out + at, _normed(x, at, width, norm, moments), padded - at)


@device
def _write_int8(out: Pointer, padded: int, x: Pointer, width: int, norm: Norm) -> None:
    """The row's bytes; then for each group its scale, and the sum that cancels the offset of unsigned weights."""
    moments, mixed = moments_of(x, width, norm), local_floats(GROUP)
    for start in range(0, padded, GROUP):
        size, peaks, sums = min(GROUP, padded - start), splat(TINY, BLOCK), splat(0, BLOCK)
        for at in range(0, size, BLOCK):
            values = hadamard(_normed(x, start + at, width, norm, moments))
            peaks = higher_peak(peaks, magnitude(values))
            if PAIRED:
                peaks = higher_peak(peaks, magnitude(values + neighbours(values)))
            store(mixed + at, values)
        top = peak(peaks)
        for at in range(0, size, BLOCK):
            values = load(mixed + at, BLOCK) * (np.float32(LEVELS) / top)
            store(out + (start + at), values)
            sums += (values + ROUNDER) - ROUNDER
        notes = out + (padded + start // GROUP * 8)
        as_floats(notes)[0] = top * np.float32(1 / LEVELS)
        as_words(notes)[1] = -WEIGHT_OFFSET * np.int32(total(sums)) if top < np.inf else 0


write_row = by_element(int8=_write_int8, floats=_write_floats)


@device
def stage(share: Share, rows: Pointer, x: Matrix, heads: int, norm: Norm, out: Matrix, padded: int) -> None:
    """Writes each head of each row, normed if there is a norm, in `out`'s element type and `padded` long."""
    width = x.width // heads
    for job in range(*portion(share, rows[0] * heads)):
        index, head = job // heads, job % heads
        write_row(row(out, index) + head * padded, padded, row(x, index) + head * width, width, norm)


@device
def gather(share: Share, rows: Pointer, x: Matrix, picks: Pointer, out: Matrix) -> None:
    for index in range(*portion(share, rows[0])):
        source = row(x, picks[index])
        for at in range(0, x.width, PANEL):
            store_some(row(out, index) + at, load_some(source + at, PANEL, x.width - at), x.width - at)


@device
def regroup(share: Share, rows: Pointer, x: Matrix, picks: Matrix, mean: bool, out: Matrix) -> None:
    for index in range(*portion(share, rows[0])):
        for at in range(0, x.width, PANEL):
            sums, count = splat(0, PANEL), x.width - at
            for part in range(picks.width):
                pick = row(picks, index)[part]
                values = load_some(row(x, pick) + at, PANEL, count) if pick >= 0 else splat(0, PANEL)
                sums += values
                if not mean:
                    store_some(row(out, index) + (part * x.width + at), values, count)
            if mean:
                store_some(row(out, index) + at, sums / picks.width, count)


@device
def pointwise(
    share: Share, rows: Pointer, x: Matrix, activation: int, factor: float, times: Matrix, plus: Matrix, out: Matrix
) -> None:
    """activation(x) * factor * times + plus: the arithmetic that no product took in."""
    for index in range(*portion(share, rows[0])):
        for at in range(0, x.width, PANEL):
            count = x.width - at
            values = activate(load_some(row(x, index) + at, PANEL, count), activation) * factor
            if present(times.data):
                values *= load_some(row(times, index) + at, PANEL, count)
            if present(plus.data):
                values += load_some(row(plus, index) + at, PANEL, count)
            store_some(row(out, index) + at, values, count)


@device
def sinusoids(
    share: Share, rows: Pointer, positions: Pointer, frequencies: Pointer, amplitude: float, pairs: bool, out: Matrix
) -> None:
    waves = out.width // 2
    step, to_cosine = (2, 1) if pairs else (1, waves)
    for index in range(*portion(share, rows[0])):
        for wave in range(waves):
            angle = np.float32(positions[index]) * frequencies[wave]
            row(out, index)[wave * step] = amplitude * math.sin(angle)
            row(out, index)[wave * step + to_cosine] = amplitude * math.cos(angle)
