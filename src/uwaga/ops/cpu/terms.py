"""What the kernels of recurrences need of their parameters: a few terms for each channel, laid out by stripes.

These are differentiable, so the tape and training share them.
"""

import torch
from torch import Tensor
from torch.nn import functional

from uwaga.ops.cpu.layout import STRIPE


def convolve(weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _striped(weight[:, 0].T, weight.new_zeros(1, len(weight)) if bias is None else bias[None])


def blend(shares: Tensor) -> Tensor:
    return _striped(shares[:, 0])


def scan(log_rates: Tensor, skip: Tensor) -> Tensor:
    return _striped(-log_rates.float().exp().T, skip[None])


def average(log_rates: Tensor, bonus: Tensor) -> Tensor:
    return _striped(log_rates.float().exp()[None], bonus[None])


def _striped(*terms: Tensor) -> Tensor:
    """From [terms, width] to [stripes, terms * STRIPE]."""
    padded = functional.pad(torch.cat([each.float() for each in terms]), (0, -terms[0].shape[1] % STRIPE))
    return padded.view(len(padded), -1, STRIPE).transpose(0, 1).flatten(1).contiguous()
