"""A block: tokens exchange information in a mixer, then each is transformed alone. Each step is residual.

Between the two, a decoder that has an encoder attends to its output.
"""

from collections.abc import Callable

from torch import Tensor, nn

from uwaga.config import AttentionConfig, ChannelMixConfig, Config, LstmConfig, MambaConfig, RwkvConfig, WindowConfig
from uwaga.nn.attention import Attention, CrossAttention
from uwaga.nn.experts import Experts
from uwaga.nn.feed_forward import FeedForward, GatedFeedForward
from uwaga.nn.lstm import AdditiveAttention, Lstm
from uwaga.nn.mamba import Mamba
from uwaga.nn.norms import Norm
from uwaga.nn.positions import Positions
from uwaga.nn.rwkv import ChannelMix, TimeMix
from uwaga.nn.windows import WindowAttention
from uwaga.ops import Batch

Layer = Callable[[Tensor], Tensor]
MIXERS: dict[type, type[nn.Module]] = {
    AttentionConfig: Attention,
    WindowConfig: WindowAttention,
    MambaConfig: Mamba,
    RwkvConfig: TimeMix,
    LstmConfig: Lstm,
}


def norm_before(x: Tensor, layer: Layer, norm: Layer, scale: float) -> Tensor:
    """Pre-LN (Xiong et al. 2020)."""
    return x + layer(norm(x)) * scale


def norm_after(x: Tensor, layer: Layer, norm: Layer, scale: float) -> Tensor:
    """Post-LN (Vaswani et al. 2017)."""
    return norm(x + layer(x) * scale)


class Block(nn.Module):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        width, mixer = config.width, config.mixers[index]
        self.residual = {"before": norm_before, "after": norm_after}[config.norm_place]
        self.scale = config.residual_scale
        self.mixer_norm = Norm(width, config.norm)
        self.mixer = MIXERS[type(mixer)](width, mixer)
        if config.encoder:
            self.cross_norm = Norm(width, config.norm)
            self.cross = (
                CrossAttention(width, mixer) if isinstance(mixer, AttentionConfig) else AdditiveAttention(width)
            )
        if config.feed_forward:
            self.feed_forward_norm = Norm(width, config.norm)
        self.feed_forward = _feed_forward(config, index)

    def forward(self, x: Tensor, batch: Batch, positions: Positions, encoded: Tensor | None = None) -> Tensor:
        x = self.residual(x, lambda y: self.mixer(y, batch, positions), self.mixer_norm, self.scale)
        if encoded is not None:
            x = self.residual(x, lambda y: self.cross(y, encoded, batch), self.cross_norm, self.scale)
        if feed_forward := self.feed_forward:
            x = self.residual(x, lambda y: feed_forward(y, batch), self.feed_forward_norm, self.scale)
        return x


def _feed_forward(config: Config, index: int) -> nn.Module | None:
    if (shape := config.feed_forward) is None:
        return None
    if config.experts and index in config.experts.blocks:
        return Experts(config.width, shape, config.experts)
    if isinstance(shape, ChannelMixConfig):
        return ChannelMix(config.width, shape)
    return (GatedFeedForward if shape.gated else FeedForward)(config.width, shape)
