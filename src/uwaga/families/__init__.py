"""The families of Hugging Face checkpoints that load, by their `model_type`."""

from collections.abc import Callable

from uwaga.families import (
    albert,
    bart,
    bert,
    bloom,
    distilbert,
    electra,
    gpt1,
    gpt2,
    gpt_bigcode,
    gpt_neo,
    granite,
    jamba,
    llama,
    mamba,
    marian,
    mistral,
    mixtral,
    own,
    qwen,
    roberta,
    rwkv,
    swin,
    t5,
    vit,
)
from uwaga.families.family import Family, Settings
from uwaga.families.heads import classifying

FAMILIES: dict[str, Family | Callable[[Settings], Family]] = {  # a function, where the tensors depend on the settings
    "albert": albert.ALBERT,
    "bart": bart.bart,
    "bert": bert.BERT,
    "bloom": bloom.bloom,
    "distilbert": distilbert.DISTILBERT,
    "electra": electra.ELECTRA,
    "gpt2": gpt2.GPT2,
    "gpt_bigcode": gpt_bigcode.gpt_bigcode,
    "gpt_neo": gpt_neo.GPT_NEO,
    "granite": granite.GRANITE,
    "jamba": jamba.jamba,
    "llama": llama.LLAMA,
    "mamba": mamba.MAMBA,
    "marian": marian.MARIAN,
    "mistral": mistral.MISTRAL,
    "mixtral": mixtral.MIXTRAL,
    "mt5": t5.mt5,
    "openai-gpt": gpt1.GPT1,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "roberta": roberta.ROBERTA,
    "rwkv": rwkv.RWKV,
    "swin": swin.SWIN,
    "t5": t5.t5,
    "uwaga": own.OWN,
    "vit": vit.VIT,
    "xlm-roberta": roberta.XLM_ROBERTA,
}


def family_of(settings: Settings) -> Family:
    family = FAMILIES.get(str(settings.get("model_type"))) or settings.refuse("model_type", ", ".join(FAMILIES))
    if settings.get("quantization_config"):
        settings.refuse("quantization_config", 'float weights, which the precision "int8" quantises as they load')
    family = family if isinstance(family, Family) else family(settings)
    writes = family.architecture.endswith(("ForCausalLM", "LMHeadModel")) or family is own.OWN
    return classifying(family, settings) if writes else family


__all__ = ["FAMILIES", "Family", "Settings", "family_of"]
