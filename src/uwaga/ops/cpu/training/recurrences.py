"""Recurrences under autograd, on the same kernels as the engine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from uwaga.ops.batch import EMPTY, Batch, Recurrent
from uwaga.ops.cpu import terms
from uwaga.ops.cpu.layout import CHUNK, STRIPE, Carry, Cells, Feedback, Panels, Slopes
from uwaga.ops.cpu.lowering.emitter import NO_NORM, PLAIN
from uwaga.ops.cpu.lowering.recurrences import no_carry
from uwaga.ops.cpu.memory import Array, absent
from uwaga.ops.cpu.target import PANEL, ROWS
from uwaga.ops.cpu.training.running import array, bounds_of, empty, parts, run


class Recurrence(torch.autograd.Function):
    """Keeps its inputs for the way back, and one state in every CHUNK tokens."""

    @staticmethod
    def forward(
        context: Any, op: str, positions: Tensor, depth: int, width: int, own: Tensor, *inputs: Tensor
    ) -> Tensor:
        writes = np.cumsum(positions.numpy() % CHUNK == 0) - 1
        slots = _with_empty_row(writes[-1] + 1, len(own) * depth * STRIPE)
        carry = Carry(array(slots[1:]), np.where(positions.numpy() == 0, EMPTY, np.roll(writes, 1)), writes, depth)
        out = empty(len(positions), width)
        given = {"carry": carry, "inputs": tuple(map(array, inputs)), "terms": array(own)}
        run(f"recurrences.{op}", rows=np.array([len(out)]), **given, out=array(out))
        context.op, context.carry = op, carry[1:]
        context.save_for_backward(slots, own, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (slots, own, *inputs), rows, threads = context.saved_tensors, len(slope), parts()
        carry = Carry(array(slots[1:]), *context.carry)
        shared = [context.op == "scan" and index in (2, 3) for index in range(len(inputs))]  # by all the channels
        slopes = [
            x.new_zeros(threads * rows, x.shape[1]) if summed else empty(*x.shape)
            for x, summed in zip(inputs, shared, strict=True)
        ]
        to_terms = torch.zeros_like(own)
        run(
            f"recurrences.{context.op}_back",
            rows=rows,
            carry=carry,
            inputs=tuple(map(array, inputs)),
            terms=array(own),
            to_out=array(slope),
            to_inputs=tuple(each.numpy() for each in slopes),
            to_terms=to_terms.numpy(),
            scratch=array(empty(len(own) + threads * (CHUNK + 1), carry.depth * STRIPE)),
        )
        slopes = [x.unflatten(0, (-1, rows)).sum(0) if summed else x for x, summed in zip(slopes, shared, strict=True)]
        return None, None, None, None, to_terms, *slopes


class Lstm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Tensor, weight: Tensor, bounds: Array, backwards: bool) -> Tensor:
        rows, width = len(own), weight.shape[1]
        gates, held, hidden = empty(rows, 4 * width), _with_empty_row(rows, width), empty(rows, width)
        cells = Cells(no_carry(width), *map(array, (own, gates, held[1:], hidden)))
        _walk("lstm.forward", bounds, backwards, weight, cells)
        context.walk = bounds, backwards
        context.save_for_backward(weight, gates, held, hidden)
        return hidden

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (weight, gates, held, hidden), (bounds, backwards) = context.saved_tensors, context.walk
        to_held, to_own = _with_empty_row(*hidden.shape)[1:], _with_empty_row(*gates.shape)[1:]
        slopes = Slopes(*map(array, (gates, held[1:], slope, to_held, to_own)))
        _walk("lstm.backward", bounds, not backwards, weight.T, slopes)
        before = hidden.roll(-1 if backwards else 1, 0)
        before[bounds[1:] - 1 if backwards else bounds[:-1]] = 0
        return to_own, to_own.T @ before, None, None


def _recur(op: str, count: int, *arguments: Any) -> Tensor | None:
    """The form's arguments are that many inputs, its parameters, the batch and the state."""
    *tensors, batch, state = arguments
    if batch.cache is not None or batch.positions[0]:
        return None
    own = getattr(terms, op)(*tensors[count:])
    width = state.width * (own.shape[1] // STRIPE if op == "blend" else 1)
    out: Tensor = Recurrence.apply(op, batch.positions, state.depth, width, own, *(x.float() for x in tensors[:count]))
    return out.to(tensors[0].dtype)


def _lstm(gates: Tensor, weight: Tensor, directions: int, batch: Batch, state: Recurrent) -> Tensor | None:
    if batch.cache is not None:
        return None
    bounds = np.unique(bounds_of(batch))
    sides = zip(gates.float().chunk(directions, -1), weight.float().chunk(directions), (False, True), strict=False)
    return torch.cat([Lstm.apply(own, matrix, bounds, side) for own, matrix, side in sides], -1).to(gates.dtype)


def _walk(kernel: str, bounds: Array, backwards: bool, weight: Tensor, work: Cells | Slopes) -> None:
    (channels, width), count = weight.shape, len(bounds) - 1
    panels = functional.pad(weight, (0, 0, 0, -channels % PANEL)).unflatten(0, (-1, PANEL)).mT.flatten(1)
    staged, sums = np.zeros((count + ROWS, width), np.float32), array(empty(count, channels))
    feedback = Feedback(Panels(array(panels), absent(), width, 0), width, NO_NORM, PLAIN, staged, sums)
    run(kernel, number=np.array([count]), bounds=bounds, backwards=backwards, feedback=feedback, work=work)


def _with_empty_row(rows: int, width: int) -> Tensor:
    """A kernel gets the rows from the second on, and finds zeros before them."""
    whole = empty(1 + rows, width)
    whole[0] = 0
    return whole


OPS: dict[str, Callable[..., Tensor | None]] = {
    **{op: partial(_recur, op, count) for op, count in {"convolve": 1, "blend": 1, "scan": 5, "average": 2}.items()},
    "lstm": _lstm,
}
