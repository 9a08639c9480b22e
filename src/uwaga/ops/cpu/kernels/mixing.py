"""Attention for training, forwards and backwards, in float32. A job is one head of keys in one sequence.

For a block of queries, scores lie as a panel for each PANEL keys. So they are rows where keys are summed over, and
panels where queries are.
"""

from typing import NamedTuple

import numpy as np

from uwaga.ops.cpu.kernels.access import load, load_some, store, store_some
from uwaga.ops.cpu.kernels.maths import LOG2_E, exp2
from uwaga.ops.cpu.kernels.pointers import device, local_floats, portion, present, row
from uwaga.ops.cpu.kernels.tiles import SUMS, accumulate, store_tile, zeros
from uwaga.ops.cpu.kernels.vectors import fma, lane_numbers, larger, largest, splat, total, where
from uwaga.ops.cpu.layout import QUERIES, Matrix, Packed, Pointer, Share, round_up
from uwaga.ops.cpu.target import PANEL, ROWS

PITCH = QUERIES + 1  # rows in a panel of scores; the spare one keeps the panels out of each other's cache sets
Matrices = tuple[Matrix, Matrix, Matrix]


class Head(NamedTuple):
    """One head of some rows of a matrix."""

    first: int
    rows: int
    column: int
    size: int


class Block(NamedTuple):
    """Some queries, and the whole panels of keys that any of them sees."""

    position: int
    queries: int
    begin: int
    end: int


_round_up = device(round_up)


@device
def _whole(count: int) -> int:
    return _round_up(count, PANEL)


@device
def _by_dimension(out: Pointer, x: Matrix, head: Head) -> None:
    """As panels whose channels are dimensions, for summing over tokens."""
    for at in range(0, head.size, PANEL):
        for token in range(_whole(head.rows)):
            source, count = row(x, head.first + token) + (head.column + at), head.size - at if token < head.rows else 0
            store(out + (at * _whole(head.rows) + token * PANEL), load_some(source, PANEL, count))


