"""Attention over pages: one kernel stores a step's keys and values, and one reads them. Both apply rotary positions.

Keys are panels whose channels are tokens, and values are panels whose channels are dimensions, so scoring and
mixing are both the tile product that weights use. No slot past a sequence's end ever reaches a result.
"""

import numpy as np

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.kernels.access import load, load_some, store, store_in_words, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, exp2
from uwaga.ops.cpu.kernels.pointers import as_words, device, local_floats, per_word, present, row
from uwaga.ops.cpu.kernels.tiles import WORD_ROW, Tile, accumulate, on_tile, store_tile
from uwaga.ops.cpu.kernels.vectors import fma, lane_numbers, larger, largest, magnitude, splat, total, where
from uwaga.ops.cpu.layout import Cache, Matrix, Pointer, Scoring, Sequences, Share
from uwaga.ops.cpu.target import PANEL, ROWS

SUMS = ROWS * PANEL


@device
def _prepare(out: Pointer, head: Pointer, size: int, turns: Matrix, token: int, factor: float) -> None:
    """Writes a head, rotated if there are turns, times a factor. What fills its last word is zero."""
    if not present(turns.data):
        for at in range(0, size, PANEL):
            store(out + at, load_some(head + at, PANEL, size - at) * factor)
        return
    half, turn = size // 2, row(turns, token)
    for at in range(0, half, PANEL):
        count = half - at
        sin, cos = load_some(turn + at, PANEL, count), load_some(turn + (half + at), PANEL, count)
        first, second = load_some(head + at, PANEL, count), load_some(head + (half + at), PANEL, count)
        store_some(out + at, (first * cos - second * sin) * factor, count)
        store_some(out + (half + at), (second * cos + first * sin) * factor, count)


@device
def _keys(cache: Cache, page: int, head: int) -> Pointer:
    return row(cache.pages, page) + head * 2 * PAGE * cache.padded


@device
def _values(cache: Cache, page: int, head: int) -> Pointer:
    return _keys(cache, page, head) + PAGE * cache.padded


