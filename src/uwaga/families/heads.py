"""The head of a network that only reads. The class in config.json's `architectures` says which one a checkpoint has."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from uwaga.config import Activation, Config, HeadConfig, HeadKind, LearnedPositions
from uwaga.errors import whole
from uwaga.families.family import Family, Settings

CLASSIFIER = "ForSequenceClassification"
LONGEST_READ = 8192  # tokens. A classifier holds a whole text in one step, so it cannot have a decoder's context


@dataclass(frozen=True)
class Head:
    """Its modules, by their whole names in a checkpoint."""

    kind: HeadKind
    output: str
    transform: str | None = None
    activation: Activation | None = None  # after the transform; None is that of the blocks
    norm: str | None = None
    tied_bias: str | None = None  # where the output's bias lies when its matrix is the embedding
    outputs: int | None = None  # None is the number of labels
    bias: bool = True
    last: bool = False

    def config(self, settings: Settings, body: Config) -> Config:
        labels = settings.get("id2label")
        count = (
            len(labels) if isinstance(labels, dict) else settings.size("num_labels", settings.size("_num_labels", 2))
        )
        outputs = (
            body.vocabulary
            if self.kind == "fill"
            else self.outputs or count or settings.refuse("id2label", "one label or more")
        )
        activation = self.transform and (self.activation or (body.feed_forward and body.feed_forward.activation))
        tied = self.kind == "fill" and settings.flag("tie_word_embeddings", True)
        return replace(body, head=HeadConfig(self.kind, outputs, activation or None, self.bias, self.last), tied=tied)

    def names(self, tied: bool) -> dict[str, str]:
        modules = {"transform": self.transform, "transform_norm": self.norm}
        names = {
            f"{ours}.{kind}": f"{theirs}.{kind}"
            for ours, theirs in modules.items()
            if theirs
            for kind in ("weight", "bias")
        }
        bias = {"head_bias": (tied and self.tied_bias) or f"{self.output}.bias"} if self.bias else {}
        return names | {"head.weight": f"{self.output}.weight"} | bias


TAG, ANSWER = Head("tag", "classifier"), Head("answer", "qa_outputs", outputs=2)
SCORE = Head("classify", "score", bias=False, last=True)
POOLED = Head("classify", "classification_head.out_proj", "classification_head.dense", "tanh", last=True)


def stem_of(architecture: str) -> str:
    """A class's name without its head, as in GPT2 or Llama."""
    return re.sub(r"(For[A-Z]\w*|(LMHead)?Model)$", "", architecture)


def classifying(writer: Family, settings: Settings, head: Head = SCORE, **usual: int) -> Family:
    """A family that generates, with a head in place of its vocabulary's if the settings name that class."""
    if not settings.architecture(writer.architecture).endswith(CLASSIFIER):
        return writer

    def config(settings: Settings) -> Config:
        body, key = writer.config(settings), "decoder_start_token_id"
        start = settings.get(key, writer.generation.get(key)) if body.encoder else 0
        context = body.context if isinstance(body.positions, LearnedPositions) else min(body.context, LONGEST_READ)
        return replace(
            head.config(Settings({**usual, **settings.values}), body),
            generates=False,
            context=context,
            start=whole(f"config.json's {key}", start, 0, body.vocabulary - 1),
        )

    name = stem_of(writer.architecture) + CLASSIFIER
    return replace(writer, architecture=name, config=config, outside=head.names(tied=False))


def with_heads(body: Family, heads: Mapping[str, Head]) -> Callable[[Settings], Family]:
    """`heads` go by the ending of the class's name. `body` has the class with none, whose name ends in Model."""
    stem = body.architecture.removesuffix("Model")

    def family(settings: Settings) -> Family:
        name = settings.architecture(body.architecture)
        ending = next((each for each in heads if name.endswith(each)), None)
        if ending is None:
            if not name.endswith("Model") or name.endswith("LMHeadModel"):
                settings.refuse("architectures", ", ".join(stem + each for each in ("Model", *heads)))
            return replace(body, bare=True)
        head, tied = heads[ending], settings.flag("tie_word_embeddings", True)
        twin = [re.escape(f"{head.output}.bias" if tied else head.tied_bias)] if head.tied_bias else []
        return replace(
            body,
            architecture=stem + ending,
            config=lambda settings: head.config(settings, body.config(settings)),
            outside=head.names(tied),
            ignored="|".join([body.ignored, *twin * tied]),
        )

    return family
