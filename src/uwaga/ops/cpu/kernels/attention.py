"""Attention over pages, a tile of queries at a time: score the keys, weigh the scores, mix the values."""

from typing import NamedTuple

import numpy as np

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.kernels.access import load, store, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, exp2
from uwaga.ops.cpu.kernels.paging import keys_in, pages_of, place_of, put_all, segment_bounds, values_in, write_head
from uwaga.ops.cpu.kernels.pointers import (
    as_words,
    device,
    like_elements,
    local_floats,
    per_word,
    portion,
    present,
    row,
    rows_from,
)
from uwaga.ops.cpu.kernels.tiles import STEP, SUMS, Tile, accumulate, on_tile, store_tile
from uwaga.ops.cpu.kernels.vectors import (
    fma,
    halves,
    joined,
    lane_numbers,
    larger,
    largest,
    magnitude,
    splat,
    total,
    where,
)
from uwaga.ops.cpu.layout import Cache, Matrix, Pointer, Scoring, Share, Work
from uwaga.ops.cpu.target import PANEL, ROWS

NEAR = 4  # pages, up to which all that a tile reads is fetched while the tile before it works


class Memory(NamedTuple):
    """What a tile reads: one head of one sequence, from a page's start at `begin` up to `end`."""

    cache: Cache
    pages: Pointer
    head: int
    begin: int
    end: int
    next_pages: Pointer  # the same for the next tile, if its `next_count` pages are to be fetched meanwhile
    next_head: int
    next_count: int


@on_tile
@device
def _score(tile: Tile, queries: Matrix, memory: Memory, out: Matrix) -> None:
    cache, pages, head, begin, end, next_pages, next_head, next_count = memory
    words = (cache.size + per_word(cache.pages.data) - 1) // per_word(cache.pages.data)
    for at in range(begin, end, PANEL):
        number, within = at // PAGE, at % PAGE * cache.padded
        if next_count:
            ahead = keys_in(cache, next_pages[min(number, next_count - 1)], next_head)
        elif (number + 1) * PAGE < end:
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
    cache, pages, head, begin, end, next_pages, next_head, next_count = memory
    pair = per_word(cache.pages.data)
    for start in range(begin, end, PAGE):
        number, words = start // PAGE, (min(PAGE, end - start) + pair - 1) // pair
        if next_count:
            ahead = values_in(cache, next_pages[min(number, next_count - 1)], next_head) + at * PAGE
        elif start + PAGE < end:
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
def _finish_scores(
    scores: Pointer, memory: Memory, scoring: Scoring, head: int, token: int, position: int
) -> np.float32:
    """Adds the biases, hides what is not visible, and returns the highest score."""
    tops, visible = splat(-np.inf, PANEL), _visible(scoring, position, memory.end)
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
    return largest(tops)


@device
def _weigh(scores: Matrix, weights: Matrix, memory: Memory, rows: int, tops: Pointer) -> None:
    """A softmax in base 2, two rows at a time. Each top gives way to what makes its row's weights sum to 1."""
    for one in range(0, rows, 2):
        two = min(one + 1, rows - 1)
        sums, other_sums, top, other_top = splat(0, PANEL), splat(0, PANEL), tops[one], tops[two]
        for at in range(memory.begin, memory.end, PANEL):
            values, others = halves(
                exp2(joined(load(row(scores, one) + at, PANEL) - top, load(row(scores, two) + at, PANEL) - other_top))
            )
            sums, other_sums = sums + values, other_sums + others
            store(row(weights, one) + at, values)
            store(row(weights, two) + at, others)
        tops[one], tops[two] = np.float32(1) / total(sums), np.float32(1) / total(other_sums)