@device
def remember(
    share: Share, sequences: Sequences, keys: Matrix, values: Matrix, turns: Matrix, cache: Cache, scratch: Matrix
) -> None:
    """Each job is one head of one sequence in one page, so no two threads write to the same word."""
    key, size, job = row(scratch, share.worker), cache.size, 0
    pair = per_word(key)
    for sequence in range(sequences.number[0]):
        first, last = sequences.first_rows[sequence], sequences.first_rows[sequence + 1]
        start, end = sequences.positions[first], sequences.positions[last - 1] + 1
        for number in range(start // PAGE, (end + PAGE - 1) // PAGE):
            page = row(sequences.pages, sequence)[number]
            for head in range(cache.heads):
                job += 1
                if (job - 1) % share.parts != share.part:
                    continue
                for position in range(max(start, number * PAGE), min(end, (number + 1) * PAGE)):
                    token, slot = first + position - start, position % PAGE
                    _prepare(key, row(keys, token) + head * size, size, turns, token, np.float32(1))
                    column = as_words(_keys(cache, page, head) + slot // PANEL * PANEL * cache.padded) + slot % PANEL
                    for word in range((size + pair - 1) // pair):
                        column[word * PANEL] = as_words(key)[word]
                    for at in range(0, size, PANEL):
                        words = _values(cache, page, head) + (at * PAGE + slot // pair * pair * PANEL)
                        value = load_some(row(values, token) + (head * size + at), PANEL, size - at)
                        store_in_words(words, slot % pair, value)


@on_tile
@device
def _score(
    tile: Tile, queries: Matrix, cache: Cache, pages: Pointer, head: int, begin: int, end: int, out: Matrix
) -> None:
    pair = per_word(cache.pages.data)
    words = (cache.size + pair - 1) // pair
    for at in range(begin, end, PANEL):
        number, within = at // PAGE, at % PAGE * cache.padded
        keys = _keys(cache, pages[number], head) + within
        following = (
            _keys(cache, pages[number + 1], head)
            if (number + 1) * PAGE < end
            else _values(cache, pages[begin // PAGE], head)
        )
        sums = accumulate(tile, queries.data, queries.stride, keys, words, following + within, WORD_ROW)
        store_tile(out.data + at, out.stride, sums)


@on_tile
@device
def _mix(
    tile: Tile, weights: Matrix, cache: Cache, pages: Pointer, head: int, begin: int, end: int, at: int, out: Pointer
) -> None:
    """Sums the PANEL dimensions from `at` of the values."""
    pair = per_word(cache.pages.data)
    for start in range(begin, end, PAGE):
        number, words = start // PAGE, (min(PAGE, end - start) + pair - 1) // pair
        values = _values(cache, pages[number], head) + at * PAGE
        following = (
            _values(cache, pages[number + 1], head) + at * PAGE
            if start + PAGE < end
            else _values(cache, pages[begin // PAGE], head) + (at + PANEL) * PAGE
        )
        tile = accumulate(tile, weights.data + start, weights.stride, values, words, following, WORD_ROW)
    store_tile(out, PANEL, tile)


@device
def _visible(scoring: Scoring, position: int, length: int) -> tuple[int, int]:
    last = position + 1 if scoring.causal else min(length, position + scoring.window)
    return max(0, position - scoring.window + 1), last


@device
def _weigh(
    scores: Pointer, weights: Pointer, begin: int, end: int, visible: tuple[int, int], position: int, slope: float
) -> np.float32:
    """A softmax in base 2 over the visible scores. Returns what to multiply the weights by for a sum of 1."""
    tops, sums = splat(-np.inf, PANEL), splat(0, PANEL)
    for at in range(begin, end, PANEL):
        values = load(scores + at, PANEL)
        if at < visible[0] or at + PANEL > visible[1] or slope != 0:
            lanes = lane_numbers(PANEL)
            values = fma(magnitude(lanes + (at - position)), -slope, values)
            values = where(lanes < visible[0] - at, -np.inf, where(lanes < visible[1] - at, values, -np.inf))
            store(scores + at, values)
        tops = larger(tops, values)
    top = largest(tops)
    for at in range(begin, end, PANEL):
        values = exp2(load(scores + at, PANEL) - top)
        sums += values
        store(weights + at, values)
    return np.float32(1) / total(sums)


@device
def _own(scratch: Matrix, share: Share) -> Matrix:
    return Matrix(row(scratch, share.worker * ROWS), scratch.stride, scratch.width)


@device
def attend(
    share: Share,
    sequences: Sequences,
    queries: Matrix,
    turns: Matrix,
    cache: Cache,
    scoring: Scoring,
    scratch: tuple[Matrix, Matrix, Matrix],
    out: Matrix,
) -> None:
    """Each job is a tile of queries that share one head of keys: the heads of its group, then the next token's."""
    prepared, scores, weights = _own(scratch[0], share), _own(scratch[1], share), _own(scratch[2], share)
    sums, inverses = local_floats(SUMS), local_floats(ROWS)
    size, job = cache.size, share.part
    group = queries.width // size // cache.heads
    for sequence in range(sequences.number[0]):
        first, last = sequences.first_rows[sequence], sequences.first_rows[sequence + 1]
        start, length = sequences.positions[first], sequences.positions[last - 1] + 1
        pages, asked = row(sequences.pages, sequence), (last - first) * group
        tiles = (asked + ROWS - 1) // ROWS
        while job < tiles * cache.heads:  # jobs are dealt in turn, since later tokens cost more
            head, query = job // tiles, job % tiles * ROWS
            count, offset, member = min(ROWS, asked - query), query // group, query % group
            begin = _visible(scoring, start + offset, length)[0] // PAGE * PAGE
            end = _visible(scoring, start + (query + count - 1) // group, length)[1]
            token, own = offset, member
            for index in range(count):
                source = row(queries, first + token) + (head * group + own) * size
                _prepare(row(prepared, index), source, size, turns, first + token, scoring.scale * np.float32(LOG2_E))
                token, own = (token, own + 1) if own + 1 < group else (token + 1, 0)
            _score(count, prepared, cache, pages, head, begin, end, scores)
            token, own = offset, member
            for index in range(count):
                slope = scoring.slopes[head * group + own] * LOG2_E if present(scoring.slopes) else 0.0
                visible = _visible(scoring, start + token, length)
                inverses[index] = _weigh(
                    row(scores, index), row(weights, index), begin, end, visible, start + token, slope
                )
                token, own = (token, own + 1) if own + 1 < group else (token + 1, 0)
            for at in range(0, size, PANEL):
                _mix(count, weights, cache, pages, head, begin, end, at, sums)
                token, own = offset, member
                for index in range(count):
                    target = row(out, first + token) + ((head * group + own) * size + at)
                    store_some(target, load(sums + index * PANEL, PANEL) * inverses[index], size - at)
                    token, own = (token, own + 1) if own + 1 < group else (token + 1, 0)
            job += share.parts
        job -= tiles * cache.heads
