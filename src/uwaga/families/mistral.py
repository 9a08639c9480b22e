"""Mistral (Jiang et al. 2023): LLaMA with a sliding window."""

from dataclasses import replace

from uwaga.config import Config
from uwaga.families import llama
from uwaga.families.family import Settings

DEFAULTS = {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}


def config(settings: Settings) -> Config:
    settings = Settings({**DEFAULTS, **settings.values})
    if settings.get("layer_types"):
        settings.refuse("layer_types", "the same window in all layers")
    window = None if settings.get("sliding_window") is None else settings.size("sliding_window")
    return llama.with_mixers(settings, [replace(llama.attention(settings), window=window)] * llama.layers(settings))


MISTRAL = replace(llama.LLAMA, architecture="MistralForCausalLM", config=config)
