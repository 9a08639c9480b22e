"""DistilBERT (Sanh et al. 2019): BERT with no segment types, under other names."""

from dataclasses import replace

from uwaga.config import Config
from uwaga.families import bert
from uwaga.families.family import MAX_LAYERS, Settings
from uwaga.families.heads import ANSWER, TAG, Head, with_heads


def config(settings: Settings) -> Config:
    """A file whose positions are sines still stores their table."""
    as_bert = {
        "vocab_size": settings.get("vocab_size"),
        "max_position_embeddings": settings.get("max_position_embeddings"),
        "hidden_size": settings.size("dim", 768),
        "num_attention_heads": settings.size("n_heads", 12),
        "num_hidden_layers": settings.size("n_layers", 6, MAX_LAYERS),
        "intermediate_size": settings.size("hidden_dim", 3072),
        "hidden_act": settings.get("activation"),
        "type_vocab_size": 0,
    }
    return bert.config(Settings(as_bert))


DISTILBERT = with_heads(
    replace(
        bert.BODY,
        architecture="DistilBertModel",
        config=config,
        prefix="distilbert.",
        modules={
            **bert.EMBEDDINGS,
            "blocks.{}.mixer.project": tuple(f"transformer.layer.{{}}.attention.{part}_lin" for part in "qkv"),
            "blocks.{}.mixer.output": "transformer.layer.{}.attention.out_lin",
            "blocks.{}.mixer_norm": "transformer.layer.{}.sa_layer_norm",
            "blocks.{}.feed_forward.expand": "transformer.layer.{}.ffn.lin1",
            "blocks.{}.feed_forward.output": "transformer.layer.{}.ffn.lin2",
            "blocks.{}.feed_forward_norm": "transformer.layer.{}.output_layer_norm",
        },
        carried=r"vocab_.*",
    ),
    {
        "ForMaskedLM": Head("fill", "vocab_projector", "vocab_transform", norm="vocab_layer_norm"),
        "ForSequenceClassification": Head("classify", "classifier", "pre_classifier", "relu"),
        "ForMultipleChoice": Head("classify", "classifier", "pre_classifier", "relu", outputs=1),
        "ForTokenClassification": TAG,
        "ForQuestionAnswering": ANSWER,
    },
)
