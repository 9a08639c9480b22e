"""A language model: a stack, and a head that scores the vocabulary. An encoder-decoder has a second stack below."""

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.nn.linear import Linear
from uwaga.nn.stack import Stack
from uwaga.ops import Batch


class Network(Stack):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.head = None if config.tied else Linear(config.width, config.vocabulary)
        self.head_bias = nn.Parameter(torch.zeros(config.vocabulary)) if config.head_bias else None

    def forward(self, batch: Batch | Tensor, target: Tensor | None = None) -> Tensor:
        """Logits [outputs, vocabulary] for a batch, or [..., length, vocabulary] for ids [..., length].

        With an encoder, the ids are the source's, and the logits are for `target`, the decoder's input.
        """
        if isinstance(batch, Tensor):
            return self._on_ids(batch, target)
        x = self.norm(ops.gather(self.states(batch), batch.outputs))
        return ops.linear(x, (self.head or self.embedding).weight, self.head_bias) * self.config.logit_scale

    def _on_ids(self, ids: Tensor, target: Tensor | None) -> Tensor:
        if (target is None) != (self.encoder is None):
            raise UwagaError("an encoder-decoder takes the ids of a source and a target, and a decoder only one text's")
        *sources, sequences = (each.reshape(-1, each.shape[-1]).tolist() for each in (ids, target) if each is not None)
        logits = self.forward(Batch.of(sequences, self.embedding.weight.device, *sources))
        return logits.unflatten(0, (ids if target is None else target).shape)
