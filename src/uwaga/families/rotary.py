"""Reads the settings of rotary positions, in both of the layouts that config.json has had."""

import math

from uwaga.config import LinearScaling, Llama3Scaling, RotaryPositions, RotaryScaling, YarnScaling
from uwaga.families.family import MAX_SIZE, Settings


def rotary_positions(settings: Settings, context: int) -> tuple[RotaryPositions, int]:
    """The positions, and the context that they reach."""
    nested = Settings(settings.get("rope_scaling") or settings.get("rope_parameters", {}))
    if any(isinstance(value, dict) for value in nested.values.values()):
        settings.refuse("rope_parameters", "one set for all layers")
    outer = {key: settings.get(key) for key in ("rope_theta", "partial_rotary_factor")}
    rope = Settings({**outer, "rope_type": nested.get("type", "default"), **nested.values})
    if rope.number("partial_rotary_factor", 1) != 1:
        rope.refuse("partial_rotary_factor", "1")
    trained = settings.size("original_max_position_embeddings", rope.size("original_max_position_embeddings", context))
    scaling: RotaryScaling | None
    match rope.get("rope_type"):
        case "default":
            scaling = None
        case "linear":
            scaling = LinearScaling(rope.number("factor"))
        case "llama3":
            slow = rope.number("low_freq_factor")
            scaling = Llama3Scaling(rope.number("factor"), trained, slow, rope.number("high_freq_factor", least=slow))
        case "yarn":
            scaling = _yarn(rope, rope.number("factor", context / trained), trained)
            # Qwen's recipe for long texts adds this scaling and leaves max_position_embeddings as it was.
            context = max(context, min(int(trained * scaling.factor), MAX_SIZE))
        case _:
            rope.refuse("rope_type", "default, linear, llama3, yarn")
    return RotaryPositions(rope.number("rope_theta", 10_000, least=1.001), scaling), context


def _yarn(rope: Settings, factor: float, trained: int) -> YarnScaling:
    growth = math.log(max(factor, 1)) / 10
    amplitude = 1 + growth
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        amplitude = (1 + growth * rope.number("mscale")) / (1 + growth * rope.number("mscale_all_dim"))
    slow, fast = rope.number("beta_slow", 1), rope.number("beta_fast", 32)
    return YarnScaling(
        factor, trained, slow, fast, rope.number("attention_factor", amplitude), rope.flag("truncate", True)
    )
