"""A product with a low-rank update beside it: x W^T + b + (x down^T) up^T."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from uwaga.ops.symbols import Symbol


def adapted(x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, ups: Mapping[int, Tensor]) -> Tensor:
    """Each of `ups` takes the next rows of `down`, and adds to the outputs that start at its key.

    The weight may be of any float type. It is cast for each use, so no second copy waits for the gradients.
    """
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    columns = [slice(start, start + len(up)) for start, up in ups.items()]
    result: Tensor = _Adapted.apply(columns, weight, bias, *(each.to(dtype) for each in (x, down, *ups.values())))
    return result


class _Adapted(torch.autograd.Function):
    """In each direction, the thin products add into the result of the wide one."""

    @staticmethod
    def forward(
        context: Any, columns: list[slice], weight: Tensor, bias: Tensor | None, x: Tensor, down: Tensor, *ups: Tensor
    ) -> Tensor:
        shrunk = functional.linear(x, down).split([up.shape[1] for up in ups], 1)
        context.columns = columns
        context.save_for_backward(weight, x, down, *ups, *shrunk)
        result = functional.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))
        for own, up, thin in zip(columns, ups, shrunk, strict=True):
            result[:, own].addmm_(thin, up.T)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (weight, x, down, *rest), wanted = context.saved_tensors, context.needs_input_grad
        slopes = [slope[:, own] for own in context.columns]
        ups, shrunk = rest[: len(slopes)], rest[len(slopes) :]
        to_shrunk = torch.cat([own @ up for own, up in zip(slopes, ups, strict=True)], 1)
        return (
            None,
            slope.T @ x if wanted[1] else None,
            slope.sum(0) if wanted[2] else None,
            (slope @ weight.to(x.dtype)).addmm_(to_shrunk, down) if wanted[3] else None,
            to_shrunk.T @ x,
            *((thin.T @ own).T for own, thin in zip(slopes, shrunk, strict=True)),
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
        return adapted(x, weight, bias, down, {0: up})


def banks_in(network: nn.Module) -> list[Bank]:
    return [module for module in network.modules() if isinstance(module, Bank)]
