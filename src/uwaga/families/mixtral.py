"""Mixtral (Jiang et al. 2024): Mistral with a sparse mixture of experts in every block."""

from dataclasses import replace

from uwaga.config import Config, ExpertsConfig
from uwaga.families import llama, mistral
from uwaga.families.family import Settings

DEFAULTS = {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": None, "num_local_experts": 8}
UNBIASED = {"attention_bias": False, "mlp_bias": False}  # LLaMA's options, which mean nothing here
MAX_EXPERTS = 512


def experts(settings: Settings, key: str, blocks: range, renormalised: bool) -> ExpertsConfig:
    """`key` has their number."""
    number = settings.size(key, most=MAX_EXPERTS)
    chosen, balance = settings.size("num_experts_per_tok", 2, number), settings.number("router_aux_loss_coef", 1e-3, 0)
    return ExpertsConfig(number, chosen, blocks, renormalised, balance)


def config(settings: Settings) -> Config:
    settings = Settings({**DEFAULTS, **settings.values, **UNBIASED}).aliased({"num_experts": "num_local_experts"})
    body = mistral.config(settings)
    return replace(body, experts=experts(settings, "num_local_experts", range(len(body.mixers)), renormalised=True))


EXPERT = "layers.{}.block_sparse_moe.experts.{}"
MIXTRAL = replace(
    llama.LLAMA,
    architecture="MixtralForCausalLM",
    config=config,
    modules={
        **llama.MODULES,
        "blocks.{}.feed_forward.router": "layers.{}.block_sparse_moe.gate",
        "blocks.{}.feed_forward.experts.{}.expand": (f"{EXPERT}.w1", f"{EXPERT}.w3"),
        "blocks.{}.feed_forward.experts.{}.output": f"{EXPERT}.w2",
    },
)
