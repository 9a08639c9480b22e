"""The families of Hugging Face checkpoints that load, by their `model_type`."""

from uwaga.families.family import Family, Settings
from uwaga.families.gpt2 import GPT2
from uwaga.families.granite import GRANITE
from uwaga.families.llama import LLAMA
from uwaga.families.mistral import MISTRAL
from uwaga.families.qwen import QWEN2, QWEN3

FAMILIES = {"gpt2": GPT2, "granite": GRANITE, "llama": LLAMA, "mistral": MISTRAL, "qwen2": QWEN2, "qwen3": QWEN3}


def family_of(settings: Settings) -> Family:
    family = FAMILIES.get(str(settings.get("model_type"))) or settings.refuse("model_type", ", ".join(FAMILIES))
    if settings.get("quantization_config"):
        settings.refuse("quantization_config", 'float weights, which the precision "int8" quantises as they load')
    return family


__all__ = ["FAMILIES", "Family", "Settings", "family_of"]
