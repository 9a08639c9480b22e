"""RWKV-4 (Peng et al. 2023): a fading mean in place of attention, and a feed-forward that sees the token before.

`rescale_every` is not read. It keeps float16 residuals from overflowing, and ours are float32.
"""

from uwaga.config import ENDLESS, ChannelMixConfig, Config, NormConfig, RwkvConfig
from uwaga.families import gpt2
from uwaga.families.family import MAX_LAYERS, Family, Settings


def config(settings: Settings) -> Config:
    width = settings.size("hidden_size", 4096)
    if gpt2.norm(settings) != NormConfig():
        settings.refuse("layer_norm_epsilon", "1e-05, which the last norm has whatever this says")
    mixer = RwkvConfig(settings.size("attention_hidden_size", width))
    return Config(
        vocabulary=settings.size("vocab_size", 50277),
        width=width,
        context=ENDLESS,
        mixers=(mixer,) * settings.size("num_hidden_layers", 32, MAX_LAYERS),
        feed_forward=ChannelMixConfig(settings.size("intermediate_size", 4 * width)),
        positions=None,
        tied=settings.flag("tie_word_embeddings"),
        embedding_norm=True,
    )


TIME, CHANNEL = "blocks.{}.attention", "blocks.{}.feed_forward"
RWKV = Family(
    architecture="RwkvForCausalLM",
    config=config,
    prefix="rwkv.",
    modules={
        "embedding": "embeddings",
        "embedding_norm": "blocks.0.pre_ln",
        "blocks.{}.mixer_norm": "blocks.{}.ln1",
        "blocks.{}.mixer.shift.shares": tuple(f"{TIME}.time_mix_{part}" for part in ("key", "value", "receptance")),
        "blocks.{}.mixer.key": f"{TIME}.key",
        "blocks.{}.mixer.value": f"{TIME}.value",
        "blocks.{}.mixer.gate": f"{TIME}.receptance",
        "blocks.{}.mixer.log_rates": f"{TIME}.time_decay",
        "blocks.{}.mixer.bonus": f"{TIME}.time_first",
        "blocks.{}.mixer.output": f"{TIME}.output",
        "blocks.{}.feed_forward_norm": "blocks.{}.ln2",
        "blocks.{}.feed_forward.shift.shares": tuple(f"{CHANNEL}.time_mix_{part}" for part in ("key", "receptance")),
        "blocks.{}.feed_forward.expand": f"{CHANNEL}.key",
        "blocks.{}.feed_forward.gate": f"{CHANNEL}.receptance",
        "blocks.{}.feed_forward.output": f"{CHANNEL}.value",
        "norm": "ln_out",
    },
    outside={"head.weight": "head.weight"},
)
