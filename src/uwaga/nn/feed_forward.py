"""The network applied to each token alone: plain (Vaswani et al. 2017, section 3.3) or gated (Shazeer 2020)."""

from torch import Tensor, nn

from uwaga import ops
from uwaga.config import FeedForwardConfig
from uwaga.nn.linear import Linear
from uwaga.ops import Batch


class FeedForward(nn.Module):
    """activation(x W1) W2"""

    def __init__(self, width: int, config: FeedForwardConfig) -> None:
        super().__init__()
        self.activation = config.activation
        self.expand = Linear(width, config.width, bias=config.bias)
        self.output = Linear(config.width, width, bias=config.bias)

    def forward(self, x: Tensor, batch: Batch | None = None) -> Tensor:
        return self.output(ops.activate(self.expand(x), self.activation))


class GatedFeedForward(nn.Module):
    """(activation(x W) * x V) W2"""

    def __init__(self, width: int, config: FeedForwardConfig) -> None:
        super().__init__()
        self.activation = config.activation
        self.expand = Linear(width, config.width, config.width, bias=config.bias)
        self.output = Linear(config.width, width, bias=config.bias)

    def forward(self, x: Tensor, batch: Batch | None = None) -> Tensor:
        return self.output(ops.activate(self.expand(x), self.activation, gated=True))
