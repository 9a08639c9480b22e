"""Products, norms and activations. Rows may be strided, and all arithmetic is float32."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional
from triton.language import constexpr, tensor

from uwaga.config import Activation
from uwaga.ops.low_rank import Bank

BLOCK = 1024  # columns that a program takes at a time
CHANNELS = 4  # rows of a matrix that one program multiplies by a single row of input


@triton.jit
def _activated(x: tensor, ACTIVATION: constexpr) -> tensor:
    if ACTIVATION == "silu":
        x *= tl.sigmoid(x)
    elif ACTIVATION == "gelu":
        x *= 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
    elif ACTIVATION == "gelu_tanh":
        x *= tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif ACTIVATION == "tanh":
        x = 2 * tl.sigmoid(2 * x) - 1
    elif ACTIVATION == "sigmoid":
        x = tl.sigmoid(x)
    elif ACTIVATION == "relu":
        x = tl.where(x < 0, 0.0, x)  # a maximum would hide NaN
    elif ACTIVATION == "relu_squared":
        x = tl.where(x < 0, 0.0, x * x)
    else:
        tl.static_assert(ACTIVATION is None)
    return x


@triton.jit
def _finish(
    x: tensor, residual: tensor, out: tensor, factor: tensor, width: tensor, stride: tensor, residual_stride: tensor,
    ACTIVATION: constexpr, GATED: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    y = _activated(tl.load(x + row * stride + columns, inside).to(tl.float32), ACTIVATION) * factor
    if GATED:
        y *= tl.load(x + row * stride + width + columns, inside)
    if residual is not None:
        y += tl.load(residual + row * residual_stride + columns, inside)
    tl.store(out + row * width + columns, y, inside)


def finish(
    x: Tensor,
    activation: Activation | None = None,
    gated: bool = False,
    factor: float = 1.0,
    residual: Tensor | None = None,
) -> Tensor:
    """activate(x) * factor + residual"""
    if not activation and factor == 1 and residual is None:
        return x
    width = x.shape[1] // (1 + gated)
    out, strides = x.new_empty(len(x), width), (x.stride(0), 0 if residual is None else residual.stride(0))
    _finish[len(x), triton.cdiv(width, BLOCK)](x, residual, out, factor, width, *strides, activation, gated, BLOCK)
    return out


@triton.jit
def _norm(
    x: tensor, gain: tensor, shift: tensor, out: tensor, eps: tensor, width: tensor, stride: tensor,
    CENTRE: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    row, head, columns = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, BLOCK)
    inside = columns < width
    y = tl.load(x + row * stride + head * width + columns, inside, 0.0).to(tl.float32)
    gains = tl.load(gain + columns, inside)
    if CENTRE:
        y = tl.where(inside, y - tl.sum(y) / width, 0.0)
    y *= tl.rsqrt(tl.sum(y * y) / width + eps) * gains
    if shift is not None:
        y += tl.load(shift + columns, inside)
    tl.store(out + (row * tl.num_programs(1) + head) * width + columns, y, inside)


def normalise(x: Tensor, gain: Tensor, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
    out, width, block = x.new_empty(x.shape), len(gain), triton.next_power_of_2(len(gain))
    grid, warps = (len(x), x.shape[1:-1].numel()), min(16, max(1, block // 512))
    _norm[grid](x, gain, shift, out, eps, width, x.stride(0), centre, block, num_warps=warps)
    return out


@triton.jit
def _dots(
    x: tensor, gain: tensor, weight: tensor, bias: tensor, channels: tensor, eps: tensor, inputs: tensor,
    BLOCK: constexpr,
) -> tensor:  # fmt: skip
    """Some channels of a product. An RMSNorm's divisor is the same for all terms, so it can wait for the sums."""
    sums, squares = tl.zeros((channels.shape[0], BLOCK), tl.float32), tl.zeros((1, BLOCK), tl.float32)
    for start in range(0, inputs, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        inside = columns < inputs
        weights = tl.load(weight + channels[:, None] * inputs + columns, inside, 0.0, eviction_policy="evict_first")
        y = tl.load(x + columns, inside, 0.0).to(tl.float32)
        if gain is not None:
            squares += y * y
            y *= tl.load(gain + columns, inside, 0.0)
        sums += weights * y
    dots = tl.sum(sums, 1)
    if gain is not None:
        dots *= tl.rsqrt(tl.sum(squares, 1) / inputs + eps)
    if bias is not None:
        dots += tl.load(bias + channels)
    return dots


@triton.jit
def _one_row(
    x: tensor, gain: tensor, weight: tensor, bias: tensor, residual: tensor, out: tensor,
    eps: tensor, factor: tensor, inputs: tensor, width: tensor,
    ACTIVATION: constexpr, GATED: constexpr, CHANNELS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    first, each = tl.program_id(0).to(tl.int64) * CHANNELS, tl.arange(0, CHANNELS)
    columns = tl.minimum(first + each, width - 1)
    if GATED:  # each gate beside its value
        both = tl.reshape(tl.join(columns, columns + width), (2 * CHANNELS,))
        gates, values = tl.split(tl.reshape(_dots(x, gain, weight, bias, both, eps, inputs, BLOCK), (CHANNELS, 2)))
        y = _activated(gates, ACTIVATION) * values * factor
    else:
        y = _activated(_dots(x, gain, weight, bias, columns, eps, inputs, BLOCK), ACTIVATION) * factor
    if residual is not None:
        y += tl.load(residual + columns)
    tl.store(out + columns, y, first + each < width)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    norm: dict[str, Any] | None = None,
    bank: Bank | None = None,
    adapters: Tensor | None = None,
    activation: Activation | None = None,
    gated: bool = False,
    factor: float = 1.0,
    residual: Tensor | None = None,
) -> Tensor:
    """With its neighbours. One row is one launch, which only streams the weights; more are for cuBLAS."""
    alone = len(x) == 1 and bank is None
    if norm and (norm["centre"] or not alone):
        x, norm = normalise(x, norm["gain"], norm["shift"], norm["eps"], norm["centre"]), None
    if not alone:
        y = functional.linear(x, weight, bias)
        return finish(_adapted(y, x, bank, adapters) if bank else y, activation, gated, factor, residual)
    gain, eps = (norm["gain"], norm["eps"]) if norm else (None, 0.0)
    width, channels = len(weight) // (1 + gated), CHANNELS // (1 + gated)
    out = x.new_empty(1, width)
    _one_row[(triton.cdiv(width, channels),)](
        x, gain, weight, bias, residual, out, eps, factor, x.shape[1], width, activation, gated, channels, BLOCK
    )
    return out


def _adapted(y: Tensor, x: Tensor, bank: Bank, adapters: Tensor | None) -> Tensor:
    """All adapters act as one of their joint rank, of which each row keeps its own part."""
    thin = functional.linear(x, bank.down).unflatten(1, (bank.count, -1))
    if adapters is not None and bank.count > 1:
        thin = torch.where((adapters[:, None] == torch.arange(bank.count, device=x.device))[..., None], thin, 0)
    return y.addmm_(thin.flatten(1), bank.up.unflatten(0, (bank.count, -1)).transpose(0, 1).flatten(1).T)
