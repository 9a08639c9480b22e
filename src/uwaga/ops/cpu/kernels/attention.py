"""Attention over pages: one kernel stores a step's keys and values, and one reads them. Both apply rotary positions.

Keys are panels whose channels are tokens, and values are panels whose channels are dimensions, so scoring and
mixing are both the tile product that weights use. No slot past a sequence's end ever reaches a result.
"""

import numpy as np

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.kernels.access import load, load_some, store, store_in_words, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, exp2
from uwaga.ops.cpu.kernels.pointers import as_words, device, local_floats, per_word, portion, present, row
from uwaga.ops.cpu.kernels.tiles import STEP, Tile, accumulate, on_tile, store_tile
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
def _extent(sequences: Sequences, sequence: int) -> tuple[int, int, int, int]:
    """Where a segment begins and ends among the rows, and then among its sequence's positions."""
    first, last = sequences.first_rows[sequence], sequences.first_rows[sequence + 1]
    return first, last, sequences.positions[first], sequences.positions[last - 1] + 1


@device
def remember(
    share: Share, sequences: Sequences, keys: Matrix, values: Matrix, turns: Matrix, cache: Cache, scratch: Matrix
) -> None:
    """Each job is one head of one sequence in one page, so no two threads write to the same word."""
    key, size = row(scratch, share.worker), cache.size
    pair, mine = per_word(key), portion(share, sequences.first_rows[sequences.number[0]] * cache.heads)
    for sequence in range(sequences.number[0]):
        first, _, start, length = _extent(sequences, sequence)
        for number in range(start // PAGE, (length + PAGE - 1) // PAGE):
            page, begin, end = (
                row(sequences.pages, sequence)[number],
                max(start, number * PAGE),
                min(length, (number + 1) * PAGE),
            )
            for head in range(cache.heads):
                if not mine[0] <= (first + begin - start) * cache.heads + head * (end - begin) < mine[1]:
                    continue
                for position in range(begin, end):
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
        sums = accumulate(tile, queries.data, queries.stride, keys, None, words, following + within, STEP)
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
        tile = accumulate(tile, weights.data + start, weights.stride, values, None, words, following, STEP)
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
def _cost(scoring: Scoring, start: int, length: int, tile: int, tokens_a_tile: float) -> int:
    """Roughly what a tile takes, in keys."""
    visible = _visible(scoring, start + int(tile * tokens_a_tile), length)
    return visible[1] - visible[0] + 2 * PAGE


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
    """Each job is a tile of queries that share one head of keys: the heads of its group, then the next token's.

    A part is a run of jobs of equal cost, so a thread mostly gets the rows that it has just projected.
    """
    prepared, scores, weights = _own(scratch[0], share), _own(scratch[1], share), _own(scratch[2], share)
    sums, inverses, tokens, heads = (
        local_floats(SUMS),
        local_floats(ROWS),
        as_words(local_floats(ROWS)),
        as_words(local_floats(ROWS)),
    )
    size, group = cache.size, queries.width // cache.size // cache.heads
    whole, spent = 0, 0
    for sequence in range(sequences.number[0]):
        first, last, start, length = _extent(sequences, sequence)
        for tile in range(((last - first) * group + ROWS - 1) // ROWS):
            whole += cache.heads * _cost(scoring, start, length, tile, ROWS / group)
    mine = portion(share, whole)
    for sequence in range(sequences.number[0]):
        first, last, start, length = _extent(sequences, sequence)
        pages, asked, before = row(sequences.pages, sequence), (last - first) * group, spent
        for head in range(cache.heads):  # outermost, so that one head's keys and values stay in the cache
            spent = before
            for query in range(0, asked, ROWS):
                cost = _cost(scoring, start, length, query // ROWS, ROWS / group)
                middle, spent = spent + head * cost + cost // 2, spent + cache.heads * cost
                if not mine[0] <= middle < mine[1]:
                    continue
                count, token, member = min(ROWS, asked - query), query // group, query % group
                for index in range(count):
                    tokens[index], heads[index] = first + token, head * group + member
                    source = row(queries, first + token) + heads[index] * size
                    _prepare(
                        row(prepared, index), source, size, turns, first + token, np.float32(scoring.scale * LOG2_E)
                    )
                    token, member = (token, member + 1) if member + 1 < group else (token + 1, 0)
                begin = _visible(scoring, sequences.positions[tokens[0]], length)[0] // PAGE * PAGE
                end = _visible(scoring, sequences.positions[tokens[count - 1]], length)[1]
                _score(count, prepared, cache, pages, head, begin, end, scores)
                for index in range(count):
                    position = sequences.positions[tokens[index]]
                    slope = scoring.slopes[heads[index]] * LOG2_E if present(scoring.slopes) else 0.0
                    visible = _visible(scoring, position, length)
                    inverses[index] = _weigh(
                        row(scores, index), row(weights, index), begin, end, visible, position, slope
                    )
                for at in range(0, size, PANEL):
                    _mix(count, weights, cache, pages, head, begin, end, at, sums)
                    for index in range(count):
                        target = row(out, tokens[index]) + (heads[index] * size + at)
                        store_some(target, load(sums + index * PANEL, PANEL) * inverses[index], size - at)
