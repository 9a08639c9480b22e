"""BART (Lewis et al. 2020): the 2017 encoder-decoder with GELU, learned positions and a norm on the embeddings."""

from dataclasses import replace

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, LearnedPositions
from uwaga.families.family import MAX_LAYERS, Family, Settings
from uwaga.families.heads import POOLED, classifying


def stack(settings: Settings, side: str) -> Config:
    """`side` is "encoder" or "decoder"."""
    width = settings.size("d_model", 1024)
    heads = settings.heads(f"{side}_attention_heads", 16, width)
    attention = AttentionConfig(
        heads, heads, width // heads, causal=side == "decoder", input_bias=True, output_bias=True
    )
    activation = settings.activation("activation_function", "gelu")
    return Config(
        vocabulary=settings.size("vocab_size", 50265),
        width=width,
        context=settings.size("max_position_embeddings", 1024),
        mixers=(attention,) * settings.size(f"{side}_layers", 12, MAX_LAYERS),
        feed_forward=FeedForwardConfig(settings.size(f"{side}_ffn_dim", 4096), activation, bias=True),
        positions=LearnedPositions(offset=2),
        norm_place="after",
        tied=side == "encoder" or settings.flag("tie_word_embeddings", True),
        embedding_scale=width**0.5 if settings.flag("scale_embedding") else 1.0,
        embedding_norm=True,
    )


def config(settings: Settings) -> Config:
    return replace(stack(settings, "decoder"), encoder=stack(settings, "encoder"))


def _modules(ours: str, theirs: str) -> dict[str, str | tuple[str, ...]]:
    block, layer = f"{ours}blocks.{{}}", f"{theirs}.layers.{{}}"
    return {
        f"{ours}embedding": f"{theirs}.embed_tokens",
        f"{ours}positions.table": f"{theirs}.embed_positions",
        f"{ours}embedding_norm": f"{theirs}.layernorm_embedding",
        f"{block}.mixer.project": tuple(f"{layer}.self_attn.{part}_proj" for part in "qkv"),
        f"{block}.mixer.output": f"{layer}.self_attn.out_proj",
        f"{block}.mixer_norm": f"{layer}.self_attn_layer_norm",
        f"{block}.feed_forward.expand": f"{layer}.fc1",
        f"{block}.feed_forward.output": f"{layer}.fc2",
        f"{block}.feed_forward_norm": f"{layer}.final_layer_norm",
    }


BART = Family(
    architecture="BartForConditionalGeneration",
    config=config,
    prefix="model.",
    modules={
        **_modules("encoder.", "encoder"),
        **_modules("", "decoder"),
        "blocks.{}.cross.query": "decoder.layers.{}.encoder_attn.q_proj",
        "blocks.{}.cross.project": tuple(f"decoder.layers.{{}}.encoder_attn.{part}_proj" for part in "kv"),
        "blocks.{}.cross.output": "decoder.layers.{}.encoder_attn.out_proj",
        "blocks.{}.cross_norm": "decoder.layers.{}.encoder_attn_layer_norm",
    },
    ignored=r"(en|de)coder\.version",
    generation={"decoder_start_token_id": 2, "eos_token_id": 2},
)


def bart(settings: Settings) -> Family:
    return classifying(BART, settings, POOLED, _num_labels=3)
