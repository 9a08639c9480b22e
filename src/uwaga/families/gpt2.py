"""GPT-2 (Radford et al. 2019): learned positions, LayerNorm before each step, and a tied head."""

from collections.abc import Sequence
from dataclasses import replace

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, LearnedPositions, NormConfig
from uwaga.families.family import MAX_LAYERS, Family, Settings

ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


def layers(settings: Settings) -> int:
    return settings.size("n_layer", 12, MAX_LAYERS)


def norm(settings: Settings) -> NormConfig:
    return NormConfig("layer", settings.number("layer_norm_epsilon", 1e-5, least=0))


def attention(settings: Settings) -> AttentionConfig:
    width = settings.size("n_embd", 768)
    heads = settings.heads("n_head", 12, width)
    if settings.flag("add_cross_attention"):
        settings.refuse("add_cross_attention", "false")
    scale = (width // heads) ** -0.5 if settings.flag("scale_attn_weights", True) else 1.0
    return AttentionConfig(heads, heads, width // heads, scale, input_bias=True, output_bias=True)


def with_mixers(settings: Settings, mixers: Sequence[AttentionConfig]) -> Config:
    """What GPT-2's relatives share with it."""
    width = settings.size("n_embd", 768)
    return Config(
        vocabulary=settings.size("vocab_size", 50257),
        width=width,
        context=settings.size("n_positions", 1024),
        mixers=tuple(mixers),
        feed_forward=FeedForwardConfig(
            settings.size("n_inner", 4 * width), settings.activation("activation_function", "gelu_new"), bias=True
        ),
        positions=LearnedPositions(),
        norm=norm(settings),
        tied=settings.flag("tie_word_embeddings", True),
    )


def config(settings: Settings) -> Config:
    settings = settings.aliased(ALIASES)
    mixers = [attention(settings)] * layers(settings)
    if settings.flag("scale_attn_by_inverse_layer_idx"):
        mixers = [replace(mixer, scale=(mixer.scale or 1) / depth) for depth, mixer in enumerate(mixers, 1)]
    return with_mixers(settings, mixers)


PROJECTIONS = {
    "blocks.{}.mixer.project": "h.{}.attn.c_attn",
    "blocks.{}.mixer.output": "h.{}.attn.c_proj",
    "blocks.{}.feed_forward.expand": "h.{}.mlp.c_fc",
    "blocks.{}.feed_forward.output": "h.{}.mlp.c_proj",
}
BLOCKS = {"blocks.{}.mixer_norm": "h.{}.ln_1", "blocks.{}.feed_forward_norm": "h.{}.ln_2", **PROJECTIONS}
MODULES = {"embedding": "wte", "positions.table": "wpe", "norm": "ln_f", **BLOCKS}

GPT2 = Family(
    architecture="GPT2LMHeadModel",
    config=config,
    prefix="transformer.",
    modules=MODULES,
    transposed=frozenset(PROJECTIONS),
    ignored=r"h\.\d+\.attn\.(masked_)?bias",
)
