"""StarCoder's GPT-BigCode (Li et al. 2023): GPT-2 with multi-query attention."""

from dataclasses import replace

from uwaga.config import AttentionConfig, Config
from uwaga.families import gpt2
from uwaga.families.family import Family, Settings


def _attention(settings: Settings) -> AttentionConfig:
    attention = gpt2.attention(settings.aliased(gpt2.ALIASES))
    return replace(attention, kv_heads=1) if settings.flag("multi_query", True) else attention


def config(settings: Settings) -> Config:
    settings = settings.aliased(gpt2.ALIASES)
    return gpt2.with_mixers(settings, [_attention(settings)] * gpt2.layers(settings))


def gpt_bigcode(settings: Settings) -> Family:
    heads = _attention(settings).kv_heads
    return replace(
        gpt2.GPT2,
        architecture="GPTBigCodeForCausalLM",
        config=config,
        transposed=frozenset(),
        interleaved={"blocks.{}.mixer.project": heads} if heads > 1 else {},
        ignored=rf"{gpt2.GPT2.ignored}|bias",
    )
