"""IBM's Granite: LLaMA with constant multipliers on its embeddings, scores, residual branches and logits."""

from dataclasses import replace

from uwaga.config import Config
from uwaga.families import llama
from uwaga.families.family import Settings


def config(settings: Settings) -> Config:
    attention = replace(llama.attention(settings), scale=settings.number("attention_multiplier", 1))
    return replace(
        llama.with_mixers(settings, [attention] * llama.layers(settings)),
        embedding_scale=settings.number("embedding_multiplier", 1),
        residual_scale=settings.number("residual_multiplier", 1),
        logit_scale=1 / settings.number("logits_scaling", 1),
    )


GRANITE = replace(llama.LLAMA, architecture="GraniteForCausalLM", config=config)
