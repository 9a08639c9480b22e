"""Mamba's and RWKV's ops. A program takes a stripe of channels through one segment, token by token."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from uwaga.ops.batch import Recurrent
from uwaga.ops.cuda.tables import Step

STRIPE = 32


@triton.jit
def _run(runs: tensor, slots: tensor, slot_stride: tensor, STRIPE: constexpr) -> tuple[tensor, ...]:
    """This program's first row and the row past its last, its first state, and its channels."""
    run = runs + 3 * tl.program_id(1)
    first, state = tl.load(run).to(tl.int64), slots + tl.load(run + 2).to(tl.int64) * slot_stride
    return first, first + tl.load(run + 1), state, tl.program_id(0) * STRIPE + tl.arange(0, STRIPE)[None, :]


@triton.jit
def _slide(
    runs: tensor, saves: tensor, slots: tensor, slot_stride: tensor, width: tensor, out: tensor,
    x: tensor, stride: tensor, weight: tensor, bias: tensor,
    BLENDS: constexpr, DEPTH: constexpr, TALL: constexpr, STRIPE: constexpr,
) -> None:  # fmt: skip
    """Over a window of each row and the DEPTH before it: that many blends, or if none, a convolution."""
    first, end, state, channels = _run(runs, slots, slot_stride, STRIPE)
    taps, inside = tl.arange(0, TALL)[:, None], channels < width
    whole = inside & (taps <= DEPTH)
    for row in range(first, end):
        seen = row - DEPTH + taps
        window = tl.load(x + seen * stride + channels, whole & (seen >= first), 0.0).to(tl.float32)
        window += tl.load(state + (seen - first + DEPTH) * width + channels, whole & (seen < first), 0.0)
        if BLENDS:
            for blend in tl.static_range(BLENDS):
                share = tl.load(weight + blend * width + channels, inside).to(tl.float32)
                mixed = tl.sum(window * tl.where(taps == DEPTH, share, 1 - share), 0, keep_dims=True)
                tl.store(out + (row * BLENDS + blend) * width + channels, mixed, inside)
        else:
            y = tl.sum(window * tl.load(weight + channels * (DEPTH + 1) + taps, whole, 0.0), 0, keep_dims=True)
            if bias is not None:
                y += tl.load(bias + channels, inside)
            tl.store(out + row * width + channels, y * tl.sigmoid(y), inside)
        slot = tl.load(saves + row).to(tl.int64)
        if slot >= 0:
            tl.debug_barrier()  # it may be the slot that other threads have just read
            tl.store(slots + slot * slot_stride + (taps - 1) * width + channels, window, whole & (taps > 0))


@triton.jit
def _scan(
    runs: tensor, saves: tensor, slots: tensor, slot_stride: tensor, width: tensor, out: tensor,
    x: tensor, x_stride: tensor, step: tensor, step_stride: tensor, write: tensor, write_stride: tensor,
    read: tensor, read_stride: tensor, gate: tensor, gate_stride: tensor, log_rates: tensor, skip: tensor,
    DEPTH: constexpr, TALL: constexpr, STRIPE: constexpr,
) -> None:  # fmt: skip
    first, end, state, channels = _run(runs, slots, slot_stride, STRIPE)
    depths, inside = tl.arange(0, TALL)[:, None], channels < width
    whole = inside & (depths < DEPTH)
    rates = -tl.exp(tl.load(log_rates + channels * DEPTH + depths, whole, 0.0).to(tl.float32))
    held, skips = tl.load(state + depths * width + channels, whole, 0.0), tl.load(skip + channels, inside, 0.0)
    for row in range(first, end):
        value = tl.load(x + row * x_stride + channels, inside, 0.0).to(tl.float32)
        raw = tl.load(step + row * step_stride + channels, inside, 0.0).to(tl.float32)
        gates = tl.load(gate + row * gate_stride + channels, inside, 0.0).to(tl.float32)
        writes = tl.load(write + row * write_stride + depths, depths < DEPTH, 0.0)
        reads = tl.load(read + row * read_stride + depths, depths < DEPTH, 0.0)
        slot = tl.load(saves + row).to(tl.int64)
        small = tl.exp(-tl.abs(raw))  # the softplus, with a series where 1 + small would lose its digits
        pace = tl.maximum(raw, 0.0) + tl.where(small < 0.01, small * (1 - small * (0.5 - small / 3)), tl.log(1 + small))
        held = tl.exp(pace * rates) * held + writes * (pace * value)
        y = tl.sum(reads * held, 0, keep_dims=True) + skips * value
        tl.store(out + row * width + channels, y * gates * tl.sigmoid(gates), inside)
        tl.store(slots + slot * slot_stride + depths * width + channels, held, whole & (slot >= 0))


