"""ELECTRA (Clark et al. 2020): BERT, trained to tell which tokens a small generator has replaced."""

from dataclasses import replace

from uwaga.config import Config
from uwaga.families import bert
from uwaga.families.family import Settings
from uwaga.families.heads import ANSWER, TAG, Head, with_heads

DEFAULTS = {"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}


def config(settings: Settings) -> Config:
    body, narrow = bert.config(Settings({**DEFAULTS, **settings.values})), settings.size("embedding_size", 128)
    return replace(body, embedding_width=None if narrow == body.width else narrow)


ELECTRA = with_heads(
    replace(
        bert.BODY,
        architecture="ElectraModel",
        config=config,
        prefix="electra.",
        modules={**bert.MODULES, "widen": "embeddings_project"},
        carried=r"(embeddings_project|generator_\w+|discriminator_predictions)\..*",
    ),
    {
        "ForMaskedLM": Head(
            "fill", "generator_lm_head", "generator_predictions.dense", "gelu", "generator_predictions.LayerNorm"
        ),
        "ForPreTraining": Head(
            "tag", "discriminator_predictions.dense_prediction", "discriminator_predictions.dense", outputs=1
        ),
        "ForSequenceClassification": Head("classify", "classifier.out_proj", "classifier.dense", "gelu"),
        "ForTokenClassification": TAG,
        "ForQuestionAnswering": ANSWER,
    },
)
