"""RoBERTa (Liu et al. 2019) and XLM-RoBERTa (Conneau et al. 2020): BERT, with positions that start after the pad id."""

from dataclasses import replace

from uwaga.config import Config, LearnedPositions
from uwaga.errors import whole
from uwaga.families import bert
from uwaga.families.family import Settings
from uwaga.families.heads import ANSWER, TAG, Head, with_heads


def config(settings: Settings) -> Config:
    body = bert.config(Settings({"vocab_size": 50265, **settings.values}))
    offset = 1 + whole("config.json's pad_token_id", settings.get("pad_token_id", 1), 0, body.context - 2)
    return replace(body, context=body.context - offset, positions=LearnedPositions(offset))


BODY = replace(
    bert.BODY, architecture="RobertaModel", config=config, prefix="roberta.", carried=r"(pooler|lm_head)\..*"
)
HEADS = {
    "ForMaskedLM": Head("fill", "lm_head.decoder", "lm_head.dense", "gelu", "lm_head.layer_norm", "lm_head.bias"),
    "ForSequenceClassification": Head("classify", "classifier.out_proj", "classifier.dense", "tanh"),
    "ForMultipleChoice": Head("classify", "classifier", "roberta.pooler.dense", "tanh", outputs=1),
    "ForTokenClassification": TAG,
    "ForQuestionAnswering": ANSWER,
}
ROBERTA = with_heads(BODY, HEADS)
XLM_ROBERTA = with_heads(replace(BODY, architecture="XLMRobertaModel"), HEADS)
