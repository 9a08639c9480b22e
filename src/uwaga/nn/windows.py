"""Attention within square windows of an image's patches (Liu et al. 2021).

Every other block shifts the grid, so that its windows straddle the last block's. Patches that the shift carries round
an edge share a window with the far side, and are kept from seeing it.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import WindowConfig
from uwaga.nn.linear import Embedding, Linear
from uwaga.nn.positions import Positions
from uwaga.ops import Batch, Grouping, KeyValues, Windows


class WindowAttention(nn.Module):
    def __init__(self, width: int, config: WindowConfig) -> None:
        super().__init__()
        self.state = KeyValues(config.heads, config.head_size)
        self.project = Linear(width, width, width, width, bias=config.input_bias)
        self.table = Embedding((2 * config.side - 1) ** 2, config.heads)  # a bias for each offset in the plane
        self.output = Linear(width, width, bias=True)
        rows = numbered(config.grid, config.side)
        self.windows = _windows(*rows.shape, config.side, config.shift)
        self.pad = Grouping(math.prod(config.grid), rows.reshape(-1, 1)) if rows.shape != config.grid else None
        self.crop = Grouping(rows.numel(), (rows.flatten() >= 0).nonzero())

    def forward(self, x: Tensor, batch: Batch, positions: Positions) -> Tensor:
        state = self.state
        projected = self.project.each(ops.regroup(x, self.pad) if self.pad else x)
        queries, keys, values = (each.unflatten(-1, (state.heads, state.size)) for each in projected)
        mixed = ops.attend_windows(queries, keys, values, self.windows, self.table.weight, state).flatten(-2)
        return self.output(ops.regroup(mixed, self.crop) if self.pad else mixed)


def numbered(grid: tuple[int, int], multiple: int) -> Tensor:
    """Each patch's row, on a grid that is filled up with -1 to a multiple of that size."""
    rows = torch.arange(math.prod(grid), device="cpu").view(grid)
    return nn.functional.pad(rows, (0, -grid[1] % multiple, 0, -grid[0] % multiple), value=-1)


@cache
def _windows(height: int, width: int, side: int, shift: int) -> Windows:
    shifted = numbered((height, width), side).roll((-shift, -shift), (0, 1))
    rows = shifted.view(height // side, side, width // side, side).transpose(1, 2).reshape(-1, side * side)
    down, across = (each[:, :, None] - each[:, None, :] for each in (rows // width, rows % width))
    buckets = (down + side - 1) * (2 * side - 1) + across + side - 1
    carried = 2 * (rows // width < shift) + (rows % width < shift)
    return Windows(rows, buckets.masked_fill(carried[:, :, None] != carried[:, None, :], -1))
