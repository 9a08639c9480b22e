"""The first GPT (Radford et al. 2018): GPT-2's parts, with LayerNorm after each step and none at the end."""

from dataclasses import replace

from uwaga.config import Activation, Config, FeedForwardConfig
from uwaga.families import gpt2
from uwaga.families.family import Settings

DEFAULTS = {"vocab_size": 40478, "n_positions": 512}
ACTIVATIONS: dict[str, Activation] = {"gelu": "gelu_tanh", "relu": "relu", "silu": "silu", "swish": "silu"}


def config(settings: Settings) -> Config:
    settings = Settings({**DEFAULTS, **settings.values}).aliased(gpt2.ALIASES)
    activation = ACTIVATIONS.get(str(settings.get("afn", "gelu"))) or settings.refuse("afn", ", ".join(ACTIVATIONS))
    body = gpt2.with_mixers(settings, [replace(gpt2.attention(settings), scale=None)] * gpt2.layers(settings))
    return replace(body, feed_forward=FeedForwardConfig(4 * body.width, activation, bias=True), norm_place="after")


GPT1 = replace(
    gpt2.GPT2,
    architecture="OpenAIGPTLMHeadModel",
    config=config,
    modules={"embedding": "tokens_embed", "positions.table": "positions_embed", **gpt2.BLOCKS},
    ignored=rf"{gpt2.GPT2.ignored}|position_ids",
)
