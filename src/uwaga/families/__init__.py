"""The families of Hugging Face checkpoints that load, by their `model_type`."""

from dataclasses import replace

from uwaga.families.bart import BART
from uwaga.families.family import Family, Settings
from uwaga.families.gpt2 import GPT2
from uwaga.families.granite import GRANITE
from uwaga.families.llama import LLAMA
from uwaga.families.marian import MARIAN
from uwaga.families.mistral import MISTRAL
from uwaga.families.own import OWN
from uwaga.families.qwen import QWEN2, QWEN3
from uwaga.families.t5 import MT5, T5

FAMILIES = {
    "bart": BART,
    "gpt2": GPT2,
    "granite": GRANITE,
    "llama": LLAMA,
    "marian": MARIAN,
    "mistral": MISTRAL,
    "mt5": MT5,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "t5": T5,
    "uwaga": OWN,
}


def family_of(settings: Settings) -> Family:
    family = FAMILIES.get(str(settings.get("model_type"))) or settings.refuse("model_type", ", ".join(FAMILIES))
    if settings.get("quantization_config"):
        settings.refuse("quantization_config", 'float weights, which the precision "int8" quantises as they load')
    if family.gated_modules and family.config(settings).feed_forward.gated:
        return replace(family, modules=family.gated_modules)
    return family


__all__ = ["FAMILIES", "Family", "Settings", "family_of"]
