"""Rows times packed weights, in any precision, with bias, activation, gate and residual applied on the way out."""

from uwaga.ops.cpu.kernels.access import load, load_some, store, store_some
from uwaga.ops.cpu.kernels.maths import activate
from uwaga.ops.cpu.kernels.pointers import (
    as_bytes,
    by_element,
    device,
    local_floats,
    per_word,
    portion,
    prefetch,
    present,
    row,
    rows_from,
)
from uwaga.ops.cpu.kernels.rowwise import write_row
from uwaga.ops.cpu.kernels.tiles import (
    LINES,
    STEP,
    SUMS,
    Tile,
    accumulate,
    add_scaled,
    on_tile,
    store_tile,
    whole_sums,
    zeros,
)
from uwaga.ops.cpu.kernels.vectors import Vector, fma, splat
from uwaga.ops.cpu.layout import GROUP, Epilogue, Matrix, Norm, Panels, Pointer, Share, Up
from uwaga.ops.cpu.target import LANES, PANEL, ROWS

AHEAD = 3072  # bytes by which prefetching leads a single pass over the weights
BAND = 320 << 10  # bytes of activations that stay in L2 while the weights stream past
UPDATES = 2 * SUMS  # a tile's worth may start at a tile's last row


@device
def _float_sums(
    x: Pointer, stride: int, panel: Pointer, gap: int | None, inputs: int, ahead: Pointer, pace: int, tile: Tile
) -> Tile:
    return accumulate(tile, x, stride, panel, gap, inputs // per_word(panel), ahead, pace)


@device
def _int8_sums(
    x: Pointer, stride: int, panel: Pointer, gap: int | None, inputs: int, ahead: Pointer, pace: int, tile: Tile
) -> Tile:
    notes = x + inputs
    for at in range(0, inputs, GROUP):
        words, whole = min(GROUP, inputs - at) // 4, whole_sums(tile, notes + 4, stride)
        whole = accumulate(whole, x + at, stride, panel + at * PANEL, gap, words, ahead + at // 4 * LINES * pace, pace)
        tile = add_scaled(tile, whole, notes, stride)
        notes = notes + 8
    return tile


_sums = by_element(int8=_int8_sums, floats=_float_sums)


@on_tile
@device
def _multiply(
    tile: Tile, x: Pointer, stride: int, panel: Pointer, inputs: int, ahead: Pointer, pace: int, sums: Pointer
) -> None:
    store_tile(sums, PANEL, _sums(x, stride, panel, None, inputs, ahead, pace, tile))


@device
def alike(numbers: Pointer, most: int) -> int:
    """How many in a row equal the first."""
    count = 1
    while count < most and numbers[count] == numbers[0]:
        count += 1
    return count


@device
def part_of(bank: Panels, first: int) -> Panels:
    """From that panel on."""
    scales = bank.scales + first * PANEL if present(bank.scales) else bank.scales
    return Panels(rows_from(bank.data, first), scales, bank.inputs, bank.gated)


@device
def _widen(up: Up, first: int, rows: int, panel: int, updates: Pointer) -> None:
    """What each row's adapter adds to a tile."""
    done = 0
    while done < rows:
        count, own = alike(up.adapters + (first + done), rows - done), up.adapters[first + done] * up.panels + panel
        start, inputs = row(up.spans, own)[0], row(up.spans, own)[1]
        if inputs:
            x, weights = row(up.shrunk, first + done) + start, row(up.data, own) + start * PANEL
            ahead = as_bytes(weights + up.data.stride)
            _multiply(count, x, up.shrunk.stride, weights, inputs, ahead, STEP, updates + done * PANEL)
        else:
            for index in range(done, done + count):
                store(updates + index * PANEL, splat(0, PANEL))
        done += count


@device
def _finish(
    sums: Pointer, first: int, rows: int, weight: Panels, panel: int, then: Epilogue, out: Matrix, up: Up | None
) -> None:
    """Turns a tile's sums into output, a register's width at a time. With no `up`, its branches are not compiled."""
    at, updates = panel * PANEL, local_floats(UPDATES)
    if up is not None:
        _widen(up, first, rows, panel, updates)
    scale_low, scale_high, bias_low, bias_high = splat(1, LANES), splat(1, LANES), splat(0, LANES), splat(0, LANES)
    if present(weight.scales):
        scale_low, scale_high = load(weight.scales + at, LANES), load(weight.scales + (at + LANES), LANES)
    if present(then.bias):
        bias_low, bias_high = load(then.bias + at, LANES), load(then.bias + (at + LANES), LANES)
    for half in range(1 if weight.gated else 2):
        column = panel * LANES if weight.gated else at + half * LANES
        scale, bias = (scale_high, bias_high) if half else (scale_low, bias_low)
        for index in range(rows):
            values = activate(_linear(sums, updates, index * PANEL + half * LANES, scale, bias, up), then.activation)
            if weight.gated:
                values *= _linear(sums, updates, index * PANEL + LANES, scale_high, bias_high, up)
            values *= then.factor
            if present(then.residual.data):
                values += load_some(row(then.residual, first + index) + column, LANES, out.width - column)
            store_some(row(out, first + index) + column, values, out.width - column)


@device
def _linear(sums: Pointer, updates: Pointer, at: int, scale: Vector, bias: Vector, up: Up | None) -> Vector:
    values = fma(load(sums + at, LANES), scale, bias)
    if up is not None:
        values += load(updates + at, LANES)
    return values


@device
def _panels(weight: Panels, out: Matrix) -> int:
    columns = LANES if weight.gated else PANEL
    return (out.width + columns - 1) // columns


@device
def _prefetch_panels_worth(floats: Pointer, at: int) -> None:
    if present(floats):
        for line in range(LINES):
            prefetch(floats + (at + line * 16))


@device
def product(share: Share, rows: Pointer, x: Matrix, weight: Panels, then: Epilogue, out: Matrix) -> None:
    multiply(share, rows[0], x, weight, then, out)


@device
def multiply(
    share: Share, rows: int, x: Matrix, weight: Panels, then: Epilogue, out: Matrix, up: Up | None = None
) -> None:
    """Each job is one panel times one band of rows."""
    sums, tiles = local_floats(SUMS), (rows + ROWS - 1) // ROWS
    panels = _panels(weight, out)
    most = max(4, BAND * per_word(x.data) // (4 * ROWS * x.stride))
    bands = (tiles + most - 1) // most
    for job in range(*portion(share, bands * panels)):
        band, panel = job // panels, job % panels
        first, last = tiles * band // bands, tiles * (band + 1) // bands
        # Each of a band's tiles fetches its share of the next panel, so that memory and arithmetic overlap throughout.
        weights, pace = row(weight.data, panel), (STEP + last - first - 1) // (last - first)
        ahead = as_bytes(weights) + AHEAD if last - first == 1 else as_bytes(row(weight.data, panel + 1))
        for tile in range(first, last):
            count = min(ROWS, rows - tile * ROWS)
            _multiply(count, row(x, tile * ROWS), x.stride, weights, weight.inputs, ahead, pace, sums)
            _finish(sums, tile * ROWS, count, weight, panel, then, out, up)
            ahead = ahead + pace * LINES * (weight.inputs // per_word(weights))


@device
def one_row(
    share: Share, rows: Pointer, x: Matrix, norm: Norm, scratch: Matrix, weight: Panels, then: Epilogue, out: Matrix
) -> None:
    """Staging and product together, for at most one row: each thread stages it sooner than it could wait for it."""
    if rows[0]:
        write_row(row(scratch, share.worker), weight.inputs, x.data, x.width, norm)
        multiply_one(share, row(scratch, share.worker), weight, then, out)


@device
def multiply_one(
    share: Share, staged: Pointer, weight: Panels, then: Epilogue, out: Matrix, up: Up | None = None
) -> None:
    """Memory is the limit here, and delivers more to two streams than to one, so two distant panels go at once."""
    sums = local_floats(SUMS)
    first, last = portion(share, _panels(weight, out))
    half = (last - first + 1) // 2
    for panel in range(first, first + half):
        weights, twin = row(weight.data, panel), half if panel + half < last else 0
        for at in (panel * PANEL, (panel + twin) * PANEL):
            _prefetch_panels_worth(weight.scales, at)
            _prefetch_panels_worth(then.residual.data, at)
        gap, ahead = twin * weight.data.stride, as_bytes(weights) + AHEAD
        store_tile(sums, PANEL, _sums(staged, 0, weights, gap, weight.inputs, ahead, STEP, zeros(2)))
        for which in range(2 if twin else 1):
            _finish(sums + which * PANEL, 0, 1, weight, panel + which * twin, then, out, up)
