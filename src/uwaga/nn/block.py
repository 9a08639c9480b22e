"""A block: tokens exchange information in a mixer, then each is transformed alone. Each step is residual.

Between the two, a decoder that has an encoder attends to its output.
"""

from collections.abc import Callable

from torch import Tensor, nn

from uwaga.config import AttentionConfig, Config, WindowConfig
from uwaga.nn.attention import Attention, CrossAttention
from uwaga.nn.feed_forward import feed_forward
from uwaga.nn.norms import Norm
from uwaga.nn.positions import Positions
from uwaga.nn.windows import WindowAttention
from uwaga.ops import Batch

Layer = Callable[[Tensor], Tensor]


def norm_before(x: Tensor, layer: Layer, norm: Layer, scale: float) -> Tensor:
    """Pre-LN (Xiong et al. 2020)."""
    return x + layer(norm(x)) * scale


def norm_after(x: Tensor, layer: Layer, norm: Layer, scale: float) -> Tensor:
    """Post-LN (Vaswani et al. 2017)."""
    return norm(x + layer(x) * scale)


class Block(nn.Module):
    def __init__(self, config: Config, mixer: AttentionConfig) -> None:
        super().__init__()
        self.residual = {"before": norm_before, "after": norm_after}[config.norm_place]
        self.scale = config.residual_scale
        self.mixer_norm = Norm(config.width, config.norm)
        self.mixer = (
            WindowAttention(config.width, mixer) if isinstance(mixer, WindowConfig) else Attention(config.width, mixer)
        )
        if config.encoder:
            self.cross_norm = Norm(config.width, config.norm)
            self.cross = CrossAttention(config.width, mixer)
        self.feed_forward_norm = Norm(config.width, config.norm)
        self.feed_forward = feed_forward(config.width, config.feed_forward)

    def forward(self, x: Tensor, batch: Batch, positions: Positions, encoded: Tensor | None = None) -> Tensor:
        x = self.residual(x, lambda y: self.mixer(y, batch, positions), self.mixer_norm, self.scale)
        if encoded is not None:
            x = self.residual(x, lambda y: self.cross(y, encoded, batch), self.cross_norm, self.scale)
        return self.residual(x, self.feed_forward, self.feed_forward_norm, self.scale)
