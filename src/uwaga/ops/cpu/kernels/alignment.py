"""Additive attention over a source's pages. Its scores are no product, so it uses no tiles."""

import numpy as np

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.kernels.access import load, load_from_words, store, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, activate, exp2
from uwaga.ops.cpu.kernels.paging import keys_in, pages_of, values_in
from uwaga.ops.cpu.kernels.pointers import device, per_word, portion, row
from uwaga.ops.cpu.kernels.vectors import fma, lane_numbers, larger, largest, splat, total, where
from uwaga.ops.cpu.layout import Act, Cache, Matrix, Pointer, Sequences, Share
from uwaga.ops.cpu.target import PANEL

TANH = Act.tanh.value


@device
def _align_row(
    query: Pointer, weight: Pointer, cache: Cache, pages: Pointer, length: int, scores: Pointer, out: Pointer
) -> None:
    pair, tops, masses = per_word(cache.pages.data), splat(-np.inf, PANEL), splat(0, PANEL)
    for at in range(0, length, PANEL):
        keys, sums = keys_in(cache, pages[at // PAGE], 0) + at % PAGE * cache.padded, splat(0, PANEL)
        for dimension in range(cache.size):
            key = load_from_words(keys + dimension // pair * pair * PANEL, dimension % pair, PANEL)
            sums = fma(activate(key + query[dimension], TANH), weight[dimension], sums)
        sums = where(lane_numbers(PANEL) < length - at, sums * LOG2_E, -np.inf)
        store(scores + at, sums)
        tops = larger(tops, sums)
    for at in range(0, length, PANEL):
        weights = exp2(load(scores + at, PANEL) - largest(tops))
        store(scores + at, weights)
        masses += weights
    for at in range(0, cache.size, PANEL):
        sums = splat(0, PANEL)
        for key in range(length):
            values = values_in(cache, pages[key // PAGE], 0) + (at * PAGE + key % PAGE // pair * pair * PANEL)
            sums = fma(load_from_words(values, key % pair, PANEL), scores[key], sums)
        store_some(out + at, sums / total(masses), cache.size - at)


@device
def align(
    share: Share, sequences: Sequences, queries: Matrix, weight: Pointer, cache: Cache, scratch: Matrix, out: Matrix
) -> None:
    first, last = portion(share, sequences.first_rows[sequences.number[0]])
    for sequence in range(sequences.number[0]):
        pages, length = pages_of(sequences, sequence), sequences.lengths[sequence]
        for index in range(max(first, sequences.first_rows[sequence]), min(last, sequences.first_rows[sequence + 1])):
            _align_row(row(queries, index), weight, cache, pages, length, row(scratch, share.worker), row(out, index))
