"""A language model: a stack, and a head that scores the vocabulary. An encoder-decoder has a second stack below."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config, LearnedPositions
from uwaga.errors import UwagaError, whole
from uwaga.nn.experts import imbalance
from uwaga.nn.linear import Linear
from uwaga.nn.stack import Stack
from uwaga.ops import Batch

Texts = Tensor | Sequence[int] | Sequence[Sequence[int]]
"""Ids [..., length], a list of ids, or several lists of any lengths."""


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
            return self.forward(self._packed(batch, target)).unflatten(0, (batch if target is None else target).shape)
        return (
            ops.linear(self.hidden(batch), (self.head or self.embedding).weight, self.head_bias)
            * self.config.logit_scale
        )

    def loss(self, ids: Texts, target: Texts | None = None) -> Tensor:
        """The mean cross-entropy of each text's tokens after its first, plus the experts' load-balancing loss."""
        batch = self._packed(ids, target)
        (later,) = batch.positions.nonzero(as_tuple=True)
        if not len(later):
            raise UwagaError("a loss needs a text of two tokens or more")
        return self.cross_entropy(replace(batch, outputs=later - 1), batch.tokens[later]) / len(later)

    def cross_entropy(self, batch: Batch, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """Summed over the batch's outputs, each of which also bears the load-balancing loss."""
        batch = replace(batch, routes=[])
        loss = ops.cross_entropy(*self._scaled_head(self.hidden(batch)), targets, smoothing)
        if batch.routes and (experts := self.config.experts):
            loss = loss + len(targets) * experts.balance * imbalance(torch.cat(batch.routes), experts.chosen)
        return loss

    def logprobs(self, hidden: Tensor, targets: Tensor, temperature: float = 1.0) -> Tensor:
        """Of one token for each row that `hidden` gave."""
        return ops.logprobs(*self._scaled_head(hidden, temperature), targets)

    def _scaled_head(self, x: Tensor, temperature: float = 1.0) -> tuple[Tensor, Tensor, Tensor | None]:
        """The input, the matrix and the bias of the product that gives the logits."""
        scale, weight, bias = (
            self.config.logit_scale / temperature,
            (self.head or self.embedding).weight,
            self.head_bias,
        )
        return (x, weight, bias) if scale == 1 else (x * scale, weight, None if bias is None else bias * scale)

    def _packed(self, ids: Texts, target: Texts | None) -> Batch:
        if (target is None) != (self.encoder is None):
            raise UwagaError("an encoder-decoder takes the ids of a source and a target, and a decoder only one text's")
        device = self.embedding.weight.device
        if target is None or self.config.encoder is None:
            return Batch.of(_lists(ids, self.config), device)
        sources, targets = _lists(ids, self.config.encoder), _lists(target, self.config)
        if len(sources) != len(targets):
            raise UwagaError(f"there are {len(sources):,} sources and {len(targets):,} targets; give one for each")
        return Batch.of(targets, device, sources)


def _lists(given: Any, config: Config) -> list[list[int]]:
    texts = given.reshape(-1, given.shape[-1]).tolist() if isinstance(given, Tensor) else given
    texts = [texts] if len(texts) and isinstance(texts[0], Number) else texts
    for text in texts:
        if not len(text):
            raise UwagaError("a text is empty")
        if len(text) > config.context and isinstance(config.positions, LearnedPositions):
            raise UwagaError(f"a text has {len(text):,} tokens, but the model's context is {config.context:,}")
        if set(map(type, text)) != {int} or min(text) < 0 or max(text) >= config.vocabulary:
            for token in text:
                whole("a token id", token, 0, config.vocabulary - 1)
    return [list(map(int, text)) for text in texts]
