"""GPT-Neo (Black et al. 2021): GPT-3's alternating dense and local attention, with unscaled scores."""

from dataclasses import replace
from typing import Any

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, LearnedPositions
from uwaga.families import gpt2
from uwaga.families.family import MAX_LAYERS, Family, Settings

ALIASES = {"num_attention_heads": "num_heads", "num_hidden_layers": "num_layers"}


def _kinds(settings: Settings) -> list[str]:
    """attention_types has pairs of a pattern and its repeats. attention_layers spells them out, and wins."""
    layers = settings.size("num_layers", 24, MAX_LAYERS)
    key = "attention_types" if settings.get("attention_layers") is None else "attention_layers"
    try:
        given = settings.get(key, [[["global", "local"], 12]])
        runs: Any = given if key == "attention_types" else [[given, 1]]
        kinds = [kind for pattern, repeats in runs for kind in pattern * min(repeats, layers + 1)]
    except (TypeError, ValueError):
        kinds = []
    if len(kinds) != layers or not all(kind in ("global", "local") for kind in kinds):
        settings.refuse(key, f"global or local for each of the {layers} layers")
    return kinds


def config(settings: Settings) -> Config:
    settings = settings.aliased(ALIASES)
    width = settings.size("hidden_size", 2048)
    heads = settings.heads("num_heads", 16, width)
    dense = AttentionConfig(heads, heads, width // heads, scale=1.0, output_bias=True)
    mixers = {"global": dense, "local": replace(dense, window=settings.size("window_size", 256))}
    activation = settings.activation("activation_function", "gelu_new")
    return Config(
        vocabulary=settings.size("vocab_size", 50257),
        width=width,
        context=settings.size("max_position_embeddings", 2048),
        mixers=tuple(mixers[kind] for kind in _kinds(settings)),
        feed_forward=FeedForwardConfig(settings.size("intermediate_size", 4 * width), activation, bias=True),
        positions=LearnedPositions(),
        norm=gpt2.norm(settings),
        tied=settings.flag("tie_word_embeddings", True),
    )


GPT_NEO = Family(
    architecture="GPTNeoForCausalLM",
    config=config,
    prefix="transformer.",
    modules={
        **gpt2.MODULES,
        "blocks.{}.mixer.project": tuple(f"h.{{}}.attn.attention.{part}_proj" for part in "qkv"),
        "blocks.{}.mixer.output": "h.{}.attn.attention.out_proj",
    },
    ignored=r"h\.\d+\.attn\.attention\.(masked_)?bias",
)
