"""RWKV-4 (Peng et al. 2023): attention with no queries, in which a key's weight fades with its distance.

wkv_t = the mean of v_i for i <= t, weighted by exp(k_i - (t - 1 - i) rate), or for i = t by exp(k_t + bonus)
"""

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import ChannelMixConfig, RwkvConfig
from uwaga.nn.linear import Linear
from uwaga.nn.positions import Positions
from uwaga.ops import Batch, Recurrent


class Shift(nn.Module):
    """Several blends of each token with the one before it."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.state = Recurrent(1, width)
        self.shares = nn.Parameter(torch.empty(count, 1, width))

    def forward(self, x: Tensor, batch: Batch) -> tuple[Tensor, ...]:
        return ops.blend(x, self.shares, batch, self.state).split([self.state.width] * len(self.shares), -1)


class TimeMix(nn.Module):
    """(sigmoid(r) * wkv) Wo"""

    def __init__(self, width: int, config: RwkvConfig) -> None:
        super().__init__()
        self.state = Recurrent(3, config.width)
        self.shift = Shift(width, 3)
        self.key, self.value, self.gate = (Linear(width, config.width) for _ in range(3))
        self.log_rates = nn.Parameter(torch.empty(config.width))
        self.bonus = nn.Parameter(torch.empty(config.width))
        self.output = Linear(config.width, width)

    def forward(self, x: Tensor, batch: Batch, positions: Positions) -> Tensor:
        key, value, gate = self.shift(x, batch)
        mean = ops.average(self.key(key), self.value(value), self.log_rates, self.bonus, batch, self.state)
        return self.output(ops.activate(self.gate(gate), "sigmoid") * mean)


class ChannelMix(nn.Module):
    """sigmoid(r) * (relu(x W1)^2 W2)"""

    def __init__(self, width: int, config: ChannelMixConfig) -> None:
        super().__init__()
        self.activation = config.activation
        self.shift = Shift(width, 2)
        self.expand, self.gate = Linear(width, config.width), Linear(width, width)
        self.output = Linear(config.width, width)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        key, gate = self.shift(x, batch)
        return ops.activate(self.gate(gate), "sigmoid") * self.output(ops.activate(self.expand(key), self.activation))
