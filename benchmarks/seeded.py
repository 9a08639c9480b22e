"""Mamba, RWKV and Jamba on seeded random weights, and LLaMAs of the same sizes."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.peers import PEERS, once

MAMBA, RWKV, JAMBA = LARGE = "mamba-130m", "rwkv-169m", "jamba-300m"
SMALL = "mamba-5m", "rwkv-5m", "jamba-5m"
SHAPES = {  # the rest is as published, which is transformers' default
    MAMBA: {"hidden_size": 768, "num_hidden_layers": 24, "vocab_size": 50_280},
    RWKV: {"hidden_size": 768, "num_hidden_layers": 12, "vocab_size": 50_277},
    JAMBA: {"hidden_size": 512, "num_hidden_layers": 8, "vocab_size": 65_536, "intermediate_size": 2048},
    "mamba-5m": {"hidden_size": 256, "num_hidden_layers": 9, "vocab_size": 4096},
    "rwkv-5m": {"hidden_size": 256, "num_hidden_layers": 4, "vocab_size": 4096},
    "jamba-5m": {"hidden_size": 128, "num_hidden_layers": 8, "vocab_size": 4096, "intermediate_size": 128},
}
HEAD = 64


def _config(name):
    family, shape = name.partition("-")[0], SHAPES[name]
    if family == "jamba":
        heads = shape["hidden_size"] // HEAD
        shape = shape | {"num_attention_heads": heads, "num_key_value_heads": max(1, heads // 4)}
    return AutoConfig.for_model(family, initializer_range=0.02, **shape)


def saved(name, config, kind=AutoModelForCausalLM):
    def make(path):
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(path)

    return once(PEERS / "models" / name / "original", make)


def folder(name):
    return saved(name, _config(name))


def llama_like(name, parameters):
    """A LLaMA with that model's embeddings. It has the usual depth for its width, but is no deeper than that model."""
    like = _config(name)
    width, tied = like.hidden_size, like.tie_word_embeddings
    in_blocks = parameters - like.vocab_size * width * (1 if tied else 2)
    layers = min(round(in_blocks / (12 * width**2)), like.num_hidden_layers)
    config = AutoConfig.for_model(
        "llama",
        vocab_size=like.vocab_size,
        tie_word_embeddings=tied,
        hidden_size=width,
        num_attention_heads=width // HEAD,
        num_hidden_layers=layers,
        intermediate_size=32 * round((in_blocks / layers - 4 * width**2) / (3 * width) / 32),
    )
    return saved(f"llama-like-{name}-{parameters}", config)
