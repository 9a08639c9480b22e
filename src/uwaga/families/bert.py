"""BERT (Devlin et al. 2019): Post-LN blocks that see both ways, with learned positions and two segment types."""

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, LearnedPositions, NormConfig
from uwaga.errors import whole
from uwaga.families.family import MAX_LAYERS, Family, Names, Settings
from uwaga.families.heads import ANSWER, TAG, Head, with_heads


def attention(settings: Settings) -> AttentionConfig:
    width = settings.size("hidden_size", 768)
    heads = settings.heads("num_attention_heads", 12, width)
    return AttentionConfig(heads, heads, width // heads, causal=False, input_bias=True, output_bias=True)


def config(settings: Settings) -> Config:
    if settings.get("position_embedding_type", "absolute") != "absolute":
        settings.refuse("position_embedding_type", "absolute")
    if settings.flag("is_decoder"):
        settings.refuse("is_decoder", "false")
    activation = settings.activation("hidden_act", "gelu")
    return Config(
        vocabulary=settings.size("vocab_size", 30522),
        width=settings.size("hidden_size", 768),
        context=settings.size("max_position_embeddings", 512),
        mixers=(attention(settings),) * settings.size("num_hidden_layers", 12, MAX_LAYERS),
        feed_forward=FeedForwardConfig(settings.size("intermediate_size", 3072), activation, bias=True),
        positions=LearnedPositions(),
        norm=NormConfig("layer", settings.number("layer_norm_eps", 1e-12, least=0)),
        norm_place="after",
        embedding_norm=True,
        types=whole("config.json's type_vocab_size", settings.get("type_vocab_size", 2), 0, 1024),
        generates=False,
    )


EMBEDDINGS = {
    "embedding": "embeddings.word_embeddings",
    "types": "embeddings.token_type_embeddings",
    "positions.table": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}
MODULES: Names = {
    **EMBEDDINGS,
    "blocks.{}.mixer.project": tuple(f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")),
    "blocks.{}.mixer.output": "encoder.layer.{}.attention.output.dense",
    "blocks.{}.mixer_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "blocks.{}.feed_forward.expand": "encoder.layer.{}.intermediate.dense",
    "blocks.{}.feed_forward.output": "encoder.layer.{}.output.dense",
    "blocks.{}.feed_forward_norm": "encoder.layer.{}.output.LayerNorm",
}
BODY = Family(
    architecture="BertModel",
    config=config,
    prefix="bert.",
    modules=MODULES,
    ignored=r"embeddings\.(position|token_type)_ids",
    carried=r"(pooler|cls)\..*",
)
FILL = Head(
    "fill",
    "cls.predictions.decoder",
    "cls.predictions.transform.dense",
    norm="cls.predictions.transform.LayerNorm",
    tied_bias="cls.predictions.bias",
)
BERT = with_heads(
    BODY,
    {
        "ForMaskedLM": FILL,
        "ForPreTraining": FILL,
        "ForSequenceClassification": Head("classify", "classifier", "bert.pooler.dense", "tanh"),
        "ForMultipleChoice": Head("classify", "classifier", "bert.pooler.dense", "tanh", outputs=1),
        "ForNextSentencePrediction": Head("classify", "cls.seq_relationship", "bert.pooler.dense", "tanh", outputs=2),
        "ForTokenClassification": TAG,
        "ForQuestionAnswering": ANSWER,
    },
)
