"""Jamba (Lieber et al. 2024): Mamba blocks with attention in a few, experts in some, and no positions."""

from uwaga.config import Config, MambaConfig
from uwaga.errors import whole
from uwaga.families import llama, mamba, mixtral
from uwaga.families.family import Family, Names, Settings

DEFAULTS = {"intermediate_size": 14336, "num_key_value_heads": 8, "num_experts": 16}
PATTERNS = {"attn": (8, 4), "expert": (2, 1)}  # the usual period and offset


def _blocks(settings: Settings, kind: str) -> range:
    """Those that have attention, or experts."""
    usual_period, usual_offset = PATTERNS[kind]
    period, key = settings.size(f"{kind}_layer_period", usual_period), f"{kind}_layer_offset"
    offset = whole(f"config.json's {key}", settings.get(key, usual_offset), 0, period - 1)
    return range(offset, llama.layers(settings), period)


def config(settings: Settings) -> Config:
    settings = Settings({**DEFAULTS, **settings.values, **mixtral.UNBIASED})
    settings = settings.aliased({"num_local_experts": "num_experts"})
    if settings.get("sliding_window") is not None:
        settings.refuse("sliding_window", "null")
    width, attention, attending = (
        settings.size("hidden_size", 4096),
        llama.attention(settings),
        _blocks(settings, "attn"),
    )
    scan = MambaConfig(
        width=settings.size("mamba_expand", 2) * width,
        state=settings.size("mamba_d_state", 16),
        taps=mamba.taps(settings, "mamba_d_conv"),
        rank=mamba.rank(settings, "mamba_dt_rank", width),
        bias=settings.flag("mamba_proj_bias"),
        convolution_bias=settings.flag("mamba_conv_bias", True),
        selection_norm=llama.norm(settings),
    )
    sparse = settings.size("num_experts") > 1 and _blocks(settings, "expert")
    return Config(
        vocabulary=settings.size("vocab_size", 65536),
        width=width,
        context=settings.size("max_position_embeddings", 262144),
        mixers=tuple(attention if block in attending else scan for block in range(llama.layers(settings))),
        feed_forward=llama.feed_forward(settings),
        positions=None,
        norm=llama.norm(settings),
        tied=settings.flag("tie_word_embeddings"),
        experts=mixtral.experts(settings, "num_experts", sparse, renormalised=False) if sparse else None,
    )


def _gated(place: str) -> Names:
    ours, theirs = f"blocks.{{}}.{place}", f"layers.{{}}.{place}"
    return {f"{ours}.expand": (f"{theirs}.gate_proj", f"{theirs}.up_proj"), f"{ours}.output": f"{theirs}.down_proj"}


MODULES: Names = {
    **llama.MODULES,
    **mamba.mixer_names("mamba"),
    **_gated("feed_forward"),
    **_gated("feed_forward.experts.{}"),
    "blocks.{}.feed_forward.router": "layers.{}.feed_forward.router",
    "blocks.{}.feed_forward_norm": "layers.{}.pre_ff_layernorm",
    "norm": "final_layernorm",
}


def jamba(settings: Settings) -> Family:
    parts = ("blocks.{}.mixer.project", "blocks.{}.mixer.output")
    attention = {part.format(block): llama.MODULES[part] for block in _blocks(settings, "attn") for part in parts}
    return Family(architecture="JambaForCausalLM", config=config, prefix="model.", modules={**MODULES, **attention})
