"""What the Transformer replaced: the LSTM (Hochreiter and Schmidhuber 1997), and additive attention.

i, f, g, o = x_t W + h_(t-1) U + b
c_t = sigmoid(f) c_(t-1) + sigmoid(i) tanh(g)
h_t = sigmoid(o) tanh(c_t)
"""

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import LstmConfig
from uwaga.nn.linear import Linear
from uwaga.nn.positions import Positions
from uwaga.ops import Batch, KeyValues, Recurrent


class Lstm(nn.Module):
    """With two directions, every matrix has the rows of the forward one first."""

    def __init__(self, width: int, config: LstmConfig) -> None:
        super().__init__()
        self.directions = 1 if config.causal else 2
        self.state = Recurrent(2, width)
        self.project = Linear(width, 4 * width, bias=True)
        self.recurrent = nn.Parameter(torch.empty(4 * width, width // self.directions))

    def forward(self, x: Tensor, batch: Batch, positions: Positions) -> Tensor:
        return ops.lstm(self.project(x), self.recurrent, self.directions, batch, self.state)


class AdditiveAttention(nn.Module):
    """softmax(v . tanh(x W + encoded U + b)) weighs the encoder's outputs (Bahdanau et al. 2015)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.state = KeyValues(1, width)
        self.query, self.key = Linear(width, width, bias=True), Linear(width, width)
        self.score = nn.Parameter(torch.empty(1, width))
        self.output = Linear(width, width, bias=True)

    def forward(self, x: Tensor, encoded: Tensor, batch: Batch) -> Tensor:
        keys, values = (each.unflatten(-1, (1, self.state.size)) for each in (self.key(encoded), encoded))
        memory = ops.remember(keys, values, batch, self.state)
        return self.output(ops.align(self.query(x), memory, self.score, batch, self.state))
