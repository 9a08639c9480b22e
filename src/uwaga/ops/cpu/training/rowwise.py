"""Norms, activations, rotation, dropout and the loss under autograd. Each is one pass, and keeps only its input."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from uwaga.ops.cpu import layout
from uwaga.ops.cpu.layout import BLOCK, Act
from uwaga.ops.cpu.memory import Array, absent
from uwaga.ops.cpu.training.running import array, empty, parts, run, zeros
from uwaga.ops.loss import FusedLoss

MASKS = 1 << 14  # places in one random row at which the mask of a token may start


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, gain: Tensor, shift: Tensor | None, eps: float, centre: bool) -> Tensor:
        rows, out = x.reshape(-1, len(gain)), empty(*x.shape, dtype=x.dtype)
        context.norm = norm = layout.Norm(
            _padded(gain), absent() if shift is None else _padded(shift), float(eps), centre
        )
        context.save_for_backward(rows)
        given = {"rows": np.array([len(rows)]), "x": array(rows), "heads": 1, "norm": norm}
        run("rowwise.stage", **given, out=array(out.view(rows.shape)), padded=len(gain))
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x,), norm = context.saved_tensors, context.norm
        to_x, sums = empty(*x.shape, dtype=x.dtype), zeros(parts(), 2 * len(norm.gain))
        given = {"rows": len(x), "x": array(x), "norm": norm, "to_out": array(slope.reshape(x.shape))}
        run("gradients.norm_back", **given, to_x=array(to_x), sums=array(sums))
        to_gain, to_shift = sums.sum(0).view(2, -1)[:, : x.shape[1]]
        return to_x.view(slope.shape), to_gain, to_shift if norm.shift.size else None, None, None


class Activate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, activation: str, gated: bool) -> Tensor:
        out, context.activation = empty(len(x), x.shape[1] // (1 + gated), dtype=x.dtype), Act[activation]
        context.save_for_backward(x)
        run("gradients.activation", rows=len(x), x=array(x), kind=context.activation, out=array(out))
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = context.saved_tensors
        to_x, given = empty(*x.shape, dtype=x.dtype), {"rows": len(x), "x": array(x), "kind": context.activation}
        run("gradients.activation_back", **given, to_out=array(slope), to_x=array(to_x))
        return to_x, None, None


class Rotate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, turn: Tensor) -> Tensor:
        context.save_for_backward(turn)
        return _turned(x, turn, 1.0)

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        return _turned(slope, context.saved_tensors[0], -1.0), None


class Add(torch.autograd.Function):
    """A token's dropout mask is a stretch of one random row, which takes far fewer random numbers than a mask each."""

    @staticmethod
    def forward(context: Any, x: Tensor, other: Tensor, dropout: float) -> Tensor:
        mask = empty(MASKS + x.shape[1]).bernoulli_(1 - dropout).div_(1 - dropout)
        context.masks = {"mask": array(mask), "starts": array(torch.randint(MASKS, (len(x),), device="cpu"))}
        context.dtype, out = other.dtype, empty(*x.shape, dtype=x.dtype)
        run("gradients.drop", rows=len(x), x=array(other), **context.masks, plus=array(x), out=array(out))
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        to_other, nothing = empty(*slope.shape, dtype=context.dtype), absent(dimensions=2)
        run("gradients.drop", rows=len(slope), x=array(slope), **context.masks, plus=nothing, out=array(to_other))
        return slope, to_other, None


def _activate(x: Tensor, activation: str, gated: bool = False) -> Tensor | None:
    return Activate.apply(x, activation, gated) if x.ndim == 2 else None


def _padded(vector: Tensor) -> Array:
    return array(functional.pad(vector.float(), (0, -len(vector) % BLOCK)))


def _turned(x: Tensor, turn: Tensor, sign: float) -> Tensor:
    out = empty(*x.shape, dtype=x.dtype)
    run("gradients.rotate", rows=len(x), x=array(x.flatten(1)), turns=array(turn), sign=sign, out=array(out.flatten(1)))
    return out


def _descend(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    losses, given = empty(len(logits)), {"rows": len(logits), "logits": array(logits), "targets": array(targets)}
    run("gradients.cross_entropy", **given, smoothing=float(smoothing), losses=array(losses))
    return losses


LOSS = FusedLoss(_descend, logits=1 << 21, fewest_rows=160)
OPS: dict[str, Callable[..., Tensor | None]] = {
    "norm": Norm.apply,
    "activate": _activate,
    "rotate": Rotate.apply,
    "add": lambda x, other, dropout: Add.apply(x, other, dropout) if dropout else None,
    "cross_entropy": LOSS,
    "logprobs": LOSS.logprobs,
}
