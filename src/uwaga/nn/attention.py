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
        self.config = config
        self.scale = size**-0.5 if config.scale is None else config.scale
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
        slopes = positions.slopes(config.heads)
        mixed = ops.attend(queries, keys, values, batch, self.state, self.scale, config.causal, config.window, slopes)
        return self.output(mixed.flatten(-2))
