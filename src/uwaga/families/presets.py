"""Named networks to train from scratch. Each is a config.json, with our words for the settings that a user may change.

No preset is named like a checkpoint on the Hub, such as gpt2, so a name means one thing wherever it is given.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Self

from uwaga.config import ENDLESS
from uwaga.errors import UwagaError
from uwaga.families import family_of
from uwaga.families.family import MAX_LAYERS, Settings
from uwaga.families.own import FORMAT_VERSION


@dataclass(frozen=True)
class Preset:
    settings: Mapping[str, Any]  # what is left out has the family's default
    words: Mapping[str, str]  # from ours to the family's keys
    derived: Callable[[Settings], Mapping[str, Any]] = lambda settings: {}  # the settings that follow from others
    glorot: bool = False  # whether its matrices start as in Glorot and Bengio 2010

    def but(self, **changes: Any) -> Self:
        """Takes our words, and the family's own keys."""
        spelled = {self.words.get(word, word): value for word, value in changes.items()}
        return replace(self, settings={**self.settings, **spelled})

    def checked(self) -> Settings:
        """Its whole config.json. A mistake is told in our words."""
        try:
            settings = Settings({**self.settings, **self.derived(Settings(self.settings))})
            last = family_of(settings).config(settings).vocabulary - 1
        except UwagaError as error:
            ours = {key: word for word, key in self.words.items()}
            message = re.sub(r"config\.json's|config\.json", lambda found: PLACES[found[0]], str(error))
            raise UwagaError(re.sub(r"\w+", lambda found: ours.get(found[0], found[0]), message)) from None
        ids = {key: min(token, last) for key, token in settings.values.items() if key.endswith("_token_id")}
        return Settings({**settings.values, **ids})


def _own(sizes: Mapping[str, Any], **fixed: Any) -> Preset:
    settings = {"model_type": "uwaga", "format_version": FORMAT_VERSION, **sizes, **fixed, "eos_token_id": 1}
    return Preset(settings, {word: word for word in sizes})


def _ends(start: int, end: int) -> dict[str, int]:
    return {"bos_token_id": start, "eos_token_id": end}


def _alternating(settings: Settings) -> Mapping[str, Any]:
    pairs, odd = divmod(settings.size("num_layers", most=MAX_LAYERS), 2)
    return {"attention_types": [[["global", "local"], pairs], [["global"], odd]]}


PLACES = {"config.json's": "the setting", "config.json": "the preset"}
STACK = {"vocabulary": "vocab_size", "width": "hidden_size", "layers": "num_hidden_layers"}
USUAL = STACK | {
    "context": "max_position_embeddings",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
}
GROUPED = USUAL | {"kv_heads": "num_key_value_heads"}
ACTIVATION = {"activation": "hidden_act"}
EXPERTS = {"experts": "num_local_experts", "chosen_experts": "num_experts_per_tok"}
OPENAI = STACK | {"width": "n_embd", "layers": "n_layer", "context": "n_positions", "heads": "n_head"}

