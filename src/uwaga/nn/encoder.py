"""A network that reads its input whole, as BERT does (Devlin et al. 2019), and the one head that it may have."""

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import Config
from uwaga.errors import UwagaError
from uwaga.nn.linear import Linear
from uwaga.nn.norms import Norm
from uwaga.nn.stack import Stack
from uwaga.ops import Batch
from uwaga.ops.passages import Output, Passage, laid_out


class Encoder(Stack):
    """Every head is a matrix, perhaps after one more layer. Heads differ in which rows they read."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, embeds=not config.image)
        if head := config.head:
            fills, width = head.kind == "fill", config.hidden_width
            inner = (config.embedding_width or width) if fills else width
            self.transform = Linear(width, inner, bias=True, exact=True) if head.activation else None
            self.transform_norm = Norm(inner, config.norm) if fills else nn.Identity()
            self.head = None if fills and config.tied else Linear(inner, head.outputs)
            self.head_bias = nn.Parameter(torch.zeros(head.outputs)) if head.bias else None

    def logits(self, batch: Batch) -> Tensor:
        exact = self.config.head is not None and self.config.head.kind != "fill"
        return ops.linear(self._features(batch), (self.head or self.embedding).weight, self.head_bias, exact)

    def cross_entropy(self, batch: Batch, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """Of the head's logits, summed."""
        weight = (self.head or self.embedding).weight
        return ops.cross_entropy(self._features(batch), weight, self.head_bias, targets, smoothing)

    def pooled(self, batch: Batch) -> Tensor:
        """The rows that the head reads."""
        return self.hidden(batch)

    def _features(self, batch: Batch) -> Tensor:
        x, head = self.pooled(batch), self.config.head
        assert head is not None
        if self.transform and head.activation:
            x = self.transform_norm(ops.activate(self.transform(x), head.activation))
        return x

    def forward(self, given: Tensor, types: Tensor | None = None) -> Tensor:
        """For ids [..., length] or pixels [..., channels, height, width]: the head's logits, or else hidden states."""
        config, device = self.config, next(self.parameters()).device
        output: Output = "head" if config.head else "hidden"
        if image := config.image:
            if given.shape[-3:] != (wanted := (image.channels, *image.size)):
                raise UwagaError(f"this network takes pixels [..., {str(wanted)[1:-1]}], not {list(given.shape)}")
            leading, pixels = given.shape[:-3], given.reshape(-1, *wanted)
            passages = [Passage(())] * len(pixels)
        else:
            leading, pixels = given.shape[:-1], None
            types = torch.zeros_like(given) if types is None else types
            passages = list(map(Passage, *(each.reshape(-1, given.shape[-1]).tolist() for each in (given, types))))
        batch = laid_out(passages, config, output).batch(config, device, pixels)
        result = self.logits(batch) if config.head else self.hidden(batch)
        one_row = config.head and config.head.kind == "classify"
        return result.reshape(*leading, *(() if one_row else (-1,)), result.shape[-1])
