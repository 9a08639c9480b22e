"""Where keys and values lie in their pages, and the kernels that put them there.

Keys are panels whose channels are tokens, and values are panels whose channels are dimensions, so that scoring and
mixing are both the tile product that weights use.
"""

import numpy as np

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.kernels.access import load, load_some, store, store_in_words, store_some
from uwaga.ops.cpu.kernels.pointers import as_floats, as_words, device, per_word, portion, prefetch, present, row
from uwaga.ops.cpu.layout import Cache, Copies, Matrix, Pointer, Sequences, Share, Work
from uwaga.ops.cpu.target import LANES, PANEL, ROWS


@device
def write_head(out: Pointer, head: Pointer, size: int, turns: Matrix, token: int, factor: float) -> None:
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
def keys_in(cache: Cache, page: int, head: int) -> Pointer:
    return row(cache.pages, page) + head * 2 * PAGE * cache.padded


@device
def values_in(cache: Cache, page: int, head: int) -> Pointer:
    return keys_in(cache, page, head) + PAGE * cache.padded


@device
def segment_bounds(sequences: Sequences, sequence: int) -> tuple[int, int, int, int]:
    """Where a segment begins and ends among the rows, its first position, and how many keys it has."""
    first, last = sequences.first_rows[sequence], sequences.first_rows[sequence + 1]
    return first, last, sequences.positions[first], sequences.lengths[sequence]


@device
def pages_of(sequences: Sequences, sequence: int) -> Pointer:
    return sequences.pages + sequences.first_pages[sequence]


@device
def place_of(sequences: Sequences, index: int) -> int:
    return sequences.rows[index] if present(sequences.rows) else index


@device
def _put(cache: Cache, page: int, head: int, slot: int, key: Pointer, value: Pointer) -> None:
    """Clears what shares a word with the value, so that no slot past a sequence's end ever reaches a result."""
    pair = per_word(key)
    column = as_words(keys_in(cache, page, head) + slot // PANEL * PANEL * cache.padded) + slot % PANEL
    for word in range((cache.size + pair - 1) // pair):
        column[word * PANEL] = as_words(key)[word]
    words = values_in(cache, page, head) + slot // pair * pair * PANEL
    for at in range(0, cache.size, PANEL):
        store_in_words(words + at * PAGE, slot % pair, load_some(value + at, PANEL, cache.size - at))


@device
def put_all(
    work: Work, sequence: int, head: int, begin: int, end: int, cache: Cache, pages: Pointer, place: int, key: Pointer
) -> None:
    """Stores one head of some positions of a segment, as head number `place` of the pages. `key` is scratch."""
    first, _, start, _ = segment_bounds(work.sequences, sequence)
    for position in range(begin, end):
        token = place_of(work.sequences, first + position - start)
        write_head(key, row(work.keys, token) + head * cache.size, cache.size, work.turns, token, np.float32(1))
        _put(cache, pages[position // PAGE], place, position % PAGE, key, row(work.values, token) + head * cache.size)


@device
def remember(share: Share, work: Work, cache: Cache, scratch: Matrix) -> None:
    """Stores the segments that have several tiles of queries, or none, since `attend` stores the rest.

    Each job is one head of one sequence in one page, so no two threads write to the same word.
    """
    sequences, key = work.sequences, row(scratch, share.worker)
    mine = portion(share, sequences.first_rows[sequences.number[0]] * cache.heads)
    for sequence in range(sequences.number[0]):
        first, last, start, length = segment_bounds(sequences, sequence)
        if present(work.queries.data) and (last - first) * work.scoring.group <= ROWS:
            continue
        pages = pages_of(sequences, sequence)
        for number in range(start // PAGE, (length + PAGE - 1) // PAGE):
            begin, end = max(start, number * PAGE), min(length, (number + 1) * PAGE)
            for head in range(cache.heads):
                if mine[0] <= (first + begin - start) * cache.heads + head * (end - begin) < mine[1]:
                    following = as_floats(keys_in(cache, pages[number], head + 1))
                    for at in range(0, 2 * PAGE * cache.padded // per_word(key), 16):
                        prefetch(following + at)
                    put_all(work, sequence, head, begin, end, cache, pages, head, key)


@device
def copy(share: Share, copies: Copies, cache: Cache) -> None:
    """Copies only the slots in use. A job is one head in all the copies, so they take place in order."""
    pair = per_word(cache.pages.data)
    words, slot_words = cache.padded // pair, PAGE // pair
    first, last = portion(share, cache.heads)
    for index in range(copies.number[0]):
        entry = row(copies.pages, index)
        slots = entry[2]
        for head in range(first, last):
            source, target = as_floats(keys_in(cache, entry[0], head)), as_floats(keys_in(cache, entry[1], head))
            for slot in range(0, slots, LANES):
                for word in range(words):
                    at = (slot // PANEL * words + word) * PANEL + slot % PANEL
                    store(target + at, load(source + at, LANES))
            for dimension in range(0, cache.padded, PANEL):
                for word in range((slots + pair - 1) // pair):
                    at = PAGE * words + dimension * slot_words + word * PANEL
                    store(target + at, load(source + at, PANEL))
