"""Each op in plain, differentiable PyTorch. These forms run on any device, and are what tuned kernels must equal."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.nn import functional

from uwaga.config import Activation
from uwaga.ops.batch import PAGE, Batch, KeyValues, Segment
from uwaga.ops.symbols import Symbol

Arguments = ParamSpec("Arguments")

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def op(form: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Makes a form run on tensors, and be recorded instead when its first argument is a symbol."""
    signature = inspect.signature(form)

    @wraps(form)
    def call(*args: Any, **keywords: Any) -> Any:
        if not isinstance(args[0], Symbol):
            return form(*args, **keywords)
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        return args[0].record(form.__name__, **bound.arguments)

    return call


@op
def embed(ids: Tensor, table: Tensor) -> Tensor:
    return functional.embedding(ids, table)


@op
def gather(x: Tensor, rows: Tensor) -> Tensor:
    """The only op that changes which rows there are."""
    return x[rows]


@op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(x, weight, bias)


@op
def activate(x: Tensor, activation: Activation) -> Tensor:
    return ACTIVATIONS[activation](x)


@op
def norm(x: Tensor, gain: Tensor, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
    """LayerNorm over the last dimension; without `centre`, RMSNorm."""
    y = x.float()
    if centre:
        y = y - y.mean(-1, keepdim=True)
    y = (y * torch.rsqrt(y.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * gain
    return y if shift is None else y + shift


@op
def sinusoids(positions: Tensor, frequencies: tuple[float, ...], amplitude: float, interleaved: bool) -> Tensor:
    """[tokens, 2 * frequencies]: all sines and then all cosines, or in pairs. Always float32, whatever the model is."""
    angles = positions.float()[:, None] * torch.tensor(frequencies, dtype=torch.float32, device=positions.device)
    return amplitude * torch.stack([angles.sin(), angles.cos()], -1 if interleaved else -2).flatten(-2)


@op
def rotate(x: Tensor, turn: Tensor) -> Tensor:
    """Turns dimensions i and i + size/2 of each head as a point in the plane. `turn` holds sines, then cosines."""
    sin, cos = turn[:, None].chunk(2, -1)
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


@op
def attend(
    queries: Tensor,  # [tokens, heads, size]
    keys: Tensor,  # [tokens, kv_heads, size]
    values: Tensor,  # [tokens, kv_heads, size]
    batch: Batch,
    state: KeyValues,
    scale: float,
    causal: bool = True,
    window: int | None = None,
    slopes: tuple[float, ...] | None = None,
) -> Tensor:
    """softmax(Q K^T * scale - slope * distance) V, within each sequence of the batch."""
    counts = [len(segment.tokens) for segment in batch.segments]
    mixed = []
    for segment, q, k, v in zip(batch.segments, *(x.split(counts) for x in (queries, keys, values)), strict=True):
        if batch.cache is not None:
            k, v = _extend(batch.cache[state], segment, torch.stack([k, v]))
        position = torch.arange(len(k), device=q.device)
        distance = position[segment.start :, None] - position  # [queries, keys]
        mask = distance.abs() < (window or len(k))
        if causal:
            mask &= distance >= 0
        if slopes is not None:
            penalty = torch.tensor(slopes, device=q.device)[:, None, None] * distance.abs()
            mask = torch.where(mask, -penalty, -torch.inf).to(q.dtype)[None]
        q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
        heads = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        mixed.append(heads[0].transpose(0, 1))
    return torch.cat(mixed)


def _extend(cache: Tensor, segment: Segment, new: Tensor) -> Tensor:
    """Writes a segment's keys and values to its pages, and reads back those of its whole sequence."""
    position = torch.arange(segment.start + len(segment.tokens), device=cache.device)
    page, slot = torch.tensor(segment.pages, device=cache.device)[position // PAGE], position % PAGE
    cache[:, page[segment.start :], slot[segment.start :]] = new
    return cache[:, page, slot]
