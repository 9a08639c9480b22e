"""The PyTorch forms of the ops that carry a state from token to token. Each sequence starts from zeros."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from uwaga.ops.batch import Batch, Recurrent
from uwaga.ops.forms import each_segment, op

Transition = Callable[..., tuple[Tensor, Tensor]]
"""From a state [depth, width] and one row of each input, to the output and the next state."""


@op
def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, batch: Batch, state: Recurrent) -> Tensor:
    """SiLU of a causal convolution of each channel alone. `weight` is [width, 1, taps], the oldest tap first."""

    def transition(earlier: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        window = torch.cat([earlier, row[None]])
        return (window * weight[:, 0].T).sum(0), window[1:]

    sums = _run(transition, batch, state, x)
    return functional.silu(sums if bias is None else sums + bias)


@op
def blend(x: Tensor, shares: Tensor, batch: Batch, state: Recurrent) -> Tensor:
    """share * x + (1 - share) * the row before, for each of `shares` [count, 1, width], side by side."""
    last = _run(lambda last, row: (last[0], row[None]), batch, state, x)
    return (shares * x + (1 - shares) * last).transpose(0, 1).flatten(1)


@op
def scan(
    x: Tensor,
    step: Tensor,  # before its softplus
    write: Tensor,  # [tokens, depth]
    read: Tensor,  # [tokens, depth]
    gate: Tensor,
    log_rates: Tensor,  # [width, depth]
    skip: Tensor,
    batch: Batch,
    state: Recurrent,
) -> Tensor:
    """Mamba's selective scan, times the SiLU of its gate."""
    rates = -log_rates.float().exp().T

    def transition(held: Tensor, x: Tensor, step: Tensor, write: Tensor, read: Tensor) -> tuple[Tensor, Tensor]:
        held = (step * rates).exp() * held + write[:, None] * step * x
        return (read[:, None] * held).sum(0), held

    y = _run(transition, batch, state, x, functional.softplus(step), write, read)
    return (y + skip * x) * functional.silu(gate)


@op
def average(keys: Tensor, values: Tensor, log_rates: Tensor, bonus: Tensor, batch: Batch, state: Recurrent) -> Tensor:
    """RWKV's fading mean. The state is a weighted sum and its weight, both over exp(top), so neither overflows."""
    rates = log_rates.float().exp()

    def added(total: Tensor, weight: Tensor, top: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        highest = torch.maximum(top, key).detach()
        old, new = (top - highest).exp(), (key - highest).exp()
        return old * total + new * value, old * weight + new, highest

    def transition(held: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        total, weight, top = held[0], held[1], torch.where(held[1] > 0, held[2], -torch.inf)
        numerator, denominator, _ = added(total, weight, top, key + bonus, value)
        return numerator / denominator, torch.stack(added(total, weight, top - rates, key, value))

    return _run(transition, batch, state, keys, values)


@op
def lstm(gates: Tensor, weight: Tensor, directions: int, batch: Batch, state: Recurrent) -> Tensor:
    """`gates` has each token's own part of i, f, g and o. A second direction reads backwards, and keeps no state."""

    if not len(gates):
        return gates[:, : state.width]

    def direction(gates: Tensor, weight: Tensor, backwards: bool) -> Tensor:
        def transition(held: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
            i, f, g, o = (own + weight.float() @ held[0]).chunk(4)
            cell = f.sigmoid() * held[1] + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            return hidden, torch.stack([hidden, cell])

        def turned(x: Tensor) -> Tensor:
            return torch.cat([rows.flip(0) for rows in each_segment(x, batch)]) if backwards else x

        return turned(
            _run(transition, batch, state if directions == 1 else Recurrent(2, weight.shape[1]), turned(gates))
        )

    return torch.cat([*map(direction, gates.chunk(directions, -1), weight.chunk(directions), (False, True))], -1)


def _run(transition: Transition, batch: Batch, state: Recurrent, *inputs: Tensor) -> Tensor:
    """In float32, whatever the inputs are."""
    slots, outputs = (batch.cache or {}).get(state), []
    if slots is None:
        return _side_by_side(transition, batch, state, *inputs) if len(inputs[0]) else inputs[0]
    for segment, *rows in zip(batch.segments, *(each_segment(x.float(), batch) for x in inputs), strict=True):
        stops = dict(segment.stops)
        held = slots[stops[segment.start]].clone()
        for position, row in enumerate(zip(*rows, strict=True), segment.start + 1):
            output, held = transition(held, *row)
            outputs.append(output)
            if position in stops:
                slots[stops[position]] = held
    return torch.stack(outputs).to(inputs[0].dtype) if outputs else inputs[0]


def _side_by_side(transition: Transition, batch: Batch, state: Recurrent, *inputs: Tensor) -> Tensor:
    """Whole sequences take each step together. Padding follows a sequence, so it cannot reach it."""
    padded = [pad_sequence(list(each_segment(x.float(), batch))) for x in inputs]  # [steps, sequences, values]
    held, outputs = padded[0].new_zeros(len(batch.segments), state.depth, state.width), []
    for rows in zip(*padded, strict=True):
        output, held = torch.vmap(transition)(held, *rows)
        outputs.append(output)
    sequences = zip(torch.stack(outputs, 1), batch.segments, strict=True)
    return torch.cat([rows[: len(segment.tokens)] for rows, segment in sequences]).to(inputs[0].dtype)
