"""What encoders and decoders have in common: embed the input, and pass it up a stack of blocks."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config
from uwaga.nn.block import Block
from uwaga.nn.linear import Embedding, Linear
from uwaga.nn.norms import Norm
from uwaga.nn.positions import positions
from uwaga.ops import Batch


class Stack(nn.Module):
    def __init__(self, config: Config, embeds: bool = True) -> None:
        """Without `embeds`, it has no token embedding of its own."""
        super().__init__()
        self.config, width = config, config.embedding_width or config.width
        if embeds:
            self.embedding = Embedding(config.vocabulary, width)
        self.types = Embedding(config.types, width) if config.types else None
        self.positions = positions(config)
        self.embedding_norm = Norm(width, config.norm) if config.embedding_norm else nn.Identity()
        self.widen = Linear(width, config.width, bias=True) if config.embedding_width else nn.Identity()
        self.blocks = nn.ModuleList(Block(config, index) for index in range(len(config.mixers)))
        self.norm = Norm(config.hidden_width, config.norm) if config.norm_place == "before" else nn.Identity()
        self.encoder = Stack(config.encoder, embeds=not config.encoder.tied) if config.encoder else None

    def hidden(self, batch: Batch) -> Tensor:
        """For the batch's outputs."""
        narrow = batch.narrow and len(batch.outputs) < len(batch.tokens)
        return self.norm(self.states(batch, batch.outputs) if narrow else ops.gather(self.states(batch), batch.outputs))

    def states(self, batch: Batch, rows: Tensor | None = None) -> Tensor:
        """The last block's output for some rows, or all. If there is an encoder, it reads the sources first."""
        encoded = None
        if encoder := self.encoder:
            assert batch.source is not None
            embedding = (self if encoder.config.tied else encoder).embedding
            source = replace(batch.source, dropout=batch.dropout, recompute=batch.recompute)
            encoded = source.spread(encoder.norm(encoder.climb(embedding(source.tokens), source)))
        return self.climb(self.embedding(batch.tokens), batch, encoded, rows)

    def climb(
        self, embedded: Tensor, batch: Batch, encoded: Tensor | None = None, rows: Tensor | None = None
    ) -> Tensor:
        x = embedded * self.config.embedding_scale
        x = x + self.types(batch.types) if self.types else x
        x = self.widen(self.embedding_norm(self.positions.add(x, batch)))
        x = nn.functional.dropout(x, batch.dropout) if batch.dropout else x
        *lower, top = self.config.order or range(len(self.blocks))
        for index in lower:
            x = self.blocks[index](x, batch, self.positions, encoded)
        return self.blocks[top](x, batch, self.positions, encoded, rows)

    @torch.no_grad()
    def fingerprint(self) -> bytes:
        """Changes when the weights do. It reads them all, since `.data` and fused optimisers leave no other trace."""
        digest = hashlib.blake2b()
        for each in self.parameters():
            probe = torch.arange(1, each.shape[-1] + 1, device=each.device).sin().to(each.dtype)
            with torch.autocast(each.device.type, enabled=False):  # it would answer from its cache of casts
                digest.update((each @ probe if each.ndim == 2 else each.detach()).float().cpu().numpy().tobytes())
        return digest.digest()