@device
def _by_token(out: Pointer, panels: Pointer, head: Head) -> None:
    """The same again, as panels whose channels are tokens."""
    tokens = _whole(head.rows)
    for first in range(0, tokens, PANEL):
        for dimension in range(head.size):
            source = panels + (dimension // PANEL * PANEL * tokens + first * PANEL + dimension % PANEL)
            for lane in range(PANEL):
                out[first * _whole(head.size) + dimension * PANEL + lane] = source[lane * PANEL]


@device
def _from_tokens(out: Matrix, head: Head, panels: Pointer) -> None:
    values = local_floats(PANEL)
    for token in range(head.rows):
        for at in range(0, head.size, PANEL):
            source = panels + (token // PANEL * PANEL * _whole(head.size) + at * PANEL + token % PANEL)
            for lane in range(PANEL):
                values[lane] = source[lane * PANEL]
            store_some(row(out, head.first + token) + (head.column + at), load(values, PANEL), head.size - at)


@device
def _stage(out: Pointer, x: Matrix, head: Head, factor: float) -> None:
    for token in range(head.rows):
        for at in range(0, head.size, PANEL):
            values = load_some(row(x, head.first + token) + (head.column + at), PANEL, head.size - at)
            store(out + (token * _whole(head.size) + at), values * factor)


@device
def _score(out: Pointer, staged: Pointer, panels: Pointer, size: int, block: Block) -> None:
    for at in range(block.begin, block.end, PANEL):
        for query in range(0, block.queries, ROWS):
            keys = panels + at * _whole(size)
            tile = accumulate(zeros(ROWS), staged + query * _whole(size), _whole(size), keys, None, size, keys, 0)
            store_tile(out + (at * PITCH + query * PANEL), PANEL, tile)


@device
def _mix(out: Matrix, head: Head, weights: Pointer, panels: Pointer, keys: int, block: Block, factor: float) -> None:
    sums = local_floats(SUMS)
    for at in range(0, head.size, PANEL):
        for query in range(0, block.queries, ROWS):
            tile = zeros(ROWS)
            for key in range(block.begin, block.end, PANEL):
                values = panels + (at * _whole(keys) + key * PANEL)
                tile = accumulate(tile, weights + (key * PITCH + query * PANEL), PANEL, values, None, PANEL, values, 0)
            store_tile(sums, PANEL, tile)
            for index in range(min(ROWS, block.queries - query)):
                target = row(out, head.first + query + index) + (head.column + at)
                store_some(target, load(sums + index * PANEL, PANEL) * factor, head.size - at)


@device
def _spread(out: Pointer, staged: Pointer, turned: Pointer, weights: Pointer, size: int, block: Block) -> None:
    """Adds to each key, in panels by token, the staged rows as it weighs them."""
    sums = local_floats(SUMS)
    for query in range(block.queries):
        for dimension in range(size):
            turned[dimension * QUERIES + query] = staged[query * _whole(size) + dimension]
    for at in range(block.begin, block.end, PANEL):
        for dimension in range(0, size, ROWS):
            panel, target = weights + at * PITCH, out + (at * _whole(size) + dimension * PANEL)
            tile = accumulate(zeros(ROWS), turned + dimension * QUERIES, QUERIES, panel, None, block.queries, panel, 0)
            store_tile(sums, PANEL, tile)
            for index in range(0, SUMS, PANEL):
                store(target + index, load(target + index, PANEL) + load(sums + index, PANEL))


@device
def _visible(packed: Packed, position: int, keys: int) -> tuple[int, int]:
    return max(0, position - packed.window + 1), min(keys, position + (1 if packed.causal else packed.window))


@device
def _block(packed: Packed, position: int, rows: int, keys: int) -> Block:
    count = min(QUERIES, rows - position)
    begin, end = _visible(packed, position, keys)[0], _visible(packed, position + count - 1, keys)[1]
    return Block(position, count, begin // PANEL * PANEL, _whole(end))


@device
def _softmax(scores: Pointer, packed: Packed, biases: Matrix, head: int, keys: int, block: Block) -> None:
    tops = local_floats(QUERIES)
    for query in range(block.queries):
        own, highest, position = scores + query * PANEL, splat(-np.inf, PANEL), block.position + query
        first, last = _visible(packed, position, keys)
        for at in range(block.begin, block.end, PANEL):
            values = load(own + at * PITCH, PANEL)
            if present(biases.data):
                values += load(row(biases, head) + (packed.longest + at - position), PANEL)
            if at < first or at + PANEL > last:
                lanes = lane_numbers(PANEL)
                values = where(lanes < first - at, -np.inf, where(lanes < last - at, values, -np.inf))
            store(own + at * PITCH, values)
            highest = larger(highest, values)
        tops[query] = largest(highest)
    for query in range(block.queries):
        own, sums = scores + query * PANEL, splat(0, PANEL)
        for at in range(block.begin, block.end, PANEL):
            values = exp2((load(own + at * PITCH, PANEL) - tops[query]) * LOG2_E)
            store(own + at * PITCH, values)
            sums += values
        tops[query] = np.float32(1) / total(sums)
    for at in range(block.begin, block.end, PANEL):
        for query in range(block.queries):
            own = scores + (at * PITCH + query * PANEL)
            store(own, load(own, PANEL) * tops[query])


@device
def _softmax_back(slopes: Pointer, weights: Pointer, to_biases: Pointer, learns: bool, block: Block) -> None:
    for query in range(block.queries):
        sums, own = splat(0, PANEL), query * PANEL
        for at in range(block.begin * PITCH + own, block.end * PITCH, PANEL * PITCH):
            sums = fma(load(slopes + at, PANEL), load(weights + at, PANEL), sums)
        mean = total(sums)
        for at in range(block.begin, block.end, PANEL):
            values = (load(slopes + (at * PITCH + own), PANEL) - mean) * load(weights + (at * PITCH + own), PANEL)
            store(slopes + (at * PITCH + own), values)
            if learns:
                target = to_biases + (at - block.position - query)
                store(target, load(target, PANEL) + values)


@device
def _jobs(share: Share, packed: Packed) -> tuple[int, int]:
    """This part's run of the jobs, cut where the cost is even."""
    whole, spent, first, last = 0, 0, 0, 0
    for sequence in range(packed.number):
        whole += packed.heads * _cost(packed, sequence)
    mine = portion(share, whole)
    for job in range(packed.number * packed.heads):
        cost = _cost(packed, job // packed.heads)
        first, last, spent = first + (spent + cost // 2 < mine[0]), last + (spent + cost // 2 < mine[1]), spent + cost
    return first, last


@device
def _cost(packed: Packed, sequence: int) -> int:
    rows, keys = packed.rows[sequence + 1] - packed.rows[sequence], packed.keys[sequence + 1] - packed.keys[sequence]
    return (rows + QUERIES) * (keys + QUERIES)


@device
def _job(packed: Packed, job: int) -> tuple[int, int, int, Head]:
    """Its first row, its number of rows, its first head of queries, and its keys."""
    sequence, head, rows, keys = job // packed.heads, job % packed.heads, packed.rows, packed.keys
    own = Head(keys[sequence], keys[sequence + 1] - keys[sequence], head * packed.size, packed.size)
    return rows[sequence], rows[sequence + 1] - rows[sequence], head * packed.group, own


@device
def forward(share: Share, packed: Packed, inputs: Matrices, biases: Matrix, scratch: Matrix, out: Matrix) -> None:
    size, room, keys = packed.size, packed.longest * _whole(packed.size), row(scratch, share.worker)
    values, staged = keys + room, keys + 2 * room
    weights = staged + QUERIES * _whole(size)
    for job in range(*_jobs(share, packed)):
        first, rows, first_head, own = _job(packed, job)
        _by_dimension(values, inputs[1], own)
        _by_token(keys, values, own)
        _by_dimension(values, inputs[2], own)
        for head in range(first_head, first_head + packed.group):
            for position in range(0, rows, QUERIES):
                block = _block(packed, position, rows, own.rows)
                asking = Head(first + position, block.queries, head * size, size)
                _stage(staged, inputs[0], asking, packed.scale)
                _score(weights, staged, keys, size, block)
                _softmax(weights, packed, biases, head, own.rows, block)
                _mix(out, asking, weights, values, own.rows, block, np.float32(1))


@device
def backward(
    share: Share,
    packed: Packed,
    inputs: Matrices,
    biases: Matrix,
    scratch: Matrix,
    to_out: Matrix,
    to_inputs: Matrices,
    to_biases: Matrix,
) -> None:
    size, room, keys = packed.size, packed.longest * _whole(packed.size), row(scratch, share.worker)
    values, summed_keys, to_keys, to_values = keys + room, keys + 2 * room, keys + 3 * room, keys + 4 * room
    staged, few = keys + 5 * room, QUERIES * _whole(size)
    to_staged, turned, weights = staged + few, staged + 2 * few, staged + 3 * few
    slopes = weights + packed.longest * PITCH
    for job in range(*_jobs(share, packed)):
        first, rows, first_head, own = _job(packed, job)
        _by_dimension(summed_keys, inputs[2], own)
        _by_token(values, summed_keys, own)
        _by_dimension(summed_keys, inputs[1], own)
        _by_token(keys, summed_keys, own)
        for at in range(0, _whole(own.rows) * _whole(size), PANEL):
            store(to_keys + at, splat(0, PANEL))
            store(to_values + at, splat(0, PANEL))
        for head in range(first_head, first_head + packed.group):
            to_own = row(to_biases, share.part) + (2 * head + 1) * packed.longest
            for position in range(0, rows, QUERIES):
                block = _block(packed, position, rows, own.rows)
                asking = Head(first + position, block.queries, head * size, size)
                _stage(staged, inputs[0], asking, packed.scale)
                _stage(to_staged, to_out, asking, np.float32(1))
                _score(weights, staged, keys, size, block)
                _softmax(weights, packed, biases, head, own.rows, block)
                _score(slopes, to_staged, values, size, block)
                _softmax_back(slopes, weights, to_own, present(to_biases.data), block)
                _mix(to_inputs[0], asking, slopes, summed_keys, own.rows, block, packed.scale)
                _spread(to_keys, staged, turned, slopes, size, block)
                _spread(to_values, to_staged, turned, weights, size, block)
        _from_tokens(to_inputs[1], own, to_keys)
        _from_tokens(to_inputs[2], own, to_values)
