"""Encoders of images, whose tokens are patches: ViT (Dosovitskiy et al. 2021) and Swin (Liu et al. 2021)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config, NormConfig, WindowConfig
from uwaga.nn.block import Block
from uwaga.nn.encoder import Encoder
from uwaga.nn.linear import Linear
from uwaga.nn.norms import Norm
from uwaga.nn.positions import Positions
from uwaga.nn.windows import numbered
from uwaga.ops import Batch, Grouping


class VisionTransformer(Encoder):
    """The first token has no pixels, and a type of its own. The other type's vector is the bias of the patches."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        assert config.image is not None
        self.patches = Linear(config.image.values, config.width)

    def states(self, batch: Batch, rows: Tensor | None = None) -> Tensor:
        return self.climb(self.patches(batch.patches), batch, rows=rows)


class Swin(Encoder):
    def __init__(self, config: Config) -> None:
        super().__init__(replace(config, mixers=()))
        assert config.image is not None
        self.config, last = config, config.stages[-1]
        self.patches = Linear(config.image.values, config.width, bias=True, exact=True)
        self.embedding_norm = Norm(config.width, NormConfig())
        self.stages = nn.ModuleList(Stage(stage, merges=stage is not last) for stage in config.stages)
        self.average = Grouping(last.context, torch.arange(last.context, device="cpu")[None], mean=True)

    def states(self, batch: Batch, rows: Tensor | None = None) -> Tensor:
        x = self.positions.add(self.embedding_norm(self.patches(batch.patches)), batch)
        for stage in self.stages:
            x = stage(x, batch)
        return x if rows is None else ops.gather(x, rows)

    def pooled(self, batch: Batch) -> Tensor:
        return ops.regroup(self.norm(self.states(batch)), self.average)


class Stage(nn.Module):
    """Blocks at one resolution. Then each square of four patches merges into one, of twice the width."""

    def __init__(self, config: Config, merges: bool) -> None:
        super().__init__()
        mixer = config.mixers[0]
        assert isinstance(mixer, WindowConfig)
        self.blocks = nn.ModuleList(Block(config, index) for index in range(len(config.mixers)))
        self.merge = None
        if merges:
            rows = numbered(mixer.grid, multiple=2)
            corners = [rows[down::2, across::2].flatten() for across in (0, 1) for down in (0, 1)]
            self.squares = Grouping(config.context, torch.stack(corners, 1))
            self.merge_norm = Norm(4 * config.width, NormConfig())
            self.merge = Linear(4 * config.width, 2 * config.width)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        for block in self.blocks:
            x = block(x, batch, Positions())
        return self.merge(self.merge_norm(ops.regroup(x, self.squares))) if self.merge else x
