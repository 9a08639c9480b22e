"""Attention over packed sequences under autograd. It keeps no scores: going back, it computes them again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from uwaga.ops.batch import Batch, Bias, KeyValues
from uwaga.ops.cpu.layout import QUERIES, Packed, round_up
from uwaga.ops.cpu.memory import APART, absent
from uwaga.ops.cpu.target import PANEL
from uwaga.ops.cpu.training.running import array, bounds_of, empty, parts, run, zeros
from uwaga.ops.forms import biases_at


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, packed: Packed, biases: Tensor | None, *inputs: Tensor) -> Tensor:
        """The inputs are queries, keys and values. `biases` is [heads, offsets from query to key]."""
        out, context.packed = empty(*inputs[0].shape, dtype=inputs[0].dtype), packed
        context.save_for_backward(biases, *inputs)
        run("mixing.forward", **_common(packed, biases, inputs), out=array(out.flatten(1)))
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        biases, *inputs = context.saved_tensors
        slopes = [empty(*each.shape, dtype=each.dtype) for each in inputs]
        to_biases = zeros(parts(), *biases.shape) if context.needs_input_grad[1] else None
        run(
            "mixing.backward",
            **_common(context.packed, biases, inputs),
            to_out=array(slope.flatten(1)),
            to_inputs=tuple(array(each.flatten(1)) for each in slopes),
            to_biases=absent(dimensions=2) if to_biases is None else array(to_biases.flatten(1)),
        )
        return None, None if to_biases is None else to_biases.sum(0), *slopes


def _common(packed: Packed, biases: Tensor | None, inputs: Any) -> dict[str, object]:
    keys, size = packed.longest, round_up(packed.size, PANEL)
    room = 5 * keys * size + 3 * QUERIES * size + 2 * keys * (QUERIES + 1)
    return {
        "packed": packed,
        "inputs": tuple(array(each.flatten(1)) for each in inputs),
        "biases": absent(dimensions=2) if biases is None else array(biases),
        "scratch": array(zeros(parts(), room + APART)),
    }


def _packed(batch: Batch, source: Batch, queries: Tensor, state: KeyValues, scale: float) -> Packed:
    rows, keys = bounds_of(batch), bounds_of(source)
    longest = round_up(int(np.diff(keys).max()), PANEL)
    shape = state.heads, queries.shape[1] // state.heads, state.size
    return Packed(len(rows) - 1, rows, keys, longest, *shape, float(scale), causal=False, window=1 << 40)


def _attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    batch: Batch,
    state: KeyValues,
    scale: float,
    causal: bool = True,
    window: int | None = None,
    bias: Bias = None,
) -> Tensor | None:
    if batch.cache is not None:
        return None
    packed = _packed(batch, batch, queries, state, scale)
    packed = packed._replace(causal=causal, window=window or packed.window)
    distances = -torch.arange(-packed.longest, packed.longest, device="cpu")
    biases = None if bias is None else biases_at(bias, distances[None])[:, 0].float()
    out: Tensor = Attend.apply(packed, biases, queries, keys.to(queries.dtype), values.to(queries.dtype))
    return out


def _recall(queries: Tensor, memory: Tensor, batch: Batch, state: KeyValues, scale: float) -> Tensor | None:
    if (source := batch.paired_source) is None:
        return None
    packed = _packed(batch, source, queries, state, scale)
    out: Tensor = Attend.apply(packed, None, queries, *memory.to(queries.dtype).unbind(1))
    return out


OPS: dict[str, Callable[..., Tensor | None]] = {"attend": _attend, "recall": _recall}
