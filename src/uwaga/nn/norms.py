"""LayerNorm (Ba et al. 2016), and RMSNorm (Zhang and Sennrich 2019), which neither centres nor shifts."""

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import NormConfig


class Norm(nn.Module):
    def __init__(self, width: int, config: NormConfig) -> None:
        super().__init__()
        self.eps, self.centre = config.eps, config.kind == "layer"
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if self.centre else None

    def forward(self, x: Tensor) -> Tensor:
        return ops.norm(x, self.weight, self.bias, self.eps, self.centre)
