"""Attention over pages, a tile of queries at a time: score the keys, weigh the scores, mix the values."""

from typing import NamedTuple

import numpy as np

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.kernels.access import load, store, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, exp2
from uwaga.ops.cpu.kernels.paging import keys_in, pages_of, place_of, segment_bounds, values_in, write_head
from uwaga.ops.cpu.kernels.pointers import as_words, device, local_floats, per_word, portion, present, row
from uwaga.ops.cpu.kernels.tiles import STEP, SUMS, Tile, accumulate, on_tile, store_tile
from uwaga.ops.cpu.kernels.vectors import fma, lane_numbers, larger, largest, magnitude, splat, total, where
from uwaga.ops.cpu.layout import Cache, Matrix, Pointer, Scoring, Sequences, Share
from uwaga.ops.cpu.target import PANEL, ROWS


class Memory(NamedTuple):
    """What a tile reads: one head of one sequence, from a page's start at `begin` up to `end`."""

    cache: Cache
    pages: Pointer
    head: int
    begin: int
    end: int


class Queries(NamedTuple):
    """A tile's rows, as the token and the head of each."""

    rows: int
    tokens: Pointer
    heads: Pointer


@on_tile
@device
def _score(tile: Tile, queries: Matrix, memory: Memory, out: Matrix) -> None:
    cache, pages, head, begin, end = memory
    words = (cache.size + per_word(cache.pages.data) - 1) // per_word(cache.pages.data)
    for at in range(begin, end, PANEL):
        number, within = at // PAGE, at % PAGE * cache.padded
        if (number + 1) * PAGE < end:
            ahead = keys_in(cache, pages[number + 1], head)
        else:
            ahead = values_in(cache, pages[begin // PAGE], head)
        keys = keys_in(cache, pages[number], head) + within
        sums = accumulate(tile, queries.data, queries.stride, keys, None, words, ahead + within, STEP)
        store_tile(out.data + at, out.stride, sums)


@on_tile
@device
def _mix(tile: Tile, weights: Matrix, memory: Memory, at: int, out: Pointer) -> None:
    """Sums the PANEL dimensions from `at` of the values."""
    cache, pages, head, begin, end = memory
    pair = per_word(cache.pages.data)
    for start in range(begin, end, PAGE):
        number, words = start // PAGE, (min(PAGE, end - start) + pair - 1) // pair
        if start + PAGE < end:
            ahead = values_in(cache, pages[number + 1], head) + at * PAGE
        else:
            ahead = values_in(cache, pages[begin // PAGE], head) + (at + PANEL) * PAGE
        values = values_in(cache, pages[number], head) + at * PAGE
        tile = accumulate(tile, weights.data + start, weights.stride, values, None, words, ahead, STEP)
    store_tile(out, PANEL, tile)


@device
def _visible(scoring: Scoring, position: int, length: int) -> tuple[int, int]:
    last = position + 1 if scoring.causal else min(length, position + scoring.window)
    return max(0, position - scoring.window + 1), last


@device
def _weigh(
    scores: Pointer, weights: Pointer, memory: Memory, scoring: Scoring, head: int, token: int, position: int
) -> np.float32:
    """A softmax in base 2 over the visible scores. Returns what to multiply the weights by for a sum of 1."""
    tops, sums = splat(-np.inf, PANEL), splat(0, PANEL)
    visible = _visible(scoring, position, memory.end)
    slope = scoring.slopes[head] * LOG2_E if present(scoring.slopes) else 0.0
    place = scoring.places[token] if present(scoring.places) else scoring.biases.width // 2 - position
    biases = row(scoring.biases, head) + place
    for at in range(memory.begin, memory.end, PANEL):
        values = load(scores + at, PANEL)
        if present(scoring.biases.data):
            values = fma(load(biases + at, PANEL), LOG2_E, values)
            store(scores + at, values)
        if at < visible[0] or at + PANEL > visible[1] or slope != 0:
            lanes = lane_numbers(PANEL)
            values = fma(magnitude(lanes + (at - position)), -slope, values)
            values = where(lanes < visible[0] - at, -np.inf, where(lanes < visible[1] - at, values, -np.inf))
            store(scores + at, values)
        tops = larger(tops, values)
    top = largest(tops)
    for at in range(memory.begin, memory.end, PANEL):
        values = exp2(load(scores + at, PANEL) - top)
        sums += values
        store(weights + at, values)
    return np.float32(1) / total(sums)


@device
def _attend_tile(
    tile: Queries, sequences: Sequences, memory: Memory, scoring: Scoring, scratch: tuple[Matrix, ...], out: Matrix
) -> None:
    prepared, scores, weights = scratch
    sums, inverses, size = local_floats(SUMS), local_floats(ROWS), memory.cache.size
    _score(tile.rows, prepared, memory, scores)
    for index in range(tile.rows):
        position = sequences.positions[tile.tokens[index]]
        inverses[index] = _weigh(
            row(scores, index), row(weights, index), memory, scoring, tile.heads[index], tile.tokens[index], position
        )
    for at in range(0, size, PANEL):
        _mix(tile.rows, weights, memory, at, sums)
        for index in range(tile.rows):
            target = row(out, place_of(sequences, tile.tokens[index])) + (tile.heads[index] * size + at)
            store_some(target, load(sums + index * PANEL, PANEL) * inverses[index], size - at)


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
    own = _own(scratch[0], share), _own(scratch[1], share), _own(scratch[2], share)
    tokens, heads = as_words(local_floats(ROWS)), as_words(local_floats(ROWS))
    size, group, scale = cache.size, queries.width // cache.size // cache.heads, np.float32(scoring.scale * LOG2_E)
    whole, spent = 0, 0
    for sequence in range(sequences.number[0]):
        first, last, start, length = segment_bounds(sequences, sequence)
        for tile in range(((last - first) * group + ROWS - 1) // ROWS):
            whole += cache.heads * _cost(scoring, start, length, tile, ROWS / group)
    mine = portion(share, whole)
    for sequence in range(sequences.number[0]):
        first, last, start, length = segment_bounds(sequences, sequence)
        pages, asked, before = pages_of(sequences, sequence), (last - first) * group, spent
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
                    source = row(queries, place_of(sequences, first + token)) + heads[index] * size
                    write_head(row(own[0], index), source, size, turns, first + token, scale)
                    token, member = (token, member + 1) if member + 1 < group else (token + 1, 0)
                begin = _visible(scoring, sequences.positions[tokens[0]], length)[0] // PAGE * PAGE
                end = _visible(scoring, sequences.positions[tokens[count - 1]], length)[1]
                memory = Memory(cache, pages, head, begin, end)
                _attend_tile(Queries(count, tokens, heads), sequences, memory, scoring, own, out)
