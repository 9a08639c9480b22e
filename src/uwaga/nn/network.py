"""A language model: embed the tokens, pass them up a stack of blocks, and score the vocabulary.

An encoder-decoder first passes a source up a second stack.
"""

import hashlib
from typing import Self

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.nn.block import Block
from uwaga.nn.linear import Embedding, Linear
from uwaga.nn.norms import Norm
from uwaga.nn.positions import positions
from uwaga.ops import Batch


class Stack(nn.Module):
    """What an encoder and a decoder have in common."""

    def __init__(self, config: Config, embeds: bool = True) -> None:
        super().__init__()
        self.config = config
        if embeds:
            self.embedding = Embedding(config.vocabulary, config.width)
        self.positions = positions(config)
        self.embedding_norm = Norm(config.width, config.norm) if config.embedding_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(config, mixer) for mixer in config.mixers)
        self.norm = Norm(config.width, config.norm) if config.norm_place == "before" else nn.Identity()

    def climb(self, embedding: Embedding, batch: Batch, encoded: Tensor | None = None) -> Tensor:
        """The output of the last block."""
        x = self.embedding_norm(self.positions.add(embedding(batch.tokens) * self.config.embedding_scale, batch))
        for block in self.blocks:
            x = block(x, batch, self.positions, encoded)
        return x


class Network(Stack):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.head = None if config.tied else Linear(config.width, config.vocabulary)
        self.head_bias = nn.Parameter(torch.zeros(1, config.vocabulary)) if config.head_bias else None
        self.encoder = Stack(config.encoder, embeds=not config.encoder.tied) if config.encoder else None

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

    def forward(self, batch: Batch | Tensor, target: Tensor | None = None) -> Tensor:
        """Logits [outputs, vocabulary] for a batch, or [..., length, vocabulary] for ids [..., length].

        With an encoder, the ids are the source's, and the logits are for `target`, the decoder's input.
        """
        if isinstance(batch, Tensor):
            return self._on_ids(batch, target)
        encoded = None
        if encoder := self.encoder:
            assert batch.source is not None
            encoded = encoder.norm(encoder.climb((self if encoder.config.tied else encoder).embedding, batch.source))
        x = self.norm(ops.gather(self.climb(self.embedding, batch, encoded), batch.outputs))
        return ops.linear(x, (self.head or self.embedding).weight, self.head_bias) * self.config.logit_scale

    def _on_ids(self, ids: Tensor, target: Tensor | None) -> Tensor:
        if (target is None) != (self.encoder is None):
            raise UwagaError("an encoder-decoder takes the ids of a source and a target, and a decoder only one text's")
        *sources, sequences = (each.reshape(-1, each.shape[-1]).tolist() for each in (ids, target) if each is not None)
        logits = self.forward(Batch.of(sequences, self.embedding.weight.device, *sources))
        return logits.unflatten(0, (ids if target is None else target).shape)