@triton.jit
def _added(total: tensor, weight: tensor, top: tensor, key: tensor, value: tensor) -> tuple[tensor, ...]:
    highest = tl.maximum(top, key)
    old, new = tl.exp(top - highest), tl.exp(key - highest)
    return old * total + new * value, old * weight + new, highest


@triton.jit
def _average(
    runs: tensor, saves: tensor, slots: tensor, slot_stride: tensor, width: tensor, out: tensor,
    keys: tensor, key_stride: tensor, values: tensor, value_stride: tensor, log_rates: tensor, bonus: tensor,
    DEPTH: constexpr, TALL: constexpr, STRIPE: constexpr,
) -> None:  # fmt: skip
    first, end, state, channels = _run(runs, slots, slot_stride, STRIPE)
    inside = channels < width
    rates = tl.exp(tl.load(log_rates + channels, inside, 0.0).to(tl.float32))
    bonuses = tl.load(bonus + channels, inside, 0.0)
    total, weight = tl.load(state + channels, inside, 0.0), tl.load(state + width + channels, inside, 0.0)
    top = tl.where(weight > 0, tl.load(state + 2 * width + channels, inside, 0.0), -float("inf"))
    for row in range(first, end):
        key = tl.load(keys + row * key_stride + channels, inside, 0.0).to(tl.float32)
        value = tl.load(values + row * value_stride + channels, inside, 0.0).to(tl.float32)
        slot = tl.load(saves + row).to(tl.int64)
        numerator, denominator, highest = _added(total, weight, top, key + bonuses, value)  # noqa: RUF059
        tl.store(out + row * width + channels, numerator / denominator, inside)
        total, weight, top = _added(total, weight, top - rates, key, value)
        if slot >= 0:
            saved = slots + slot * slot_stride + channels
            tl.store(saved, total, inside)
            tl.store(saved + width, weight, inside)
            tl.store(saved + 2 * width, top, inside)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, batch: Step, state: Recurrent) -> Tensor:
    return _launch(_slide, batch, state, x.new_empty(x.shape), *_strided(x), weight, bias, 0, window=True)


def blend(x: Tensor, shares: Tensor, batch: Step, state: Recurrent) -> Tensor:
    out = x.new_empty(len(x), len(shares) * state.width)
    return _launch(_slide, batch, state, out, *_strided(x), shares, None, len(shares), window=True)


def scan(
    x: Tensor,
    step: Tensor,
    write: Tensor,
    read: Tensor,
    gate: Tensor,
    log_rates: Tensor,
    skip: Tensor,
    batch: Step,
    state: Recurrent,
) -> Tensor:
    return _launch(_scan, batch, state, x.new_empty(x.shape), *_strided(x, step, write, read, gate), log_rates, skip)


def average(keys: Tensor, values: Tensor, log_rates: Tensor, bonus: Tensor, batch: Step, state: Recurrent) -> Tensor:
    return _launch(_average, batch, state, keys.new_empty(keys.shape), *_strided(keys, values), log_rates, bonus)


def _strided(*inputs: Tensor) -> list[Tensor | int]:
    return [each for x in inputs for each in (x, x.stride(0))]


def _launch(kernel: Any, batch: Step, state: Recurrent, out: Tensor, *own: object, window: bool = False) -> Tensor:
    """A `window` has a row more than the state."""
    slots, runs = batch.cache[state], batch.tables["runs"]
    common = runs, batch.tables["saves"], slots, slots.stride(0), state.width, out
    sizes = state.depth, triton.next_power_of_2(state.depth + window), STRIPE
    kernel[triton.cdiv(state.width, STRIPE), len(runs) // 3](*common, *own, *sizes, num_warps=1)
    return out
