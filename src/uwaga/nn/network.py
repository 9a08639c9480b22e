"""A language model: embed the tokens, pass them up a stack of blocks, and score the vocabulary."""

import hashlib
from typing import Self

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config
from uwaga.nn.block import Block
from uwaga.nn.linear import Embedding, Linear
from uwaga.nn.norms import Norm
from uwaga.nn.positions import positions
from uwaga.ops import Batch


class Network(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embedding = Embedding(config.vocabulary, config.width)
        self.positions = positions(config)
        self.blocks = nn.ModuleList(Block(config, mixer) for mixer in config.mixers)
        self.norm = Norm(config.width, config.norm) if config.norm_place == "before" else nn.Identity()
        self.head = None if config.tied else Linear(config.width, config.vocabulary)

    @classmethod
    def outline(cls, config: Config) -> Self:
        """A network whose parameters have shapes and no storage."""
        with torch.device("meta"):
            return cls(config)

    @torch.no_grad()
    def fingerprint(self) -> bytes:
        """Changes when the weights do. It reads them all, since `.data` and fused optimisers leave no other trace."""
        digest = hashlib.blake2b()
        for each in self.parameters():
            probe = torch.arange(1, each.shape[-1] + 1, device=each.device).sin().to(each.dtype)
            with torch.autocast(each.device.type, enabled=False):  # it would answer from its cache of casts
                digest.update((each @ probe if each.ndim == 2 else each.detach()).float().cpu().numpy().tobytes())
        return digest.digest()

    def forward(self, batch: Batch | Tensor) -> Tensor:
        """Logits [outputs, vocabulary] for a batch, or [..., length, vocabulary] for ids [..., length]."""
        if isinstance(batch, Tensor):
            sequences = batch.reshape(-1, batch.shape[-1]).tolist()
            return self.forward(Batch.of(sequences, self.embedding.weight.device)).unflatten(0, batch.shape)
        x = self.positions.add(self.embedding(batch.tokens) * self.config.embedding_scale, batch)
        for block in self.blocks:
            x = block(x, batch, self.positions)
        x = self.norm(ops.gather(x, batch.outputs))
        logits = ops.linear(x, self.embedding.weight) if self.head is None else self.head(x)
        return logits * self.config.logit_scale
