"""The head and its loss together. Logits exist for a few rows at a time, and turn into their gradient in place."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

KEPT = 1 << 26  # logits whose gradient waits for the way back. Any more are computed again


@dataclass(frozen=True)
class FusedLoss:
    """The ops `cross_entropy` and `logprobs`, given what one kind of device does its own way."""

    descend: Callable[[Tensor, Tensor, float], Tensor]  # each row's loss; it leaves their gradient in the logits
    logits: int  # at once,
    fewest_rows: int  # unless that is fewer rows than this

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> Tensor:
        _check(x, weight, targets)
        loss: Tensor = _Loss.apply(x, weight, bias, targets.long(), smoothing, self, torch.is_grad_enabled())
        return loss

    def logprobs(self, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
        _check(x, weight, targets)
        each: Tensor = _Logprobs.apply(x, weight, bias, targets.long(), self, torch.is_grad_enabled())
        return each

    def chunks(self, x: Tensor, weight: Tensor) -> list[slice]:
        rows = max(self.fewest_rows, self.logits // len(weight))
        return [slice(first, first + rows) for first in range(0, len(x), rows)]


def _check(x: Tensor, weight: Tensor, targets: Tensor) -> None:
    if not 0 <= targets.min() <= targets.max() < len(weight) or targets.shape != (len(x),):
        raise ValueError("a loss needs one target for each row, among the head's outputs")


def _cast(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    device = weight.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    return weight.to(dtype), None if bias is None else bias.to(dtype)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total += left @ right


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        way: FusedLoss,
        learns: bool,
    ) -> Tensor:
        to_x, to_weight, to_bias = [
            torch.zeros_like(each) if learns and needed and each is not None else None
            for each, needed in zip((x, weight, bias), context.needs_input_grad, strict=False)
        ]
        losses, (matrix, bias) = [], _cast(weight, bias)
        for some in way.chunks(x, weight):
            logits = functional.linear(inputs := x[some].to(matrix.dtype), matrix, bias)
            losses.append(way.descend(logits, targets[some], smoothing))
            if to_x is not None:
                to_x[some] = logits @ matrix
            if to_weight is not None:
                _add_product(to_weight, logits.T, inputs)
            if to_bias is not None:
                to_bias += logits.sum(0, dtype=torch.float32)
        context.save_for_backward(to_x, to_weight, to_bias)
        return torch.cat(losses).sum()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if each is None else each * slope for each in context.saved_tensors), None, None, None, None


class _Logprobs(torch.autograd.Function):
    """Each row's gradient has a factor of its own, which is known only on the way back."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, way: FusedLoss, learns: bool
    ) -> Tensor:
        losses, kept, (matrix, shift) = [], [], _cast(weight, bias)
        for some in way.chunks(x, weight):
            logits = functional.linear(x[some].to(matrix.dtype), matrix, shift)
            losses.append(way.descend(logits, targets[some], 0.0))
            if learns and some.start * len(weight) < KEPT:
                kept.append(logits)
        context.way = way
        context.save_for_backward(x, matrix, shift, targets, *kept)
        return -torch.cat(losses)

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix, shift, targets, *kept = context.saved_tensors
        _, learns_weight, learns_bias, *_ = context.needs_input_grad
        to_x, factors = torch.empty_like(x), -slope[:, None]
        to_weight = torch.zeros_like(matrix, dtype=torch.float32) if learns_weight else None
        to_bias = factors.new_zeros(1, len(matrix)) if learns_bias else None
        for some, logits in zip_longest(context.way.chunks(x, matrix), kept):
            if logits is None:
                logits = functional.linear(x[some].to(matrix.dtype), matrix, shift)
                context.way.descend(logits, targets[some], 0.0)
            to_x[some] = (logits @ matrix) * factors[some]
            if to_weight is not None:
                _add_product(to_weight, logits.T, (x[some] * factors[some]).to(matrix.dtype))
            if to_bias is not None:
                _add_product(to_bias, factors[some].T.to(matrix.dtype), logits)
        return to_x, to_weight, None if to_bias is None else to_bias[0], None, None, None
