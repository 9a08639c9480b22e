"""Kernels that put weights into panels, and read a tied embedding back out of them."""

import numpy as np

from uwaga.ops.cpu.kernels.access import load, load_some, store, store_some
from uwaga.ops.cpu.kernels.pointers import as_words, device, per_word, portion, present, row
from uwaga.ops.cpu.kernels.vectors import hadamard, higher_peak, magnitude, peak, splat
from uwaga.ops.cpu.layout import BLOCK, Matrix, Panels, Pointer, Share
from uwaga.ops.cpu.target import LANES, PANEL


@device
def _place(weight: Panels, channel: int) -> int:
    """A channel's panel times PANEL, plus its lane."""
    if not weight.gated:
        return channel
    half, within = channel // weight.gated, channel % weight.gated
    return within // LANES * PANEL + half * LANES + within % LANES


@device
def _first_word(weight: Panels, place: int) -> Pointer:
    return as_words(row(weight.data, place // PANEL)) + place % PANEL


@device
def pack(
    share: Share,
    source: Pointer,
    shape: tuple[int, int],
    strides: tuple[int, int],
    first: int,
    smoothing: Pointer,
    weight: Panels,
    copies: Matrix,
    floats: Matrix,
    packed: Matrix,
) -> None:
    """Packs the rows of `source` as the channels from `first` on. The last three are each worker's scratch."""
    width, values, words = shape[1], row(floats, share.worker), row(packed, share.worker)
    for index in range(*portion(share, shape[0])):
        channel, place = source + index * strides[0], _place(weight, first + index)
        if strides[1] != 1:
            for at in range(width):
                row(copies, share.worker)[at] = channel[at * strides[1]]
            channel = row(copies, share.worker)
        if present(weight.scales):
            peaks = splat(1e-30, BLOCK)
            for at in range(0, width, BLOCK):
                block = load_some(channel + at, BLOCK, width - at)
                block = hadamard(block * load(smoothing + at, BLOCK) if present(smoothing) else block)
                peaks = higher_peak(peaks, magnitude(block))
                store(values + at, block)
            top = peak(peaks)
            weight.scales[place] = top / (127 * BLOCK)  # the two transforms of a product multiply it by BLOCK
            for at in range(0, width, BLOCK):
                store(words + at, load(values + at, BLOCK) * (np.float32(127) / top))
        else:
            for at in range(0, width, BLOCK):
                store(words + at, load_some(channel + at, BLOCK, width - at))
        column = _first_word(weight, place)
        for word in range(weight.inputs // per_word(words)):
            column[word * PANEL] = as_words(words)[word]


@device
def embed(
    share: Share,
    rows: Pointer,
    ids: Pointer,
    weight: Panels,
    smoothing: Pointer,
    packed: Matrix,
    out: Matrix,
) -> None:
    words = row(packed, share.worker)
    for index in range(*portion(share, rows[0])):
        column = _first_word(weight, ids[index])
        for word in range(weight.inputs // per_word(words)):
            as_words(words)[word] = column[word * PANEL]
        for at in range(0, out.width, BLOCK):
            block = load(words + at, BLOCK)
            if present(weight.scales):
                block = hadamard(block) * weight.scales[ids[index]]
            if present(smoothing):
                block /= load(smoothing + at, BLOCK)
            store_some(row(out, index) + at, block, out.width - at)
