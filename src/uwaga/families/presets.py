"""Named networks to train from scratch. Each is a config.json, with our words for the settings that a user may change.

No preset is named like a checkpoint on the Hub, such as gpt2, so a name means one thing wherever it is given.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Literal, Self

from uwaga.config import ENDLESS
from uwaga.errors import UwagaError
from uwaga.families import family_of, own
from uwaga.families.family import MAX_LAYERS, Settings

Start = Literal["gpt", "glorot", "damped", "silent"]
"""How matrices are drawn: as in GPT-2; as in Glorot and Bengio 2010; likewise, but with layers that add little at
first, which speeds a Post-LN network; or so that no layer adds anything at first."""


@dataclass(frozen=True)
class Preset:
    settings: Mapping[str, Any]  # what is left out has the family's default
    words: Mapping[str, str]  # from ours to the family's keys
    derived: Callable[[Settings], Mapping[str, Any]] = lambda settings: {}  # the settings that follow from others
    start: Start = "gpt"
    expansion: int | None = None  # the feed-forward's width in widths, unless it is set
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # what some tasks of training change

    def but(self, **changes: Any) -> Self:
        """Takes our words, and the family's own keys."""
        spelled = {self.words.get(word, word): value for word, value in changes.items()}
        return replace(self, settings={**self.settings, **spelled})

    def checked(self) -> Settings:
        """Its whole config.json. A mistake is told in our words."""
        try:
            settings = Settings({**self.settings, **self.derived(Settings(self.settings))})
            if self.expansion:
                inner = self.expansion * settings.size(self.words["width"])
                settings = Settings({self.words["feed_forward"]: inner, **settings.values})
            last = family_of(settings).config(settings).vocabulary - 1
        except UwagaError as error:
            ours = {key: word for word, key in self.words.items()}
            message = re.sub(r"config\.json's|config\.json", lambda found: PLACES[found[0]], str(error))
            raise UwagaError(re.sub(r"\w+", lambda found: ours.get(found[0], found[0]), message)) from None
        ids = {key: token and min(token, last) for key, token in settings.values.items() if key.endswith("_token_id")}
        return Settings({**settings.values, **ids})


def _own(sizes: Mapping[str, Any], *unset: str, **fixed: Any) -> Preset:
    settings = {"model_type": "uwaga", **sizes, **fixed, "eos_token_id": 1}
    words = {word: word for word in (*sizes, *unset)}
    return Preset(settings, words, lambda settings: {"format_version": own.version(settings)})


def _tiny(preset: Preset, expansion: int | None = None, **sizes: Any) -> Preset:
    return replace(preset, expansion=expansion).but(**{"vocabulary": 4096, "width": 128, "layers": 4, **sizes})


def _ends(start: int, end: int) -> dict[str, int]:
    return {"bos_token_id": start, "eos_token_id": end}


def _whole_heads(settings: Settings) -> Mapping[str, Any]:
    if settings.size("hidden_size", 4096) % (heads := settings.size("num_attention_heads", 32)):
        settings.refuse("hidden_size", f"multiples of num_attention_heads, which is {heads}")
    return {}


def _some_attention(settings: Settings) -> Mapping[str, Any]:
    last = settings.size("num_hidden_layers", 32, MAX_LAYERS) - 1
    return {**_whole_heads(settings), "attn_layer_offset": min(settings.get("attn_layer_offset", 4), last)}


def _alternating(settings: Settings) -> Mapping[str, Any]:
    pairs, odd = divmod(settings.size("num_layers", most=MAX_LAYERS), 2)
    return {"attention_types": [[["global", "local"], pairs], [["global"], odd]]}


def _embedding_size(settings: Settings) -> Mapping[str, Any]:
    electra = settings.get("model_type") == "electra"
    return {"embedding_size": settings.size("embedding_size", settings.size("hidden_size"))} if electra else {}


