"""A product with a low-rank update beside it: x W^T + b + (x down^T) up^T."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from uwaga.ops.symbols import Symbol


def adapted(x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor) -> Tensor:
    """The weight may be of any float type. It is cast for each use, so no second copy waits for the gradients."""
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    result: Tensor = _Adapted.apply(x.to(dtype), weight, bias, down.to(dtype), up.to(dtype))
    return result


class _Adapted(torch.autograd.Function):
    """In each direction, the thin product adds into the result of the wide one."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor) -> Tensor:
        shrunk = functional.linear(x, down)
        context.save_for_backward(x, weight, down, up, shrunk)
        result = functional.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))
        return result.addmm_(shrunk, up.T)

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, down, up, shrunk), wanted = context.saved_tensors, context.needs_input_grad
        to_shrunk = slope @ up
        return (
            (slope @ weight.to(x.dtype)).addmm_(to_shrunk, down) if wanted[0] else None,
            slope.T @ x if wanted[1] else None,
            slope.sum(0) if wanted[2] else None,
            to_shrunk.T @ x if wanted[3] else None,
            slope.T @ shrunk if wanted[4] else None,
        )


class Bank(nn.Module):
    """What each of a runner's adapters adds to one product, one after another and padded with zeros to one rank.

    On a tape, each row has the number of its adapter. On tensors, all rows have the `chosen` one.
    """

    def __init__(self, count: int, rank: int, outputs: int, inputs: int) -> None:
        super().__init__()
        self.count, self.chosen = count, 0
        self.down = nn.Parameter(torch.empty(count * rank, inputs, device="meta"))
        self.up = nn.Parameter(torch.empty(count * outputs, rank, device="meta"))

    def forward(self, x: Any, weight: Tensor, bias: Tensor | None, exact: bool) -> Any:
        if isinstance(x, Symbol):
            return x.record("linear", x=x, weight=weight, bias=bias, exact=exact, bank=self)
        down, up = (each.chunk(self.count)[self.chosen] for each in (self.down, self.up))
        return adapted(x, weight, bias, down, up)


def banks_in(network: nn.Module) -> list[Bank]:
    return [module for module in network.modules() if isinstance(module, Bank)]
