"""The head and its loss together. Logits exist for a few rows at a time, and turn into their gradient in place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional


@dataclass(frozen=True)
class FusedLoss:
    """The op `cross_entropy`, given what one kind of device does its own way."""

    descend: Callable[[Tensor, Tensor, float], Tensor]  # each row's loss; it leaves their gradient in the logits
    logits: int  # at once,
    fewest_rows: int  # unless that is fewer rows than this

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> Tensor:
        if not 0 <= targets.min() <= targets.max() < len(weight) or targets.shape != (len(x),):
            raise ValueError("a loss needs one target for each row, among the head's outputs")
        loss: Tensor = _Loss.apply(x, weight, bias, targets.long(), smoothing, self, torch.is_grad_enabled())
        return loss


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
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        to_x, to_weight, to_bias = [
            torch.zeros_like(each) if learns and needed and each is not None else None
            for each, needed in zip((x, weight, bias), context.needs_input_grad, strict=False)
        ]
        losses, rows, matrix = [], max(way.fewest_rows, way.logits // len(weight)), weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        for some in (slice(first, first + rows) for first in range(0, len(x), rows)):
            logits = functional.linear(inputs := x[some].to(dtype), matrix, bias)
            losses.append(way.descend(logits, targets[some], smoothing))
            if to_x is not None:
                to_x[some] = logits @ matrix
            if to_weight is not None and to_weight.dtype == dtype:
                to_weight.addmm_(logits.T, inputs)
            elif to_weight is not None:
                to_weight += logits.T @ inputs
            if to_bias is not None:
                to_bias += logits.sum(0, dtype=torch.float32)
        context.save_for_backward(to_x, to_weight, to_bias)
        return torch.cat(losses).sum()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if each is None else each * slope for each in context.saved_tensors), None, None, None, None
