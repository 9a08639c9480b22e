"""Mamba's mixer (Gu and Dao 2023): a short convolution, then a linear recurrence whose terms depend on the token.

h_t = exp(step_t A) h_(t-1) + step_t B_t x_t
y_t = C_t h_t + D x_t
"""

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import MambaConfig
from uwaga.nn.linear import Linear
from uwaga.nn.norms import Norm
from uwaga.nn.positions import Positions
from uwaga.ops import Batch, Recurrent


class Convolution(nn.Module):
    """SiLU of a weighted sum of each channel's last few values."""

    def __init__(self, width: int, taps: int, bias: bool) -> None:
        super().__init__()
        self.state = Recurrent(taps - 1, width)
        self.weight = nn.Parameter(torch.empty(width, 1, taps))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        return ops.convolve(x, self.weight, self.bias, batch, self.state)


class Mamba(nn.Module):
    def __init__(self, width: int, config: MambaConfig) -> None:
        super().__init__()
        inner, sizes, norm = config.width, (config.rank, config.state, config.state), config.selection_norm
        self.state = Recurrent(config.state, inner)
        self.project = Linear(width, inner, inner, bias=config.bias)
        self.convolution = Convolution(inner, config.taps, config.convolution_bias)
        self.select = Linear(inner, *sizes)
        self.step_norm, self.write_norm, self.read_norm = (Norm(n, norm) if norm else nn.Identity() for n in sizes)
        self.step = Linear(config.rank, inner, bias=True)
        self.log_rates = nn.Parameter(torch.empty(inner, config.state))  # A is -exp of these
        self.skip = nn.Parameter(torch.empty(inner))  # D
        self.output = Linear(inner, width, bias=config.bias)

    def forward(self, x: Tensor, batch: Batch, positions: Positions) -> Tensor:
        x, gate = self.project.each(x)
        x = self.convolution(x, batch)
        step, write, read = self.select.each(x)
        step, write, read = self.step(self.step_norm(step)), self.write_norm(write), self.read_norm(read)  # B and C
        return self.output(ops.scan(x, step, write, read, gate, self.log_rates, self.skip, batch, self.state))
