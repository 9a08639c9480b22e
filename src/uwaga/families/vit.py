"""ViT (Dosovitskiy et al. 2021): Pre-LN blocks over an image's patches, and a first token that gathers from them."""

import math
from dataclasses import replace

from uwaga.config import Config, ImageConfig
from uwaga.families import bert
from uwaga.families.family import Family, Names, Settings
from uwaga.families.heads import Head, with_heads

MAX_PATCHES = 1 << 16
HEADS = {"ForImageClassification": Head("classify", "classifier")}


def image(settings: Settings, usual_patch: int) -> ImageConfig:
    def pair(key: str, default: int) -> tuple[int, int]:
        sides = value if isinstance(value := settings.get(key, default), list) and len(value) == 2 else [value] * 2
        height, width = (Settings({key: side}).size(key) for side in sides)
        return height, width

    found = ImageConfig(pair("image_size", 224), pair("patch_size", usual_patch), settings.size("num_channels", 3))
    if (
        any(side % step for side, step in zip(found.size, found.patch, strict=True))
        or math.prod(found.grid) > MAX_PATCHES
    ):
        settings.refuse("image_size", f"multiples of patch_size that give up to {MAX_PATCHES:,} patches")
    return found


def config(settings: Settings) -> Config:
    body, picture = bert.config(settings), image(settings, 16)
    return replace(
        body,
        vocabulary=1,
        context=1 + math.prod(picture.grid),
        mixers=(replace(bert.attention(settings), input_bias=settings.flag("qkv_bias", True)),) * len(body.mixers),
        norm_place="before",
        embedding_norm=False,
        types=2,
        image=picture,
    )


def block(ours: str, theirs: str, attention: str) -> Names:
    return {
        f"{ours}.mixer_norm": f"{theirs}.layernorm_before",
        f"{ours}.mixer.project": tuple(f"{theirs}.attention.{attention}.{part}" for part in ("query", "key", "value")),
        f"{ours}.mixer.output": f"{theirs}.attention.output.dense",
        f"{ours}.feed_forward_norm": f"{theirs}.layernorm_after",
        f"{ours}.feed_forward.expand": f"{theirs}.intermediate.dense",
        f"{ours}.feed_forward.output": f"{theirs}.output.dense",
    }


def shapes(config: Config) -> dict[str, tuple[int, ...]]:
    assert config.image is not None
    return {
        "embeddings.patch_embeddings.projection.weight": (config.width, config.image.channels, *config.image.patch),
        "embeddings.patch_embeddings.projection.bias": (config.width,),
        "embeddings.position_embeddings": (1, config.context, config.width),
        "embeddings.cls_token": (1, 1, config.width),
    }


ENDS = {
    "patches": "embeddings.patch_embeddings.projection",
    "positions.table.weight": "embeddings.position_embeddings",
    "norm": "layernorm",
}
VIT = with_heads(
    Family(
        architecture="ViTModel",
        config=config,
        prefix="vit.",
        modules={
            **ENDS,
            "types.weight": ("embeddings.cls_token", "embeddings.patch_embeddings.projection.bias"),
            **block("blocks.{}", "encoder.layer.{}", "attention"),
        },
        carried=r"pooler\..*|embeddings\.mask_token",
        shapes=shapes,
    ),
    HEADS,
)
