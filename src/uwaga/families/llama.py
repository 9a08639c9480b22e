"""LLaMA (Touvron et al. 2023): rotary positions, RMSNorm, a gated feed-forward and grouped-query attention."""

from collections.abc import Sequence

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, NormConfig
from uwaga.errors import UwagaError
from uwaga.families.family import MAX_LAYERS, Family, Names, Settings
from uwaga.families.rotary import rotary_positions


def layers(settings: Settings) -> int:
    return settings.size("num_hidden_layers", 32, MAX_LAYERS)


def norm(settings: Settings) -> NormConfig:
    return NormConfig("rms", settings.number("rms_norm_eps", 1e-6, least=0))


def attention(settings: Settings) -> AttentionConfig:
    heads, bias = settings.size("num_attention_heads", 32), settings.flag("attention_bias")
    kv_heads = settings.size("num_key_value_heads", heads)
    size = settings.size("head_dim", settings.size("hidden_size", 4096) // heads)
    if heads % kv_heads:
        settings.refuse("num_key_value_heads", f"divisors of num_attention_heads, which is {heads}")
    return AttentionConfig(heads, kv_heads, size, input_bias=bias, output_bias=bias)


def feed_forward(settings: Settings) -> FeedForwardConfig:
    width, activation = settings.size("intermediate_size", 11008), settings.activation("hidden_act", "silu")
    return FeedForwardConfig(width, activation, gated=True, bias=settings.flag("mlp_bias"))


def with_mixers(settings: Settings, mixers: Sequence[AttentionConfig]) -> Config:
    """What LLaMA's relatives share with it."""
    if (size := mixers[0].head_size) % 2:
        raise UwagaError(f"config.json gives heads of size {size}, but rotary positions need an even size")
    context = settings.size("max_position_embeddings", 2048)
    positions, context = rotary_positions(settings, context)
    return Config(
        vocabulary=settings.size("vocab_size", 32000),
        width=settings.size("hidden_size", 4096),
        context=context,
        mixers=tuple(mixers),
        feed_forward=feed_forward(settings),
        positions=positions,
        norm=norm(settings),
        tied=settings.flag("tie_word_embeddings"),
    )


def config(settings: Settings) -> Config:
    return with_mixers(settings, [attention(settings)] * layers(settings))


MODULES: Names = {
    "embedding": "embed_tokens",
    "blocks.{}.mixer_norm": "layers.{}.input_layernorm",
    "blocks.{}.mixer.project": tuple(f"layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
    "blocks.{}.mixer.output": "layers.{}.self_attn.o_proj",
    "blocks.{}.feed_forward_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.feed_forward.expand": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
    "blocks.{}.feed_forward.output": "layers.{}.mlp.down_proj",
    "norm": "norm",
}

LLAMA = Family(
    architecture="LlamaForCausalLM",
    config=config,
    prefix="model.",
    modules=MODULES,
    ignored=r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq",
)
