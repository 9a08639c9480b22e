"""Each op in plain, differentiable PyTorch. These forms run on any device, and are what tuned kernels must equal."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial, wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor, nn
from torch.nn import functional

from uwaga.config import Activation
from uwaga.ops.batch import PAGE, Batch, Bias, Buckets, Grouping, KeyValues, Segment, Windows
from uwaga.ops.symbols import Symbol

Arguments = ParamSpec("Arguments")

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu_squared": lambda x: functional.relu(x).square(),
}
Kernels = dict[tuple[str, str], Callable[..., Tensor | None]]
"""By the kind of device and the op's name. One that returns None leaves the work to the form."""
TUNED: Kernels = {}  # those with gradients that need no asking for
KERNELS = ContextVar("kernels", default=TUNED)  # those in use


def on(device: str, kernels: Mapping[str, Callable[..., Tensor | None]]) -> Kernels:
    return {(device, name): kernel for name, kernel in kernels.items()}


def op(form: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Makes a form run on tensors, and be recorded instead when its first argument is a symbol."""
    signature = inspect.signature(form)

    @wraps(form)
    def call(*args: Any, **keywords: Any) -> Any:
        if not isinstance(args[0], Symbol):
            kernel = KERNELS.get().get((args[0].device.type, form.__name__))
            result = kernel(*args, **keywords) if kernel and len(args[0]) else None
            return form(*args, **keywords) if result is None else result
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        return args[0].record(form.__name__, **bound.arguments)

    return call


@op
def embed(ids: Tensor, table: Tensor, offset: int = 0) -> Tensor:
    return functional.embedding(ids + offset, table)


@op
def gather(x: Tensor, rows: Tensor) -> Tensor:
    return x.index_select(0, rows)


@op
def regroup(x: Tensor, grouping: Grouping) -> Tensor:
    """With `gather`, the only op that changes which rows there are."""
    parts = functional.pad(x.unflatten(0, (-1, grouping.count)), (0, 0, 0, 1))[:, grouping.picks.to(x.device)]
    return (parts.mean(-2) if grouping.mean else parts.flatten(-2)).flatten(0, 1)


@op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, exact: bool = False) -> Tensor:
    """`exact` keeps a small matrix in float32 where the others are packed in fewer bits."""
    return functional.linear(x, weight, bias)


@op
def activate(x: Tensor, activation: Activation, gated: bool = False) -> Tensor:
    """If `gated`, the activation of the first half of each row multiplies the second."""
    if not gated:
        return ACTIVATIONS[activation](x)
    gate, value = x.chunk(2, -1)
    return ACTIVATIONS[activation](gate) * value


@op
def add(x: Tensor, other: Tensor, dropout: float) -> Tensor:
    return x + (functional.dropout(other, dropout) if dropout else other)


@op
def cross_entropy(x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> Tensor:
    """Of the logits that a head gives, summed over the rows."""
    logits = functional.linear(x, weight, bias).float()
    return functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)


@op
def logprobs(x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """Of each row's target, under the logits that a head gives."""
    return -functional.cross_entropy(functional.linear(x, weight, bias).float(), targets, reduction="none")


@op
def norm(x: Tensor, gain: Tensor, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
    """LayerNorm over the last dimension; without `centre`, RMSNorm."""
    y = x.float()
    if centre:
        y = y - y.mean(-1, keepdim=True)
    y = (y * torch.rsqrt(y.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * gain
    return y if shift is None else y + shift


@op
def sinusoids(positions: Tensor, frequencies: Sequence[float] | Tensor, amplitude: float, interleaved: bool) -> Tensor:
    """[tokens, 2 * frequencies]: all sines and then all cosines, or in pairs. Always float32, whatever the model is."""
    angles = positions.float()[:, None] * torch.as_tensor(frequencies, dtype=torch.float32, device=positions.device)
    return amplitude * torch.stack([angles.sin(), angles.cos()], -1 if interleaved else -2).flatten(-2)


def remembered_sinusoids() -> Callable[..., Tensor]:
    """For batches that nothing changes in place, where each block asks for the same again."""
    return lru_cache(2)(inspect.unwrap(sinusoids))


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
    bias: Bias = None,
) -> Tensor:
    """softmax(Q K^T * scale + bias) V, within each sequence of the batch."""
    mixed = [queries[:0]]
    split = (each_segment(x, batch) for x in (queries, keys, values))
    for segment, q, k, v in zip(batch.segments, *split, strict=True):
        if batch.cache and state in batch.cache:
            _write(batch.cache[state], segment, torch.stack([k, v]))
            k, v = _read(batch.cache[state], segment)
        position = torch.arange(len(k), device=q.device)
        mask = mask_at(position[segment.start :, None] - position, causal, window, bias)
        mixed.append(_mix(q, k, v, scale, mask if bias is None else mask.to(q.dtype)))
    return torch.cat(mixed)


@op
def remember(keys: Tensor, values: Tensor, batch: Batch, state: KeyValues) -> Tensor:
    """Keeps the keys and values of a batch's sources, for `recall` in this step and all later ones."""
    assert batch.source is not None
    memory = torch.stack([keys, values], 1)
    if batch.cache is not None:
        for segment, new in zip(batch.source.segments, each_segment(memory, batch.source), strict=True):
            _write(batch.cache[state], segment, new.transpose(0, 1))
    return memory


@op
def recall(queries: Tensor, memory: Tensor, batch: Batch, state: KeyValues, scale: float) -> Tensor:
    """softmax(Q K^T * scale) V, from each sequence to all that was remembered of its source."""
    sources = zip(each_segment(queries, batch), _remembered(memory, batch, state), strict=True)
    return torch.cat([_mix(q, k, v, scale) for q, (k, v) in sources])


@op
def align(queries: Tensor, memory: Tensor, weight: Tensor, batch: Batch, state: KeyValues) -> Tensor:
    """As `recall` with one head, but a score is weight . tanh(query + key)."""
    sources = zip(each_segment(queries, batch), _remembered(memory, batch, state), strict=True)
    return torch.cat([((q[:, None] + k[:, 0]).tanh() @ weight[0]).softmax(-1) @ v[:, 0] for q, (k, v) in sources])


def route(scores: Tensor, chosen: int, renormalised: bool) -> tuple[Tensor, Tensor]:
    """The weights and the numbers of each row's experts."""
    weights, picks = scores.float().softmax(-1).topk(chosen)
    return weights / weights.sum(-1, keepdim=True) if renormalised else weights, picks


@op
def dispatch(x: Tensor, scores: Tensor, experts: nn.ModuleList, chosen: int, renormalised: bool) -> Tensor:
    """The sum of each row's best experts, by the softmax of its scores. An expert sees only the rows that chose it."""
    weights, picks = route(scores, chosen, renormalised)
    order, counts = picks.flatten().argsort(stable=True), picks.flatten().bincount(minlength=len(experts)).tolist()
    shares = x.index_select(0, order // chosen).split(counts)
    results = torch.cat([expert(rows) for expert, rows in zip(experts, shares, strict=True)])
    results = results.index_select(0, order.argsort()).view(len(x), chosen, x.shape[1])
    return (results * weights[..., None]).sum(1).to(x.dtype)


@op
def attend_windows(
    queries: Tensor, keys: Tensor, values: Tensor, windows: Windows, table: Tensor, state: KeyValues
) -> Tensor:
    """softmax(Q K^T / sqrt(size) + bias) V, within each window of each image. `table` is [buckets, heads]."""
    rows, buckets = windows.rows.to(table.device), windows.buckets.to(table.device)
    order = (torch.arange(0, len(queries), rows.numel(), device=rows.device)[:, None] + rows.flatten()).flatten()
    q, k, v = (
        x.index_select(0, order).unflatten(0, (-1, *rows.shape)).transpose(2, 3) for x in (queries, keys, values)
    )
    mask = torch.where(buckets >= 0, _by_head(table, buckets.clamp(min=0)), -torch.inf).transpose(0, 1).to(q.dtype)
    mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(2, 3).flatten(0, 2)
    return mixed.index_select(0, order.argsort())


def each_segment(x: Tensor, batch: Batch) -> tuple[Tensor, ...]:
    """The rows of each segment."""
    return x.split_with_sizes([len(segment.tokens) for segment in batch.segments])


def _remembered(memory: Tensor, batch: Batch, state: KeyValues) -> list[Tensor]:
    """The keys and values of each segment's source."""
    assert batch.source is not None
    if batch.cache is None:
        return [each.transpose(0, 1) for each in each_segment(memory, batch.source)]
    return [_read(batch.cache[state], segment.source) for segment in batch.segments if segment.source]


def _mix(queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Tensor | None = None) -> Tensor:
    q, k, v = (x.transpose(0, 1)[None] for x in (queries, keys, values))
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)[0].transpose(0, 1)


def mask_at(distance: Tensor, causal: bool, window: int | None, bias: Bias) -> Tensor:
    """Whether each query sees each key, [queries, keys]; or with a bias, what is added to each head's scores."""
    seen = distance.abs() < (window or distance.shape[1])
    if causal:
        seen &= distance >= 0
    return seen if bias is None else torch.where(seen, biases_at(bias, distance), -torch.inf)[None]


def biases_at(bias: tuple[float, ...] | Buckets, distance: Tensor) -> Tensor:
    """[heads, queries, keys]"""
    if isinstance(bias, tuple):
        return -torch.tensor(bias, device=distance.device)[:, None, None] * distance.abs()
    reach, buckets = len(bias.by_offset) // 2, torch.tensor(bias.by_offset, device=distance.device)
    return _by_head(bias.table, buckets[reach - distance.clamp(-reach, reach)])


def _by_head(table: Tensor, buckets: Tensor) -> Tensor:
    """As table.T[:, buckets], whose gradient threads would sum in any order."""
    return table.T.gather(1, buckets.flatten().expand(table.shape[1], -1)).view(-1, *buckets.shape)


def _slots(segment: Segment, start: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The page and the slot of each position from `start` to the segment's end."""
    position = torch.arange(start, segment.start + len(segment.tokens), device=device)
    return torch.tensor(segment.pages, device=device)[position // PAGE], position % PAGE


def _write(cache: Tensor, segment: Segment, new: Tensor) -> None:
    cache[:, *_slots(segment, segment.start, cache.device)] = new


def _read(cache: Tensor, segment: Segment) -> Tensor:
    """The keys and values of a segment's whole sequence."""
    return cache[:, *_slots(segment, 0, cache.device)]