def _head_size(settings: Settings) -> Mapping[str, Any]:
    width = settings.size("d_model")
    return {"d_kv": width // settings.heads("num_heads", 1, width)}


def _three_stages(settings: Settings) -> Mapping[str, Any]:
    """Each has as many layers as the last, and twice its width and heads."""
    layers, heads = settings.size("depths", most=MAX_LAYERS), settings.size("num_heads")
    return {"depths": [layers] * 3, "num_heads": [heads, 2 * heads, 4 * heads]}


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
IMAGE = {"image_size": "image_size", "patch_size": "patch_size"}

CHOICES = ("feed_forward", "kv_heads", "positions")
BASE = {"vocabulary": 37000, "context": 1024, "width": 512, "layers": 6, "heads": 8}
PAPER = replace(
    _own(BASE | {"activation": "relu", "norm_place": "after"}, *CHOICES, decoder_start_token_id=0), start="glorot"
)
TRANSFORMER = PAPER.but(feed_forward=2048)
GPT = replace(
    _own(BASE | {"activation": "relu_squared", "norm_place": "before", "positions": "rotary"}, *CHOICES, network="gpt"),
    start="silent",
)
RECURRENT = {"vocabulary": 37000, "context": ENDLESS, "width": 1024, "layers": 4}
LSTM = _own(RECURRENT, network="lstm")
ATTENDING = {"network": "lstm-attention", "decoder_start_token_id": 0}
LSTM_FOR_PAIRS = dict.fromkeys(("seq2seq", "denoise"), ATTENDING | {"context": 256})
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
BERT = Preset(
    {"model_type": "bert", "architectures": ["BertForMaskedLM"]},
    USUAL | ACTIVATION,
    _embedding_size,
    variants={"electra": {"model_type": "electra", "architectures": ["ElectraForPreTraining"]}},
)
LLAMA = Preset({"model_type": "llama", **_ends(1, 2)}, GROUPED | ACTIVATION, _whole_heads)
LLAMA2 = LLAMA.but(context=4096, rms_norm_eps=1e-5)
LLAMA3 = LLAMA2.but(vocabulary=128256, context=8192, kv_heads=8, rope_theta=500_000.0, **_ends(128000, 128001))
MAMBA = Preset({"model_type": "mamba", **_ends(0, 0)}, STACK | {"state": "state_size"})
RWKV = Preset({"model_type": "rwkv", "rescale_every": 0, **_ends(0, 0)}, STACK | {"feed_forward": "intermediate_size"})
MIXTRAL = Preset({"model_type": "mixtral", **_ends(1, 2)}, GROUPED | ACTIVATION | EXPERTS, _whole_heads)
JAMBA = Preset(
    {"model_type": "jamba", **_ends(1, 2)},
    GROUPED | EXPERTS | {"experts": "num_experts", "state": "mamba_d_state"},
    _some_attention,
)
T5 = Preset(  # version 1.1: gated, and with a head of its own
    {"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    | {"decoder_start_token_id": 0, "pad_token_id": 0, "eos_token_id": 1},
    STACK | {"width": "d_model", "layers": "num_layers", "context": "n_positions", "heads": "num_heads"}
    | {"feed_forward": "d_ff"},
    _head_size,
)  # fmt: skip
VIT = Preset(
    {"model_type": "vit", "architectures": ["ViTForImageClassification"]},
    {word: USUAL[word] for word in ("width", "layers", "heads", "feed_forward")} | ACTIVATION | IMAGE,
    expansion=4,
)
SWIN = Preset(
    {"model_type": "swin", "architectures": ["SwinForImageClassification"]},
    {"width": "embed_dim", "layers": "depths", "heads": "num_heads", "window": "window_size"} | ACTIVATION | IMAGE,
    _three_stages,
)
MIXED = {"attn_layer_period": 4, "attn_layer_offset": 1, "use_mamba_kernels": False}

PRESETS = {
    "transformer-base": TRANSFORMER,  # Vaswani et al. 2017, table 3
    "transformer-big": TRANSFORMER.but(width=1024, heads=16, feed_forward=4096),
    "lstm": LSTM,
    "lstm-attention": LSTM.but(context=1024, **ATTENDING),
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
    "gpt-tiny": _tiny(GPT, 4, context=256, heads=4),
    "transformer-tiny": _tiny(replace(PAPER, start="damped"), 2, context=256, width=256, layers=3, heads=4),
    "llama-tiny": _tiny(LLAMA, 3, context=256, heads=4),
    "bert-tiny": _tiny(BERT, 4, context=128, heads=4),
    "t5-tiny": _tiny(T5, 3, context=256, layers=3, heads=4),
    "vit-tiny": VIT.but(width=128, layers=4, heads=4, image_size=32, patch_size=4),
    "swin-tiny": SWIN.but(width=32, layers=2, heads=1, window=4, image_size=32, patch_size=2),
    "mamba-tiny": _tiny(MAMBA),
    "rwkv-tiny": _tiny(RWKV),
    "jamba-tiny": _tiny(JAMBA, 2, context=256, heads=4, kv_heads=2, experts=4, **MIXED),
    "lstm-tiny": _tiny(replace(LSTM, variants=LSTM_FOR_PAIRS), width=256, layers=2),
}


def preset(name: str, overrides: Mapping[str, Any], task: str = "") -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise UwagaError(f"there is no preset {name!r:.60}; there are {', '.join(PRESETS)}")
    found = PRESETS[name]
    for key in sorted(overrides.keys() - found.words.keys()):
        raise UwagaError(f"the preset {name} has no setting {key}; {_hint(key, found)}")
    given = {key: value for key, value in overrides.items() if value is not None}
    return found.but(**{**found.variants.get(task, {}), **given})


def _hint(key: str, lacking: Preset) -> str:
    if others := [name for name, each in PRESETS.items() if name.endswith("-tiny") and key in each.words]:
        return f"it has {', '.join(lacking.words)}. For {key}, choose {' or '.join(others[:3])}"
    near = get_close_matches(key, lacking.words, 1, cutoff=0.8)
    return f"did you mean {near[0]}?" if near else f"it has {', '.join(lacking.words)}"
