"""BLOOM (BigScience 2022): ALiBi in place of learned positions, and a norm on the embeddings."""

from uwaga.config import ENDLESS, AlibiPositions, AttentionConfig, Config, FeedForwardConfig
from uwaga.families import gpt2
from uwaga.families.family import MAX_LAYERS, Family, Settings

ALIASES = {"n_embed": "hidden_size", "num_attention_heads": "n_head", "num_hidden_layers": "n_layer"}


def _width_and_heads(settings: Settings) -> tuple[int, int]:
    settings = settings.aliased(ALIASES)
    width = settings.size("hidden_size", 64)
    return width, settings.heads("n_head", 8, width)


def config(settings: Settings) -> Config:
    width, heads = _width_and_heads(settings)
    if settings.flag("apply_residual_connection_post_layernorm"):
        settings.refuse("apply_residual_connection_post_layernorm", "false")
    if settings.flag("slow_but_exact") and settings.size("pretraining_tp", 1) > 1:  # transformers then drops biases
        settings.refuse("slow_but_exact", "false")
    attention = AttentionConfig(heads, heads, width // heads, input_bias=True, output_bias=True)
    return Config(
        vocabulary=settings.size("vocab_size", 250880),
        width=width,
        context=ENDLESS,
        mixers=(attention,) * settings.aliased(ALIASES).size("n_layer", 2, MAX_LAYERS),
        feed_forward=FeedForwardConfig(4 * width, "gelu_tanh", bias=True),
        positions=AlibiPositions(),
        norm=gpt2.norm(settings),
        tied=settings.flag("tie_word_embeddings", True),
        embedding_norm=True,
    )


MODULES = {
    "embedding": "word_embeddings",
    "embedding_norm": "word_embeddings_layernorm",
    "blocks.{}.mixer_norm": "h.{}.input_layernorm",
    "blocks.{}.mixer.project": "h.{}.self_attention.query_key_value",
    "blocks.{}.mixer.output": "h.{}.self_attention.dense",
    "blocks.{}.feed_forward_norm": "h.{}.post_attention_layernorm",
    "blocks.{}.feed_forward.expand": "h.{}.mlp.dense_h_to_4h",
    "blocks.{}.feed_forward.output": "h.{}.mlp.dense_4h_to_h",
    "norm": "ln_f",
}


def bloom(settings: Settings) -> Family:
    _, heads = _width_and_heads(settings)
    return Family(
        architecture="BloomForCausalLM",
        config=config,
        prefix="transformer.",
        modules=MODULES,
        interleaved={"blocks.{}.mixer.project": heads},
    )
