"""The facts about a model that follow from its config.json alone."""

import os
from typing import Any

from uwaga.checkpoint.hub import locate
from uwaga.checkpoint.reading import read_settings
from uwaga.config import WindowConfig
from uwaga.families import family_of
from uwaga.nn import outline

BYTES = {"float32": (4, 4), "bfloat16": (2, 2), "int8": (1, 2)}  # of a weight, and of a cached value


def summarise(name: str | os.PathLike[str], revision: str | None = None) -> dict[str, Any]:
    settings = read_settings(locate(name, revision, weights=False))
    config = family_of(settings).config(settings)
    network = outline(config)
    parameters = sum(each.numel() for each in network.parameters())
    cached = sum(2 * mixer.kv_heads * mixer.head_size for mixer in config.mixers)
    attention, feed_forward = config.mixers[0 if config.stages else -1], config.feed_forward
    gate = "gated " if feed_forward.gated else ""
    facts = {
        "family": settings.get("model_type"),
        "parameters": parameters,
        "layers": len(config.order or config.mixers),
        **({"encoder_layers": len(config.encoder.mixers)} if config.encoder else {}),
        **({"stages": f"{len(config.stages)}; the sizes below are the first's"} if config.stages else {}),
        "width": config.width,
        "heads": attention.heads,
        "key_value_heads": attention.kv_heads,
        "head_size": attention.head_size,
        "window": attention.side if isinstance(attention, WindowConfig) else attention.window,
        "feed_forward": f"{feed_forward.width:,} wide, {gate}{feed_forward.activation}",
        "positions": type(network.positions).__name__.lower() if config.positions else "relative",
        **({"image": "{1}x{0}".format(*config.image.size)} if config.image else {"vocabulary": config.vocabulary}),
        "context": config.context,
        "weight_megabytes": {precision: round(parameters * size / 1e6, 1) for precision, (size, _) in BYTES.items()},
    }
    if config.generates:
        facts["cache_bytes_a_token"] = {precision: cached * size for precision, (_, size) in BYTES.items()}
    return facts
