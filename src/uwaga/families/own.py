"""Networks with no twin in transformers: the presets, and the config.json that they are saved with.

That file's keys and our parameters' names are a stored format. A change to either needs a new version and a migration.
"""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, SinusoidalPositions
from uwaga.errors import UwagaError
from uwaga.families.family import MAX_LAYERS, Family, Settings

FORMAT_VERSION = 1
BASE = {  # "Attention Is All You Need" (Vaswani et al. 2017), table 3
    "vocabulary": 37000,
    "context": 1024,
    "width": 512,
    "layers": 6,
    "heads": 8,
    "feed_forward": 2048,
    "activation": "relu",
    "norm_place": "after",
}
PRESETS = {"transformer-base": BASE, "transformer-big": BASE | {"width": 1024, "heads": 16, "feed_forward": 4096}}


def preset(name: str, overrides: Mapping[str, Any]) -> Settings:
    if not isinstance(name, str) or name not in PRESETS:
        raise UwagaError(f"there is no preset {name!r:.60}; there are {', '.join(PRESETS)}")
    for key in overrides.keys() - PRESETS[name].keys():
        near = get_close_matches(key, PRESETS[name], 1)
        hint = f"did you mean {near[0]}?" if near else f"it has {', '.join(PRESETS[name])}"
        raise UwagaError(f"the preset {name} has no setting {key}; {hint}")
    given = {key: value for key, value in overrides.items() if value is not None}
    ids = {"decoder_start_token_id": 0, "eos_token_id": 1}
    return Settings({"model_type": "uwaga", "format_version": FORMAT_VERSION, **PRESETS[name], **given, **ids})


def config(settings: Settings) -> Config:
    if settings.size("format_version") != FORMAT_VERSION:
        raise UwagaError(f"this model has format version {settings.get('format_version')}; upgrade uwaga to load it")
    width, heads, layers = settings.size("width"), settings.size("heads"), settings.size("layers", most=MAX_LAYERS)
    if width % heads or width % 2:
        settings.refuse("width", f"even multiples of heads, which is {heads}")
    if settings.get("norm_place") not in ("before", "after"):
        settings.refuse("norm_place", "after (Post-LN), before (Pre-LN)")
    attention = AttentionConfig(heads, heads, width // heads, input_bias=True, output_bias=True)
    encoder = Config(
        vocabulary=settings.size("vocabulary"),
        width=width,
        context=settings.size("context"),
        mixers=(replace(attention, causal=False),) * layers,
        feed_forward=FeedForwardConfig(settings.size("feed_forward"), settings.activation("activation", ""), bias=True),
        positions=SinusoidalPositions(),
        norm_place=settings.get("norm_place"),
        tied=True,
        embedding_scale=width**0.5,
    )
    return replace(encoder, mixers=(attention,) * layers, encoder=encoder)


OWN = Family(architecture="uwaga", config=config, prefix="", modules=None)
