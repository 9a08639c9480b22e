"""Qwen2 (Yang et al. 2024): LLaMA with biased queries, keys and values. Qwen3 (2025) norms queries and keys instead."""

from dataclasses import replace

from uwaga.config import AttentionConfig, Config
from uwaga.families import llama
from uwaga.families.family import Settings

DEFAULTS = {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
}


def _windowed(settings: Settings, attention: AttentionConfig) -> Config:
    """Either may give some of its layers a sliding window."""
    sliding = settings.flag("use_sliding_window") and settings.get("sliding_window") is not None
    mixers = {"full_attention": attention}
    kinds = ["full_attention"] * llama.layers(settings)
    if sliding:
        mixers["sliding_attention"] = replace(attention, window=settings.size("sliding_window"))
        first = settings.number("max_window_layers", 28, least=0)
        kinds = [kind if layer < first else "sliding_attention" for layer, kind in enumerate(kinds)]
    given = settings.get("layer_types", kinds)
    if not isinstance(given, list) or len(given) != len(kinds) or not all(str(kind) in mixers for kind in given):
        settings.refuse("layer_types", f"{' or '.join(mixers)} for each layer")
    return llama.with_mixers(settings, [mixers[kind] for kind in given])


def qwen2(settings: Settings) -> Config:
    settings = Settings({**DEFAULTS, **settings.values})
    return _windowed(settings, replace(llama.attention(settings), input_bias=True, output_bias=False))


def qwen3(settings: Settings) -> Config:
    settings = Settings({**DEFAULTS, "head_dim": 128, **settings.values})
    return _windowed(settings, replace(llama.attention(settings), head_norm=llama.norm(settings)))


QWEN2 = replace(llama.LLAMA, architecture="Qwen2ForCausalLM", config=qwen2)
QWEN3 = replace(
    llama.LLAMA,
    architecture="Qwen3ForCausalLM",
    config=qwen3,
    modules={
        **llama.MODULES,
        "blocks.{}.mixer.query_norm": "layers.{}.self_attn.q_norm",
        "blocks.{}.mixer.key_norm": "layers.{}.self_attn.k_norm",
    },
)
