"""Swin (Liu et al. 2021): attention in shifted windows, in stages that each halve the grid and double the width."""

import math
from dataclasses import replace

from uwaga.config import Config, FeedForwardConfig, LearnedPositions, NormConfig, WindowConfig
from uwaga.families import vit
from uwaga.families.family import MAX_LAYERS, Family, Settings
from uwaga.families.heads import with_heads


def config(settings: Settings) -> Config:
    picture, side = vit.image(settings, 4), settings.size("window_size", 7, 32)
    depths, heads = settings.get("depths", [2, 2, 6, 2]), settings.get("num_heads", [3, 6, 12, 24])
    if not (isinstance(depths, list) and isinstance(heads, list) and 0 < len(depths) <= min(len(heads), 8)):
        settings.refuse("depths", "a list of up to 8 stages, each with its entry in num_heads")
    stages, grid, width = [], picture.grid, settings.size("embed_dim", 96)
    for stage in (Settings({"depths": depth, "num_heads": count}) for depth, count in zip(depths, heads, strict=False)):
        if width % (count := stage.size("num_heads")):
            settings.refuse("num_heads", "divisors of each stage's width")
        if min(grid) < side:
            settings.refuse("window_size", f"at most the side of each stage's grid, and one has {min(grid)}")
        shifts = [
            side // 2 if block % 2 and min(grid) > side else 0 for block in range(stage.size("depths", most=MAX_LAYERS))
        ]
        mixers = (
            WindowConfig(
                count,
                count,
                width // count,
                input_bias=settings.flag("qkv_bias", True),
                grid=grid,
                side=side,
                shift=shift,
            )
            for shift in shifts
        )
        inner = max(1, int(settings.number("mlp_ratio", 4) * width))
        stages.append(
            Config(
                vocabulary=1,
                width=width,
                context=math.prod(grid),
                mixers=tuple(mixers),
                feed_forward=FeedForwardConfig(inner, settings.activation("hidden_act", "gelu"), bias=True),
                positions=LearnedPositions() if settings.flag("use_absolute_embeddings") else None,
                norm=NormConfig("layer", settings.number("layer_norm_eps", 1e-5, least=0)),
                generates=False,
            )
        )
        grid, width = (-(-grid[0] // 2), -(-grid[1] // 2)), 2 * width
    every = tuple(mixer for stage in stages for mixer in stage.mixers)
    return replace(stages[0], mixers=every, stages=tuple(stages), image=picture)


STAGE, BLOCK = "encoder.layers.{}", "encoder.layers.{}.blocks.{}"
SWIN = with_heads(
    Family(
        architecture="SwinModel",
        config=config,
        prefix="swin.",
        modules={
            **vit.ENDS,
            **vit.block("stages.{}.blocks.{}", BLOCK, "self"),
            "embedding_norm": "embeddings.norm",
            "stages.{}.blocks.{}.mixer.table.weight": f"{BLOCK}.attention.self.relative_position_bias_table",
            "stages.{}.merge_norm": f"{STAGE}.downsample.norm",
            "stages.{}.merge": f"{STAGE}.downsample.reduction",
        },
        ignored=r".*\.relative_position_index",
        carried=r"embeddings\.mask_token",
        shapes=vit.shapes,
    ),
    vit.HEADS,
)
