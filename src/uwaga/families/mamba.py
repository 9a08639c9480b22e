"""Mamba (Gu and Dao 2023): each block is a selective scan alone, with no feed-forward and no positions."""

from uwaga.config import ENDLESS, Config, MambaConfig, NormConfig
from uwaga.errors import whole
from uwaga.families.family import MAX_LAYERS, MAX_SIZE, Family, Names, Settings


def taps(settings: Settings, key: str) -> int:
    if settings.activation("hidden_act", "silu") != "silu":
        settings.refuse("hidden_act", "silu")
    return whole(f"config.json's {key}", settings.get(key, 4), 2, MAX_SIZE)


def rank(settings: Settings, key: str, width: int) -> int:
    return -(-width // 16) if settings.get(key, "auto") == "auto" else settings.size(key)


def config(settings: Settings) -> Config:
    width = settings.size("hidden_size", 768)
    mixer = MambaConfig(
        width=settings.size("intermediate_size", int(settings.number("expand", 2) * width)),
        state=settings.size("state_size", 16),
        taps=taps(settings, "conv_kernel"),
        rank=rank(settings, "time_step_rank", width),
        bias=settings.flag("use_bias"),
        convolution_bias=settings.flag("use_conv_bias", True),
    )
    return Config(
        vocabulary=settings.size("vocab_size", 50280),
        width=width,
        context=ENDLESS,
        mixers=(mixer,) * settings.size("num_hidden_layers", 32, MAX_LAYERS),
        feed_forward=None,
        positions=None,
        norm=NormConfig("rms", settings.number("layer_norm_epsilon", 1e-5, least=0)),
        tied=settings.flag("tie_word_embeddings", True),
    )


def mixer_names(theirs: str) -> Names:
    parts = {
        "project": "in_proj",
        "convolution": "conv1d",
        "select": "x_proj",
        "step_norm": "dt_layernorm",
        "write_norm": "b_layernorm",
        "read_norm": "c_layernorm",
        "step": "dt_proj",
        "log_rates": "A_log",
        "skip": "D",
        "output": "out_proj",
    }
    return {f"blocks.{{}}.mixer.{ours}": f"layers.{{}}.{theirs}.{name}" for ours, name in parts.items()}


MAMBA = Family(
    architecture="MambaForCausalLM",
    config=config,
    prefix="backbone.",
    modules={
        "embedding": "embeddings",
        "blocks.{}.mixer_norm": "layers.{}.norm",
        **mixer_names("mixer"),
        "norm": "norm_f",
    },
    renamed={"embedding.": "embeddings."},
)