BASE = {"vocabulary": 37000, "context": 1024, "width": 512, "layers": 6, "heads": 8, "feed_forward": 2048}
TRANSFORMER = replace(_own(BASE | {"activation": "relu", "norm_place": "after"}, decoder_start_token_id=0), glorot=True)
RECURRENT = {"vocabulary": 37000, "context": ENDLESS, "width": 1024, "layers": 4}
GPT2 = Preset(
    {"model_type": "gpt2", **_ends(50256, 50256)},
    OPENAI | {"feed_forward": "n_inner", "activation": "activation_function"},
)
GPT3 = Preset(
    {"model_type": "gpt_neo", **_ends(50256, 50256)},
    USUAL
    | {"layers": "num_layers", "heads": "num_heads", "activation": "activation_function", "window": "window_size"},
    _alternating,
)
BERT = Preset({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, USUAL | ACTIVATION)
LLAMA = Preset({"model_type": "llama", **_ends(1, 2)}, GROUPED | ACTIVATION)
LLAMA2 = LLAMA.but(context=4096, rms_norm_eps=1e-5)
LLAMA3 = LLAMA2.but(vocabulary=128256, context=8192, kv_heads=8, rope_theta=500_000.0, **_ends(128000, 128001))
MAMBA = Preset({"model_type": "mamba", **_ends(0, 0)}, STACK | {"state": "state_size"})
RWKV = Preset({"model_type": "rwkv", "rescale_every": 0, **_ends(0, 0)}, STACK | {"feed_forward": "intermediate_size"})
MIXTRAL = Preset({"model_type": "mixtral", **_ends(1, 2)}, GROUPED | ACTIVATION | EXPERTS)
JAMBA = Preset(
    {"model_type": "jamba", **_ends(1, 2)}, GROUPED | EXPERTS | {"experts": "num_experts", "state": "mamba_d_state"}
)

PRESETS = {
    "transformer-base": TRANSFORMER,  # Vaswani et al. 2017, table 3
    "transformer-big": TRANSFORMER.but(width=1024, heads=16, feed_forward=4096),
    "lstm": _own(RECURRENT, network="lstm"),
    "lstm-attention": _own(RECURRENT | {"context": 1024}, network="lstm-attention", decoder_start_token_id=0),
    "gpt1": Preset({"model_type": "openai-gpt"}, OPENAI | {"activation": "afn"}),
    "gpt2-124m": GPT2.but(layers=12, width=768, heads=12),
    "gpt2-355m": GPT2.but(layers=24, width=1024, heads=16),
    "gpt2-774m": GPT2.but(layers=36, width=1280, heads=20),
    "gpt2-1.5b": GPT2.but(layers=48, width=1600, heads=25),
    "gpt3-125m": GPT3.but(layers=12, width=768, heads=12),  # Brown et al. 2020, table 2.1
    "gpt3-350m": GPT3.but(layers=24, width=1024, heads=16),
    "gpt3-760m": GPT3.but(layers=24, width=1536, heads=16),
    "gpt3-1.3b": GPT3.but(layers=24, width=2048, heads=16),  # the table's 24 heads of 128 would not fit the width
    "gpt3-2.7b": GPT3.but(layers=32, width=2560, heads=32),
    "gpt3-6.7b": GPT3.but(layers=32, width=4096, heads=32),
    "gpt3-13b": GPT3.but(layers=40, width=5120, heads=40),  # the table's width of 5140 is not 40 heads of 128
    "gpt3-175b": GPT3.but(layers=96, width=12288, heads=96),
    "bert-base": BERT.but(layers=12, width=768, heads=12, feed_forward=3072),
    "bert-large": BERT.but(layers=24, width=1024, heads=16, feed_forward=4096),
    "llama-7b": LLAMA.but(layers=32, width=4096, heads=32, feed_forward=11008),
    "llama-13b": LLAMA.but(layers=40, width=5120, heads=40, feed_forward=13824),
    "llama-33b": LLAMA.but(layers=60, width=6656, heads=52, feed_forward=17920),
    "llama-65b": LLAMA.but(layers=80, width=8192, heads=64, feed_forward=22016, rms_norm_eps=1e-5),
    "llama2-7b": LLAMA2.but(layers=32, width=4096, heads=32, feed_forward=11008),
    "llama2-13b": LLAMA2.but(layers=40, width=5120, heads=40, feed_forward=13824),
    "llama2-70b": LLAMA2.but(layers=80, width=8192, heads=64, kv_heads=8, feed_forward=28672),
    "llama3-8b": LLAMA3.but(layers=32, width=4096, heads=32, feed_forward=14336),
    "llama3-70b": LLAMA3.but(layers=80, width=8192, heads=64, feed_forward=28672),
    "mamba-130m": MAMBA.but(layers=24, width=768),
    "rwkv-169m": RWKV.but(layers=12, width=768),
    "mixtral-8x7b": MIXTRAL.but(context=32768),
    "jamba-52b": JAMBA,
}


def preset(name: str, overrides: Mapping[str, Any]) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise UwagaError(f"there is no preset {name!r:.60}; there are {', '.join(PRESETS)}")
    words = PRESETS[name].words
    for key in overrides.keys() - words.keys():
        near = get_close_matches(key, words, 1, cutoff=0.8)
        hint = f"did you mean {near[0]}?" if near else f"it has {', '.join(words)}"
        raise UwagaError(f"the preset {name} has no setting {key}; {hint}")
    return PRESETS[name].but(**{key: value for key, value in overrides.items() if value is not None})
