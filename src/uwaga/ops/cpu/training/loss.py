"""The head and its loss together. Logits exist for a few rows at a time, and turn into their gradient in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from uwaga.ops.cpu.training.running import array, empty, run

LOGITS, FEWEST_ROWS = 1 << 21, 160  # at once


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float, learns: bool
    ) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
        to_x, to_weight, to_bias = [
            torch.zeros_like(each) if learns and needed and each is not None else None
            for each, needed in zip((x, weight, bias), context.needs_input_grad, strict=False)
        ]
        losses, rows, matrix = empty(len(x)), max(FEWEST_ROWS, LOGITS // len(weight)), weight.to(dtype)
        for some in (slice(first, first + rows) for first in range(0, len(x), rows)):
            logits = functional.linear(inputs := x[some].to(dtype), matrix, bias)
            given = {"rows": len(logits), "logits": array(logits), "targets": array(targets[some])}
            run("gradients.cross_entropy", **given, smoothing=float(smoothing), losses=array(losses[some]))
            if to_x is not None:
                to_x[some] = logits @ matrix
            if to_weight is not None:
                to_weight.addmm_(logits.T, inputs) if to_weight.dtype == dtype else to_weight.add_(logits.T @ inputs)
            if to_bias is not None:
                to_bias += logits.sum(0, dtype=torch.float32)
        context.save_for_backward(to_x, to_weight, to_bias)
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if each is None else each * slope for each in context.saved_tensors), None, None, None


def _cross_entropy(x: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float) -> Tensor:
    if not 0 <= targets.min() <= targets.max() < len(weight) or targets.shape != (len(x),):
        raise ValueError("a loss needs one target for each row, among the head's outputs")
    loss: Tensor = CrossEntropy.apply(x, weight, bias, targets.long(), smoothing, torch.is_grad_enabled())
    return loss


OPS: dict[str, Callable[..., Tensor | None]] = {"cross_entropy": _cross_entropy}
