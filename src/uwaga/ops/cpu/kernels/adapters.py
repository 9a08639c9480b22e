"""Products in which each row has an adapter. A staged row is shrunk first, and the product widens it again."""

from uwaga.ops.cpu.kernels.pointers import device, portion, row, rows_from
from uwaga.ops.cpu.kernels.product import alike, multiply, multiply_one, part_of
from uwaga.ops.cpu.kernels.rowwise import write_row
from uwaga.ops.cpu.layout import Down, Epilogue, Matrix, Norm, Panels, Pointer, Share, Up


@device
def shrink(share: Share, rows: Pointer, x: Matrix, down: Down, up: Up) -> None:
    """Each run of rows that have one adapter, times as much of its `down` as its `up` will read."""
    first, last = portion(share, rows[0])
    while first < last:
        adapter, count = up.adapters[first], alike(up.adapters + first, last - first)
        weight, out = part_of(down.weight, adapter * down.panels), _shrunk(down, up, adapter, first)
        multiply(Share(0, 1, share.worker), count, rows_from(x, first), weight, down.then, out)
        first += count


@device
def product(share: Share, rows: Pointer, x: Matrix, up: Up, weight: Panels, then: Epilogue, out: Matrix) -> None:
    multiply(share, rows[0], x, weight, then, out, up)


@device
def one_row(
    share: Share,
    rows: Pointer,
    x: Matrix,
    norm: Norm,
    scratch: Matrix,
    down: Down,
    up: Up,
    weight: Panels,
    then: Epilogue,
    out: Matrix,
) -> None:
    """All three steps, for at most one row. Each thread stages it and shrinks it for itself."""
    if rows[0]:
        staged, adapter = row(scratch, share.worker), up.adapters[0]
        write_row(staged, weight.inputs, x.data, x.width, norm)
        shrunk = _shrunk(down, up, adapter, share.worker)
        multiply_one(Share(0, 1, share.worker), staged, part_of(down.weight, adapter * down.panels), down.then, shrunk)
        multiply_one(share, staged, weight, then, out, Up(up.adapters, shrunk, up.data, up.panels, up.spans))


@device
def _shrunk(down: Down, up: Up, adapter: int, first: int) -> Matrix:
    return Matrix(row(up.shrunk, first), up.shrunk.stride, down.ranks[adapter])
