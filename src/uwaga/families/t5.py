"""T5 (Raffel et al. 2020): relative positions, RMSNorm, no biases, unscaled scores. Flan-T5 and mT5 add a gate."""

from dataclasses import replace

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, NormConfig, RelativePositions
from uwaga.errors import whole
from uwaga.families.family import MAX_LAYERS, Family, Settings
from uwaga.families.heads import POOLED, classifying

MT5_DEFAULTS = {"vocab_size": 250112, "d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"}


def _feed_forward(settings: Settings) -> FeedForwardConfig:
    gate, _, name = str(settings.get("feed_forward_proj", "relu")).rpartition("-")
    if gate not in ("", "gated"):
        settings.refuse("feed_forward_proj", "an activation, with or without gated- before it")
    activation = settings.activation("dense_act_fn", "gelu_new" if gate and name == "gelu" else name)
    return FeedForwardConfig(settings.size("d_ff", 2048), activation, gated=bool(gate))


def _config(settings: Settings) -> Config:
    width, heads = settings.size("d_model", 512), settings.size("num_heads", 8)
    layers = settings.size("num_layers", 6, MAX_LAYERS)
    attention = AttentionConfig(heads, heads, settings.size("d_kv", 64), scale=1.0)
    buckets = whole(
        "config.json's relative_attention_num_buckets", settings.get("relative_attention_num_buckets", 32), 4
    )
    reach = settings.size("relative_attention_max_distance", 128, 1 << 16)
    if reach <= buckets // 2:
        settings.refuse("relative_attention_max_distance", "more than half the number of buckets")
    encoder = Config(
        vocabulary=settings.size("vocab_size", 32128),
        width=width,
        context=settings.size("n_positions", 512),
        mixers=(replace(attention, causal=False),) * layers,
        feed_forward=_feed_forward(settings),
        positions=RelativePositions(buckets, reach),
        norm=NormConfig("rms", settings.number("layer_norm_epsilon", 1e-6, least=0)),
        tied=True,
    )
    tied = settings.flag("tie_word_embeddings", True)  # older files have only this one flag for both decisions
    return replace(
        encoder,
        mixers=(attention,) * settings.size("num_decoder_layers", layers, MAX_LAYERS),
        tied=tied,
        logit_scale=width**-0.5 if settings.flag("scale_decoder_outputs", tied) else 1.0,
        encoder=encoder,
    )


def _modules(gated: bool) -> dict[str, str | tuple[str, ...]]:
    modules: dict[str, str | tuple[str, ...]] = {
        "blocks.{}.cross_norm": "decoder.block.{}.layer.1.layer_norm",
        "blocks.{}.cross.query": "decoder.block.{}.layer.1.EncDecAttention.q",
        "blocks.{}.cross.project": tuple(f"decoder.block.{{}}.layer.1.EncDecAttention.{part}" for part in "kv"),
        "blocks.{}.cross.output": "decoder.block.{}.layer.1.EncDecAttention.o",
    }
    for ours, theirs, place in (("encoder.", "encoder", 1), ("", "decoder", 2)):
        block, first, last = f"{ours}blocks.{{}}", f"{theirs}.block.{{}}.layer.0", f"{theirs}.block.{{}}.layer.{place}"
        expand = f"{last}.DenseReluDense.wi"
        modules |= {
            f"{ours}embedding": f"{theirs}.embed_tokens",
            f"{ours}positions.table": f"{theirs}.block.0.layer.0.SelfAttention.relative_attention_bias",
            f"{block}.mixer_norm": f"{first}.layer_norm",
            f"{block}.mixer.project": tuple(f"{first}.SelfAttention.{part}" for part in "qkv"),
            f"{block}.mixer.output": f"{first}.SelfAttention.o",
            f"{block}.feed_forward_norm": f"{last}.layer_norm",
            f"{block}.feed_forward.expand": (f"{expand}_0", f"{expand}_1") if gated else expand,
            f"{block}.feed_forward.output": f"{last}.DenseReluDense.wo",
            f"{ours}norm": f"{theirs}.final_layer_norm",
        }
    return modules


def _writer(settings: Settings) -> Family:
    return Family(
        architecture="T5ForConditionalGeneration",
        config=_config,
        prefix="",
        modules=_modules(_feed_forward(settings).gated),
        ignored=r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight",
        generation={"decoder_start_token_id": 0, "eos_token_id": 1},
        written=lambda config: {"scale_decoder_outputs": config.logit_scale != 1},
    )


def _headed(writer: Family, settings: Settings) -> Family:
    family = classifying(writer, settings, POOLED)
    return writer if family is writer else replace(family, prefix="transformer.")


def t5(settings: Settings) -> Family:
    return _headed(_writer(settings), settings)


def mt5(settings: Settings) -> Family:
    def config(settings: Settings) -> Config:
        return replace(_config(Settings({**MT5_DEFAULTS, **settings.values})), logit_scale=1.0)

    family = _writer(Settings({**MT5_DEFAULTS, **settings.values}))
    return _headed(replace(family, architecture="MT5ForConditionalGeneration", config=config), settings)
