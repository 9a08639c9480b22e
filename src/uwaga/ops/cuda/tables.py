"""A step as tables of integers, which are all that its kernels know of it.

Each table is padded to one of a few lengths, so that one graph serves many steps. No result depends on a padding row.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uwaga.ops.batch import PAGE, Segment, States, flatten

Tables = dict[str, NDArray[np.int32]]
FEWEST_PAGES = 1024  # shorter lists of pages would make more graphs, and save nothing


class Step(NamedTuple):
    """What a kernel is given in place of a `Batch`."""

    tables: Mapping[str, Tensor]
    tile: int  # the most tokens in one of attention's tiles
    cache: States


def rounded(count: int, sizes: int = 1) -> int:
    """Up to a power of two; or from 16 on, to one of that many sizes for each doubling."""
    power = 1 << max(0, count - 1).bit_length()
    unit = min(power, max(16, power // (2 * sizes)))
    return max(1, -(-count // unit)) * unit


def padded(values: Sequence[int], length: int, filler: int = 0) -> NDArray[np.int32]:
    table = np.full(length, filler, np.int32)
    table[: len(values)] = values
    return table


def row_tables(segments: Sequence[Segment], wanted: Sequence[int] | None = None) -> Tables:
    """Each row's token, position and adapter, and the rows whose results are wanted."""
    tokens, positions, outputs = flatten(segments)
    rows, outputs = rounded(len(tokens), sizes=4), outputs if wanted is None else list(wanted)
    adapters = [segment.adapter for segment in segments for _ in segment.tokens]
    return {
        "tokens": padded(tokens, rows),
        "positions": padded(positions, rows),
        "adapters": padded(adapters, rows),
        "outputs": padded(outputs, rows if len(outputs) == len(tokens) else rounded(len(outputs))),
    }


def page_tables(segments: Sequence[Segment], rows: int, tile: int, paged: bool) -> Tables:
    """Where each row's key and value go, and what each tile of queries reads.

    Without `paged`, they last for one op, in pages of one token that are numbered as the rows are.
    """
    places: list[int] = []
    pages: list[int] = []
    tiles: list[int] = []
    source_tiles: list[int] = []
    for ids, _, start, own, source, _, _ in segments:
        first, count = len(places), len(ids)
        for at in range(0, count, tile):
            queries = first + at, min(tile, count - at), start + at
            tiles += *queries, start + count, len(pages)
            if source:
                source_tiles += *queries, len(source.tokens), len(pages) + (len(own) if paged else count)
        if own:
            places += [own[at // PAGE] * PAGE + at % PAGE for at in range(start, start + count)]
        else:
            places += [-1] * count
        pages += own if paged else range(first, first + count)
        if source:
            pages += source.pages
    length = 5 * (rows if tile == 1 else rounded(len(tiles) // 5))
    return {
        "places": padded(places, rows, -1),
        "tiles": padded(tiles, length),
        "source_tiles": padded(source_tiles, length if source_tiles else 0),
        "pages": padded(pages, max(FEWEST_PAGES, rounded(len(pages)))),
    }


def slot_tables(segments: Sequence[Segment], rows: int, slots: int) -> Tables:
    """Each segment's first row, count of rows and first slot; and for each row, the slot to leave its state in."""
    runs: list[int] = []
    saves = padded((), rows, -1)
    for segment, first in zip(segments, accumulate((len(each.tokens) for each in segments), initial=0), strict=False):
        runs += first, len(segment.tokens), segment.stops[0].slot % (slots + 1)  # the empty slot is the last
        for position, slot in segment.stops[1:]:
            saves[first + position - segment.start - 1] = slot
    return {"runs": padded(runs, 3 * min(rows, rounded(len(segments)))), "saves": saves}


@cache
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copied to the device once, since a graph cannot hold that copy."""
    return torch.tensor(values, dtype=dtype, device=device)
