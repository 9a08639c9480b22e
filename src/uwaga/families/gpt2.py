"""GPT-2 (Radford et al. 2019): learned positions, LayerNorm before each step, and a tied head."""

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, LearnedPositions, NormConfig
from uwaga.families.family import MAX_LAYERS, Family, Settings


def config(settings: Settings) -> Config:
    width, heads = settings.size("n_embd", 768), settings.size("n_head", 12)
    if width % heads:
        settings.refuse("n_head", f"divisors of n_embd, which is {width}")
    if settings.flag("add_cross_attention"):
        settings.refuse("add_cross_attention", "false")
    scale = (width // heads) ** -0.5 if settings.flag("scale_attn_weights", True) else 1.0
    by_depth = settings.flag("scale_attn_by_inverse_layer_idx")
    scales = [scale / (layer + 1) if by_depth else scale for layer in range(settings.size("n_layer", 12, MAX_LAYERS))]
    return Config(
        vocabulary=settings.size("vocab_size", 50257),
        width=width,
        context=settings.size("n_positions", 1024),
        mixers=tuple(
            AttentionConfig(heads, heads, width // heads, scale, input_bias=True, output_bias=True) for scale in scales
        ),
        feed_forward=FeedForwardConfig(
            settings.size("n_inner", 4 * width), settings.activation("activation_function", "gelu_new"), bias=True
        ),
        positions=LearnedPositions(),
        norm=NormConfig("layer", settings.number("layer_norm_epsilon", 1e-5, least=0)),
        tied=settings.flag("tie_word_embeddings", True),
    )


PROJECTIONS = {
    "blocks.{}.mixer.project": "h.{}.attn.c_attn",
    "blocks.{}.mixer.output": "h.{}.attn.c_proj",
    "blocks.{}.feed_forward.expand": "h.{}.mlp.c_fc",
    "blocks.{}.feed_forward.output": "h.{}.mlp.c_proj",
}

GPT2 = Family(
    architecture="GPT2LMHeadModel",
    config=config,
    prefix="transformer.",
    modules={
        "embedding": "wte",
        "positions.table": "wpe",
        "blocks.{}.mixer_norm": "h.{}.ln_1",
        "blocks.{}.feed_forward_norm": "h.{}.ln_2",
        "norm": "ln_f",
        **PROJECTIONS,
    },
    transposed=frozenset(PROJECTIONS),
    ignored=r"h\.\d+\.attn\.(masked_)?bias",
)
