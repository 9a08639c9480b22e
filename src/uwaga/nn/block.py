"""A block: tokens exchange information in a mixer, then each is transformed alone. Each step is residual.

Between the two, a decoder that has an encoder attends to its output.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from uwaga import ops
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
Add = Callable[[Tensor, Tensor], Tensor]
MIXERS: dict[type, type[nn.Module]] = {
    AttentionConfig: Attention,
    WindowConfig: WindowAttention,
    MambaConfig: Mamba,
    RwkvConfig: TimeMix,
    LstmConfig: Lstm,
}


def norm_before(x: Tensor, layer: Layer, norm: Layer, add: Add) -> Tensor:
    """Pre-LN (Xiong et al. 2020)."""
    return add(x, layer(norm(x)))


def norm_after(x: Tensor, layer: Layer, norm: Layer, add: Add) -> Tensor:
    """Post-LN (Vaswani et al. 2017)."""
    return norm(add(x, layer(x)))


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

    def forward(
        self, x: Tensor, batch: Batch, positions: Positions, encoded: Tensor | None = None, rows: Tensor | None = None
    ) -> Tensor:
        """Given `rows`, it returns only those."""
        if batch.recompute and torch.is_grad_enabled():
            once = replace(batch, recompute=False)
            return checkpoint(self.forward, x, once, positions, encoded, rows, use_reentrant=False)

        def add(x: Tensor, y: Tensor) -> Tensor:
            return ops.add(x, y if self.scale == 1 else y * self.scale, batch.dropout)

        x = self.residual(x, lambda y: self.mixer(y, batch, positions), self.mixer_norm, add)
        if encoded is not None:
            x = self.residual(x, lambda y: self.cross(y, encoded, batch), self.cross_norm, add)
        if rows is not None and isinstance(self.feed_forward, FeedForward | GatedFeedForward):  # no row needs another
            x, rows = ops.gather(x, rows), None
        if feed_forward := self.feed_forward:
            x = self.residual(x, lambda y: feed_forward(y, batch), self.feed_forward_norm, add)
        return x if rows is None else ops.gather(x, rows)


def _feed_forward(config: Config, index: int) -> nn.Module | None:
    if (shape := config.feed_forward) is None:
        return None
    if config.experts and index in config.experts.blocks:
        return Experts(config.width, shape, config.experts)
    if isinstance(shape, ChannelMixConfig):
        return ChannelMix(config.width, shape)
    return (GatedFeedForward if shape.gated else FeedForward)(config.width, shape)
