"""A mixture of experts as two grouped products. Rows are sorted by expert on the device, so nothing waits."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from uwaga.ops.cuda.dense import finish
from uwaga.ops.forms import route

FEW, MANY = 16, 64  # rows in a tile
CHANNELS = 64
STRETCH_BYTES = 256  # of each row, multiplied at a time


@triton.jit
def _grouped(
    x: tensor, weights: tensor, out: tensor, order: tensor, edges: tensor,
    count: tensor, inputs: tensor, width: tensor, stride: tensor, expert_stride: tensor,
    COPIES: constexpr, EXPERTS: constexpr, ROWS: constexpr, CHANNELS: constexpr, STRETCH: constexpr,
) -> None:  # fmt: skip
    """Expert e has the results order[edges[e] : edges[e + 1]]. Result i is made from row i // COPIES."""
    tile, each = tl.program_id(0), tl.arange(0, EXPERTS)
    begins, ends = tl.load(edges + each, each < count, 0), tl.load(edges + each + 1, each < count, 0)
    tiles = (ends - begins + ROWS - 1) // ROWS
    within = tile - (tl.cumsum(tiles, 0) - tiles)
    mine = (within >= 0) & (within < tiles)
    begin, end = tl.sum(tl.where(mine, begins + within * ROWS, 0)), tl.sum(tl.where(mine, ends, 0))
    if begin == end:
        return
    weights += tl.sum(tl.where(mine, each, 0)).to(tl.int64) * expert_stride
    at, channels = begin + tl.arange(0, ROWS)[:, None], tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    results, sums = tl.load(order + at, at < end, 0), tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(0, inputs, STRETCH):
        across, down = start + tl.arange(0, STRETCH)[None, :], start + tl.arange(0, STRETCH)[:, None]
        rows = tl.load(x + results // COPIES * stride + across, (at < end) & (across < inputs), 0.0)
        matrix = tl.load(weights + channels * inputs + down, (channels < width) & (down < inputs), 0.0)
        sums = tl.dot(rows, matrix, sums, input_precision="tf32x3")
    tl.store(out + results * width + channels, sums, (at < end) & (channels < width))


def dispatch(
    x: Tensor, scores: Tensor, experts: Any, chosen: int, renormalised: bool, residual: Tensor | None = None
) -> Tensor:
    """The experts' weights must lie evenly spaced in one buffer."""
    shares, picks = route(scores, chosen, renormalised)
    picked, order = picks.flatten().sort()
    count, first = len(experts), experts[0]
    edges = torch.searchsorted(picked, torch.arange(count + 1, device=x.device), out_int32=True)
    spacing = experts[min(1, count - 1)].expand.weight.storage_offset() - first.expand.weight.storage_offset()
    rows = FEW if len(order) <= FEW * count else MANY

    def product(x: Tensor, weight: Tensor, copies: int) -> Tensor:
        (width, inputs), tiles = weight.shape, min(len(order), len(order) // rows + count)
        out = x.new_empty(len(order), width)
        sizes = copies, triton.next_power_of_2(count), rows, CHANNELS, STRETCH_BYTES // x.itemsize
        _grouped[tiles, triton.cdiv(width, CHANNELS)](
            x, weight, out, order, edges, count, inputs, width, x.stride(0), spacing, *sizes
        )
        return out

    inner = finish(product(x, first.expand.weight, chosen), first.activation, gated=True)
    results = product(inner, first.output.weight, 1).unflatten(0, (-1, chosen))
    return finish((results * shares[..., None]).sum(1).to(x.dtype), residual=residual)
