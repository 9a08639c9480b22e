"""Multi-head attention (Vaswani et al. 2017, section 3.2).

    Attention(Q, K, V) = softmax(Q K^T / sqrt(head size)) V
    MultiHead(x) = Concat(Attention(x Wq_i, x Wk_i, x Wv_i) for each head i) Wo

With fewer heads of keys and values than of queries, it is grouped-query attention (Ainslie et al. 2023);
with one, multi-query attention (Shazeer 2019).
"""

from torch import Tensor, nn

from uwaga import ops
from uwaga.config import AttentionConfig
from uwaga.nn.linear import Linear
from uwaga.nn.norms import Norm
from uwaga.nn.positions import Positions
from uwaga.ops import Batch, KeyValues


class Attention(nn.Module):
    def __init__(self, width: int, config: AttentionConfig) -> None:
        super().__init__()
        heads, kv_heads, size = config.heads, config.kv_heads, config.head_size
        self.config, self.scale = config, _scale(config)
        self.state = KeyValues(kv_heads, size)
        self.project = Linear(width, heads * size, kv_heads * size, kv_heads * size, bias=config.input_bias)
        self.query_norm = Norm(size, config.head_norm) if config.head_norm else nn.Identity()
        self.key_norm = Norm(size, config.head_norm) if config.head_norm else nn.Identity()
        self.output = Linear(heads * size, width, bias=config.output_bias)

    def forward(self, x: Tensor, batch: Batch, positions: Positions) -> Tensor:
        config = self.config
        queries, keys, values = self.project.each(x)
        queries = self.query_norm(queries.unflatten(-1, (config.heads, config.head_size)))
        keys = self.key_norm(keys.unflatten(-1, (config.kv_heads, config.head_size)))
        values = values.unflatten(-1, (config.kv_heads, config.head_size))
        queries, keys = positions.rotate(queries, batch), positions.rotate(keys, batch)
        queries, keys, values = map(batch.spread, (queries, keys, values))
        bias = positions.bias(config.heads)
        mixed = ops.attend(queries, keys, values, batch, self.state, self.scale, config.causal, config.window, bias)
        return self.output(batch.shared(mixed).flatten(-2))


class CrossAttention(nn.Module):
    """The same formula, with queries from the decoder, and keys and values from the encoder's output."""

    def __init__(self, width: int, config: AttentionConfig) -> None:
        super().__init__()
        heads, kv_heads, size = config.heads, config.kv_heads, config.head_size
        self.heads, self.scale = heads, _scale(config)
        self.state = KeyValues(kv_heads, size)
        self.query = Linear(width, heads * size, bias=config.input_bias)
        self.project = Linear(width, kv_heads * size, kv_heads * size, bias=config.input_bias)
        self.output = Linear(heads * size, width, bias=config.output_bias)

    def forward(self, x: Tensor, encoded: Tensor, batch: Batch) -> Tensor:
        state = self.state
        keys, values = (each.unflatten(-1, (state.heads, state.size)) for each in self.project.each(encoded))
        queries = self.query(x).unflatten(-1, (self.heads, state.size))
        mixed = ops.recall(queries, ops.remember(keys, values, batch, state), batch, state, self.scale)
        return self.output(mixed.flatten(-2))


def _scale(config: AttentionConfig) -> float:
    return config.head_size**-0.5 if config.scale is None else config.scale
