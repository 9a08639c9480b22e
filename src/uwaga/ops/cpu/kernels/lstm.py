"""The LSTM. Each of its steps needs a whole product, so a part takes some sequences through all their tokens."""

from typing import Any

from uwaga.ops.batch import EMPTY
from uwaga.ops.cpu.kernels.access import load_some, store_some
from uwaga.ops.cpu.kernels.maths import activate
from uwaga.ops.cpu.kernels.pointers import device, portion, present, row, rows_from
from uwaga.ops.cpu.kernels.product import multiply
from uwaga.ops.cpu.kernels.rowwise import write_row
from uwaga.ops.cpu.kernels.vectors import Vector, fma
from uwaga.ops.cpu.layout import Act, Cells, Feedback, Pointer, Share, Slopes
from uwaga.ops.cpu.target import PANEL

SIGMOID, TANH = Act.sigmoid.value, Act.tanh.value


@device
def _get(values: Pointer, width: int, section: int, at: int) -> Vector:
    return load_some(values + (section * width + at), PANEL, width - at)


@device
def _set(out: Pointer, width: int, section: int, at: int, values: Vector) -> None:
    store_some(out + (section * width + at), values, width - at)


@device
def _first_state(cells: Cells, token: int) -> Pointer:
    return row(cells.carry.slots, cells.carry.reads[token] if present(cells.carry.reads) else EMPTY)


@device
def _last_output(cells: Cells, token: int, previous: int) -> Pointer:
    return _first_state(cells, token) if previous == EMPTY else row(cells.hidden, previous)


@device
def _step(cells: Cells, token: int, previous: int, following: int, sums: Pointer) -> None:
    width, own, gates = cells.hidden.width, row(cells.own, token), row(cells.gates, token)
    held = _first_state(cells, token) + width if previous == EMPTY else row(cells.held, previous)
    for at in range(0, width, PANEL):
        for gate in range(4):
            both = _get(own, width, gate, at) + _get(sums, width, gate, at)
            _set(gates, width, gate, at, activate(both, TANH if gate == 2 else SIGMOID))
        added = _get(gates, width, 0, at) * _get(gates, width, 2, at)
        cell = fma(_get(gates, width, 1, at), _get(held, width, 0, at), added)
        hidden = _get(gates, width, 3, at) * activate(cell, TANH)
        _set(row(cells.held, token), width, 0, at, cell)
        _set(row(cells.hidden, token), width, 0, at, hidden)
        if present(cells.carry.writes):
            _set(row(cells.carry.slots, cells.carry.writes[token]), width, 0, at, hidden)
            _set(row(cells.carry.slots, cells.carry.writes[token]), width, 1, at, cell)


@device
def _last_slopes(slopes: Slopes, token: int, previous: int) -> Pointer:
    return row(slopes.to_own, previous)


@device
def _step_back(slopes: Slopes, token: int, previous: int, following: int, sums: Pointer) -> None:
    """This walk goes against time, so the following token is the earlier one."""
    width, gates, out = slopes.held.width, row(slopes.gates, token), row(slopes.to_own, token)
    for at in range(0, width, PANEL):
        i, f = _get(gates, width, 0, at), _get(gates, width, 1, at)
        g, o = _get(gates, width, 2, at), _get(gates, width, 3, at)
        squashed = activate(_get(row(slopes.held, token), width, 0, at), TANH)
        to_hidden = _get(row(slopes.to_hidden, token), width, 0, at) + _get(sums, width, 0, at)
        to_cell = fma(to_hidden * o, 1 - squashed * squashed, _get(row(slopes.to_held, previous), width, 0, at))
        _set(out, width, 0, at, to_cell * g * i * (1 - i))
        _set(out, width, 1, at, to_cell * _get(row(slopes.held, following), width, 0, at) * f * (1 - f))
        _set(out, width, 2, at, to_cell * i * (1 - g * g))
        _set(out, width, 3, at, to_hidden * squashed * o * (1 - o))
        _set(row(slopes.to_held, token), width, 0, at, to_cell * f)


@device
def _visit(bounds: Pointer, sequence: int, time: int, backwards: bool) -> int:
    """The row that a sequence has at that time, if any."""
    if not 0 <= time < bounds[sequence + 1] - bounds[sequence]:
        return EMPTY
    return bounds[sequence + 1] - 1 - time if backwards else bounds[sequence] + time


def _kernel(fed_back: Any, step: Any) -> Any:
    @device
    def walk(share: Share, number: Pointer, bounds: Pointer, backwards: bool, feedback: Feedback, work: Any) -> None:
        first, last = portion(share, number[0])
        weight, width, norm, then, staged, sums = feedback
        staged, sums = rows_from(staged, first), rows_from(sums, first)
        time, count = 0, last - first
        while count:
            count = 0
            for sequence in range(first, last):
                token = _visit(bounds, sequence, time, backwards)
                if token != EMPTY:
                    source = fed_back(work, token, _visit(bounds, sequence, time - 1, backwards))
                    write_row(row(staged, count), weight.inputs, source, width, norm)
                    count += 1
            multiply(Share(0, 1, 0), count, staged, weight, then, sums)
            count = 0
            for sequence in range(first, last):
                token = _visit(bounds, sequence, time, backwards)
                if token != EMPTY:
                    previous = _visit(bounds, sequence, time - 1, backwards)
                    step(work, token, previous, _visit(bounds, sequence, time + 1, backwards), row(sums, count))
                    count += 1
            time += 1

    return walk


forward, backward = _kernel(_last_output, _step), _kernel(_last_slopes, _step_back)
