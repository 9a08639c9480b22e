"""The facts about a model that follow from its config.json alone."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from torch import nn

from uwaga.checkpoint.hub import is_preset, locate
from uwaga.checkpoint.reading import find
from uwaga.config import AttentionConfig, Config, WindowConfig
from uwaga.errors import UwagaError
from uwaga.families import Settings, family_of
from uwaga.families.presets import PRESETS
from uwaga.nn import Stack, outline
from uwaga.nn.experts import Experts
from uwaga.ops import KeyValues, Recurrent

BYTES = {"float32": (4, 4), "bfloat16": (2, 2), "int8": (1, 2)}  # of a weight, and of a cached value


def summarise(name: str | os.PathLike[str], revision: str | None = None) -> dict[str, Any]:
    settings, adapted = _settings(name, revision)
    config = family_of(settings).config(settings)
    network = outline(config)
    parameters = _parameters(network)
    idle = sum(
        _parameters(each.experts[each.config.chosen :]) for each in network.modules() if isinstance(each, Experts)
    )
    no_positions = "relative" if config.stages else "none"
    return {
        **adapted,
        "family": settings.get("model_type"),
        "parameters": parameters,
        **({"active_parameters": parameters - idle} if config.experts else {}),
        "layers": len(config.order or config.mixers),
        **({"encoder_layers": len(config.encoder.mixers)} if config.encoder else {}),
        **({"stages": f"{len(config.stages)}; the sizes below are the first's"} if config.stages else {}),
        "width": config.width,
        **_mixers(config),
        **_feed_forward(config),
        "positions": type(network.positions).__name__.lower() if config.positions else no_positions,
        **({"image": "{1}x{0}".format(*config.image.size)} if config.image else {"vocabulary": config.vocabulary}),
        "context": config.context,
        "weight_megabytes": {precision: round(parameters * size / 1e6, 1) for precision, (size, _) in BYTES.items()},
        **(_state(network) if config.generates else {}),
    }


def _settings(name: str | os.PathLike[str], revision: str | None) -> tuple[Settings, dict[str, Any]]:
    """With the facts about an adapter, if it is one."""
    if not is_preset(name):
        base, adapter = find(locate(name, revision, weights=False), weights=False)
        if adapter:
            return adapter.settings(base.settings), {"base": base.name, "adapter_rank": adapter.rank}
        return base.settings, {}
    if revision:
        raise UwagaError(f"{name} is a preset, so it has no revision {revision!r}")
    return PRESETS[str(name)].checked(), {}


def _parameters(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def _mixers(config: Config) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    attentions = [mixer for mixer in config.mixers if isinstance(mixer, AttentionConfig)]
    if len(attentions) < len(config.mixers):
        kinds = Counter(type(mixer).__name__.removesuffix("Config").lower() for mixer in config.mixers)
        facts["mixers"] = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    if attentions:
        attention = attentions[0 if config.stages else -1]
        facts |= {
            "heads": attention.heads,
            "key_value_heads": attention.kv_heads,
            "head_size": attention.head_size,
            "window": attention.side if isinstance(attention, WindowConfig) else attention.window,
        }
        if 0 < len(local := [each.window for each in attentions if each.window]) < len(attentions):
            facts |= {"window": local[-1], "layers_with_a_window": len(local)}
    return facts


def _feed_forward(config: Config) -> dict[str, str]:
    facts = {}
    if shape := config.feed_forward:
        facts["feed_forward"] = f"{shape.width:,} wide, {'gated ' * shape.gated}{shape.activation}"
    if experts := config.experts:
        facts["experts"] = f"{experts.chosen} of {experts.number} for each token, in {len(experts.blocks)} layers"
    return facts


def _state(network: Stack) -> dict[str, Any]:
    """What the decoder's blocks keep between steps. An encoder's own state does not last."""
    facts: dict[str, Any] = {"cache_bytes_a_token": _cache_bytes(block.mixer for block in network.blocks)}
    if network.encoder:
        facts["cache_bytes_a_source_token"] = _cache_bytes(block.cross for block in network.blocks)
    states = [getattr(module, "state", None) for module in network.blocks.modules()]
    if values := sum(state.depth * state.width for state in states if isinstance(state, Recurrent)):
        facts["recurrent_bytes_a_sequence"] = 4 * values
    return facts


def _cache_bytes(layers: Iterable[Any]) -> dict[str, int]:
    values = sum(2 * layer.state.heads * layer.state.size for layer in layers if isinstance(layer.state, KeyValues))
    return {precision: values * size for precision, (_, size) in BYTES.items()}
