"""The ops under autograd on a GPU, as PyTorch's own fused kernels. Each takes a whole packed batch in one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uwaga.ops import forms
from uwaga.ops.batch import Batch, Bias, KeyValues
from uwaga.ops.loss import FusedLoss

FLASH_STEP, FLASH_LARGEST = 8, 256  # the sizes of head that flash attention takes


class Spans(NamedTuple):
    """Where the sequences of a batch lie, packed and padded."""

    bounds: Tensor  # [sequences + 1]
    longest: int
    rows: Tensor  # [sequences, longest]; padding repeats the last row
    real: Tensor  # [sequences, longest]
    places: Tensor  # [tokens], in the flattened padding


@contextmanager
def tuned(device: torch.device) -> Iterator[None]:
    """The way back stays on this thread, so that a recomputed block finds the same kernels."""
    token = forms.KERNELS.set(forms.on(device.type, {**OPS, "sinusoids": forms.remembered_sinusoids()}))
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        forms.KERNELS.reset(token)
        _spans.cache_clear()


def multiplies_bfloat16(device: torch.device) -> bool:
    """From Ampere on, which flash attention needs too."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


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
    own, inputs = _spans_of(batch), (queries, keys.to(queries.dtype), values.to(queries.dtype))
    if bias is None and _flash_takes(queries):
        return _flash(*inputs, own, own, scale, causal, window)
    position = torch.arange(own.longest, device=queries.device)
    return _padded(*inputs, own, own, scale, forms.mask_at(position[:, None] - position, causal, window, bias))


def _recall(queries: Tensor, memory: Tensor, batch: Batch, state: KeyValues, scale: float) -> Tensor | None:
    if (source := batch.paired_source) is None:
        return None
    keys, values = memory.to(queries.dtype).unbind(1)
    mix = _flash if _flash_takes(queries) else _padded
    return mix(queries, keys, values, _spans_of(batch), _spans_of(source), scale)


def _flash_takes(queries: Tensor) -> bool:
    size = queries.shape[-1]
    fits = queries.dtype == torch.bfloat16 and size % FLASH_STEP == 0 and size <= FLASH_LARGEST
    return fits and multiplies_bfloat16(queries.device)


def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    own: Spans,
    other: Spans,
    scale: float,
    causal: bool = False,
    window: int | None = None,
) -> Tensor:
    """`varlen_attn` wraps this op, but takes grouped heads by a keyword that PyTorch 2.11 lacks."""
    reach = window - 1 if window else -1
    sides = {"window_size_left": reach, "window_size_right": 0 if causal else reach}
    spans = own.bounds, other.bounds, own.longest, other.longest
    mixed: Tensor = torch.ops.aten._flash_attention_forward(q, k, v, *spans, 0.0, causal, False, scale=scale, **sides)[
        0
    ]
    return mixed


def _padded(
    q: Tensor, k: Tensor, v: Tensor, own: Spans, other: Spans, scale: float, mask: Tensor | None = None
) -> Tensor:
    """For float32, and for a bias on the scores. A row of padding sees any key, so that none is left with no key."""
    real = (other.real[:, None] | ~own.real[:, :, None])[:, None]  # [sequences, 1, queries, keys]
    if mask is not None:
        real = mask & real if mask.dtype == torch.bool else torch.where(real, mask.to(q.dtype), -torch.inf)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    q, k, v = (x[spans.rows].transpose(1, 2) for x, spans in ((q, own), (k, other), (v, other)))
    mixed = functional.scaled_dot_product_attention(q, k, v, real, scale=scale)
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, own.places)


def _spans_of(batch: Batch) -> Spans:
    return _spans(tuple(len(segment.tokens) for segment in batch.segments), batch.tokens.device)


@lru_cache(2)  # each block asks again
def _spans(lengths: tuple[int, ...], device: torch.device) -> Spans:
    bounds, position = torch.tensor((0, *lengths)).cumsum(0), torch.arange(max(lengths))
    wanted = bounds[:-1, None] + position
    real, rows = wanted < bounds[1:, None], wanted.minimum(bounds[1:, None] - 1)
    places = real.flatten().nonzero()[:, 0]
    return Spans(bounds.to(device, torch.int32), max(lengths), *(each.to(device) for each in (rows, real, places)))


def _norm(x: Tensor, gain: Tensor, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
    if centre:
        return functional.layer_norm(x.float(), gain.shape, gain, shift, eps).to(x.dtype)
    return functional.rms_norm(x.float(), gain.shape, gain, eps).to(x.dtype)


def _descend(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    logprobs, places = logits.log_softmax(-1, dtype=torch.float32), targets[:, None]
    chosen = logprobs.gather(1, places)
    losses = -chosen[:, 0].lerp(logprobs.mean(-1), smoothing) if smoothing else -chosen[:, 0]
    spread = smoothing / logits.shape[1]
    torch.sub(logprobs.exp_(), spread, out=logits)
    logits.scatter_(1, places, (chosen.exp() - spread - (1 - smoothing)).to(logits.dtype))
    return losses


LOSS = FusedLoss(_descend, logits=1 << 27, fewest_rows=1024)
OPS: dict[str, Callable[..., Tensor | None]] = {
    "attend": _attend,
    "recall": _recall,
    "norm": _norm,
    "cross_entropy": LOSS,
    "logprobs": LOSS.logprobs,
}
