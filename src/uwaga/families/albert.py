"""ALBERT (Lan et al. 2020): BERT with a narrow embedding, and one block's weights used at every depth."""

from dataclasses import replace

from uwaga.config import Config
from uwaga.families import bert
from uwaga.families.family import MAX_LAYERS, Settings
from uwaga.families.heads import ANSWER, TAG, Head, with_heads

DEFAULTS = {
    "vocab_size": 30000,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "intermediate_size": 16384,
    "hidden_act": "gelu_new",
}
LAYER = "encoder.albert_layer_groups.{}.albert_layers.0"


def config(settings: Settings) -> Config:
    if settings.size("inner_group_num", 1) != 1:
        settings.refuse("inner_group_num", "1")
    body, groups = (
        bert.config(Settings({**DEFAULTS, **settings.values})),
        settings.size("num_hidden_groups", 1, MAX_LAYERS),
    )
    depth = len(body.mixers)
    order = tuple(layer * groups // depth for layer in range(depth))
    return replace(
        body, mixers=body.mixers[:1] * groups, order=order, embedding_width=settings.size("embedding_size", 128)
    )


FILL = Head(
    "fill", "predictions.decoder", "predictions.dense", norm="predictions.LayerNorm", tied_bias="predictions.bias"
)
ALBERT = with_heads(
    replace(
        bert.BODY,
        architecture="AlbertModel",
        config=config,
        prefix="albert.",
        modules={
            **bert.EMBEDDINGS,
            "widen": "encoder.embedding_hidden_mapping_in",
            "blocks.{}.mixer.project": tuple(f"{LAYER}.attention.{part}" for part in ("query", "key", "value")),
            "blocks.{}.mixer.output": f"{LAYER}.attention.dense",
            "blocks.{}.mixer_norm": f"{LAYER}.attention.LayerNorm",
            "blocks.{}.feed_forward.expand": f"{LAYER}.ffn",
            "blocks.{}.feed_forward.output": f"{LAYER}.ffn_output",
            "blocks.{}.feed_forward_norm": f"{LAYER}.full_layer_layer_norm",
        },
        carried=r"(pooler|predictions|sop_classifier)\..*",
    ),
    {
        "ForMaskedLM": FILL,
        "ForPreTraining": FILL,
        "ForSequenceClassification": Head("classify", "classifier", "albert.pooler", "tanh"),
        "ForMultipleChoice": Head("classify", "classifier", "albert.pooler", "tanh", outputs=1),
        "ForTokenClassification": TAG,
        "ForQuestionAnswering": ANSWER,
    },
)