@device
def _attend_tile(
    work: Work, sequence: int, head: int, query: int, memory: Memory, scratch: tuple[Matrix, ...], out: Matrix
) -> None:
    """For a tile of the queries that share one head of keys: the heads of its group, then the next token's."""
    (sequences, queries, _, _, turns, scoring), (prepared, scores, weights) = work, scratch
    sums, inverses, size = local_floats(SUMS), local_floats(ROWS), memory.cache.size
    tokens, heads, group = as_words(local_floats(ROWS)), as_words(local_floats(ROWS)), scoring.group
    first, last, _, length = segment_bounds(sequences, sequence)
    count = min(ROWS, (last - first) * group - query)
    token, member = (first + query // group, query % group) if group > 1 else (first + query, 0)
    for index in range(count):
        tokens[index], heads[index] = token, head * group + member
        source = row(queries, place_of(sequences, token)) + heads[index] * size
        write_head(row(prepared, index), source, size, turns, token, np.float32(scoring.scale * LOG2_E))
        token, member = (token, member + 1) if member + 1 < group else (token + 1, 0)
    begin = _visible(scoring, sequences.positions[tokens[0]], length)[0] // PAGE * PAGE
    end = _visible(scoring, sequences.positions[tokens[count - 1]], length)[1]
    memory = Memory(
        memory.cache, memory.pages, memory.head, begin, end, memory.next_pages, memory.next_head, memory.next_count
    )
    _score(count, prepared, memory, scores)
    for index in range(count):
        position = sequences.positions[tokens[index]]
        inverses[index] = _finish_scores(row(scores, index), memory, scoring, heads[index], tokens[index], position)
    _weigh(scores, weights, memory, count, inverses)
    for at in range(0, size, PANEL):
        _mix(count, weights, memory, at, sums)
        for index in range(count):
            target = row(out, place_of(sequences, tokens[index])) + (heads[index] * size + at)
            store_some(target, load(sums + index * PANEL, PANEL) * inverses[index], size - at)


@device
def _own(scratch: Matrix, share: Share) -> Matrix:
    return rows_from(scratch, share.worker * ROWS)


@device
def _cost(scoring: Scoring, start: int, length: int, tile: int) -> int:
    """Roughly what a tile takes, in keys."""
    visible = _visible(scoring, start + int(tile * (ROWS / scoring.group)), length)
    return visible[1] - visible[0] + 2 * PAGE


@device
def attend(share: Share, work: Work, cache: Cache, scratch: tuple[Matrix, Matrix, Matrix], out: Matrix) -> None:
    """Attention over the pool's pages. Each job is a tile, and one that has a head to itself first stores its keys.

    A part is a run of jobs of equal cost, so a thread mostly gets the rows that it has just projected.
    """
    own = _own(scratch[0], share), _own(scratch[1], share), _own(scratch[2], share)
    sequences, scoring, whole, spent = work.sequences, work.scoring, 0, 0
    for sequence in range(sequences.number[0]):
        first, last, start, length = segment_bounds(sequences, sequence)
        for tile in range(((last - first) * scoring.group + ROWS - 1) // ROWS):
            whole += cache.heads * _cost(scoring, start, length, tile)
    mine = portion(share, whole)
    for sequence in range(sequences.number[0]):
        first, last, start, length = segment_bounds(sequences, sequence)
        pages, asked, before = pages_of(sequences, sequence), (last - first) * scoring.group, spent
        if before >= mine[1]:
            break
        for head in range(cache.heads):  # outermost, so that one head's keys and values stay in the cache
            spent = before
            for query in range(0, asked, ROWS):
                cost = _cost(scoring, start, length, query // ROWS)
                middle, spent = spent + head * cost + cost // 2, spent + cache.heads * cost
                if not mine[0] <= middle < mine[1]:
                    continue
                then, then_head = (
                    (sequence, head + 1) if head + 1 < cache.heads else (min(sequence + 1, sequences.number[0] - 1), 0)
                )
                near = asked <= ROWS and length <= NEAR * PAGE
                count = (sequences.lengths[then] + PAGE - 1) // PAGE if near else 0
                if asked <= ROWS and present(work.keys.data):
                    put_all(
                        work,
                        sequence,
                        head,
                        start,
                        length,
                        cache,
                        pages,
                        head,
                        like_elements(own[0].data, cache.pages.data),
                    )
                memory = Memory(cache, pages, head, 0, 0, pages_of(sequences, then), then_head, count)
                _attend_tile(work, sequence, head, query, memory, own, out)


@device
def attend_whole(share: Share, work: Work, cache: Cache, scratch: tuple[Matrix, Matrix, Matrix], out: Matrix) -> None:
    """Attention within whole sequences, which keep nothing. A worker lays out one head at a time in its own pages."""
    own = _own(scratch[0], share), _own(scratch[1], share), _own(scratch[2], share)
    sequences, whole, spent = work.sequences, 0, 0
    pages = sequences.pages + sequences.first_pages[share.worker]
    for sequence in range(sequences.number[0]):
        whole += cache.heads * sequences.lengths[sequence] * (sequences.lengths[sequence] + 2 * PAGE)
    mine = portion(share, whole)
    for sequence in range(sequences.number[0]):
        length = sequences.lengths[sequence]
        for head in range(cache.heads):
            cost = length * (length + 2 * PAGE)
            middle, spent = spent + cost // 2, spent + cost
            if mine[0] <= middle < mine[1]:
                put_all(work, sequence, head, 0, length, cache, pages, 0, like_elements(own[0].data, cache.pages.data))
                for query in range(0, length * work.scoring.group, ROWS):
                    _attend_tile(work, sequence, head, query, Memory(cache, pages, 0, 0, 0, pages, 0, 0), own, out)
