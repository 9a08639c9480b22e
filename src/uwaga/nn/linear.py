"""Layers that are one matrix. Their weights start unset, for a checkpoint to fill."""

import torch
from torch import Tensor, nn

from uwaga import ops


class Linear(nn.Module):
    """x W^T + b. Several projections of one input share a matrix, as its `sections` of rows."""

    def __init__(self, inputs: int, *sections: int, bias: bool = False, exact: bool = False) -> None:
        super().__init__()
        self.sections, self.exact = sections, exact
        self.weight = nn.Parameter(torch.empty(sum(sections), inputs))
        self.bias = nn.Parameter(torch.empty(sum(sections))) if bias else None
        self.lora: nn.Module | None = None  # computes the product in its place, with an adapter's update

    def forward(self, x: Tensor) -> Tensor:
        return (self.lora or ops.linear)(x, self.weight, self.bias, self.exact)

    def each(self, x: Tensor) -> tuple[Tensor, ...]:
        """The result of each projection."""
        results: tuple[Tensor, ...] = self(x).split(self.sections, -1)
        return results


class Embedding(nn.Module):
    """One learned vector for each id."""

    def __init__(self, count: int, width: int, offset: int = 0) -> None:
        super().__init__()
        self.offset = offset
        self.weight = nn.Parameter(torch.empty(offset + count, width))

    def forward(self, ids: Tensor) -> Tensor:
        return ops.embed(ids, self.weight, self.offset)
