"""Which tasks an encoder has, and each one set up from the caller's options and the checkpoint's files."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from uwaga.checkpoint import Checkpoint, files
from uwaga.engine import EncoderEngine
from uwaga.errors import UwagaError, whole
from uwaga.results import Ranked
from uwaga.tasks.answering import Answering
from uwaga.tasks.classification import ENTAILMENT, ImageClassification, TextClassification, ZeroShot, find
from uwaga.tasks.embedding import ImageEmbedding, TextEmbedding
from uwaga.tasks.encoding import OnError, Task, check_on_error, results, run
from uwaga.tasks.filling import Filling
from uwaga.tasks.judging import Judging, reads_chats
from uwaga.tasks.labels import Activation, identity, read_labels, sigmoid, softmax, stated_activation
from uwaga.tasks.modules import Recipe, read_recipe
from uwaga.tasks.passages import Framer, checked
from uwaga.tasks.prompts import Reader, is_conversation
from uwaga.tasks.ranking import Ranker, Scoring, by_similarity, rank
from uwaga.tasks.tagging import Tagging
from uwaga.text import Tokenizer
from uwaga.text.pipeline import PipelineTokenizer

if TYPE_CHECKING:
    from uwaga.images import Preparation


class Encoder:
    """A file is read by the first task that needs it, so one that is not supported leaves the other tasks working."""

    def __init__(self, engine: EncoderEngine, source: Checkpoint, tokenizer: Tokenizer | None) -> None:
        self.engine, self._source = engine, source
        config = self.config = source.config
        self.reader = Reader(tokenizer, config.vocabulary, config.context)
        kind, outputs = (config.head.kind, config.head.outputs) if config.head else (None, 0)
        self.labels = read_labels(source.settings, outputs) if kind in ("classify", "tag") else ()
        self._crosses = kind == "classify" and outputs == 1  # a cross-encoder
        has = {
            "embed": config.encoder is None,
            "rerank": not config.image and (self._crosses or kind in (None, "fill")),
            "zero-shot": not config.image and kind == "classify" and find(self.labels, ENTAILMENT) is not None,
        }
        self.tasks = frozenset([*([kind] if kind else []), *filter(has.get, has)])

    def embed(self, given: Any, prompt: object, normalize: object, truncate: object, on_error: OnError) -> Any:
        recipe, normalize = self._recipe, _flag("normalize", normalize)
        task: Task[Any]
        if not self.config.image:
            text = (
                recipe.default_prompt if prompt is None else recipe.prompts.get(name := checked(prompt, "prompt"), name)
            )
            task = TextEmbedding(self._framer, recipe, text, normalize, bool(_flag("truncate", truncate)))
        elif prompt is not None or truncate:
            raise UwagaError("prompt and truncate are for text, and this model reads images; leave them out")
        else:
            task = ImageEmbedding(self.images, recipe, normalize)
        return run(self.engine, task, given, on_error)

    def classify(
        self, given: Any, labels: object, top: object, multi_label: object, template: object, on_error: OnError
    ) -> Any:
        top, multi_label = _top(top), _flag("multi_label", multi_label)
        task: Task[Any]
        if labels is not None:
            task = ZeroShot(self._framer, self.labels, labels, template, bool(multi_label), top)
        elif template is not None:
            raise UwagaError("template is for zero-shot classification; give labels too, or leave it out")
        else:
            stated = self._activation
            activation = sigmoid if multi_label else stated
            if multi_label is False and len(self.labels) > 1 and stated is not identity:
                activation = softmax
            if self.config.image:
                task = ImageClassification(self.images, self.labels, activation, top)
            elif self._crosses:
                task = Judging(self._framer, self.config, self.labels, activation)
                if is_conversation(given):  # one input, though it is a list
                    check_on_error(on_error)
                    return next(results(self.engine, task, [given], on_error, name=None))
            else:
                task = TextClassification(self._framer, self.labels, activation, top)
        return run(self.engine, task, given, on_error)

    def fill(self, given: Any, top: object, on_error: OnError) -> Any:
        return run(self.engine, Filling(self._framer, _top(top) or self.config.vocabulary), given, on_error)

    def tag(self, given: Any, on_error: OnError) -> Any:
        return run(self.engine, Tagging(self._framer, self.labels), given, on_error)

    def answer(self, question: Any, context: object, on_error: OnError) -> Any:
        if context is None and isinstance(question, str):
            raise UwagaError("a question needs a context: the text that holds the answer")
        if context is not None and not isinstance(question, str):
            raise UwagaError("with a context, give one question as a string; or give a list of (question, context)")
        return run(self.engine, Answering(self._framer), question if context is None else (question, context), on_error)

    def rerank(self, query: object, passages: object, top: object, on_error: OnError) -> list[Ranked]:
        query, top = checked(query, "the query"), _top(top)
        ranker: Ranker
        if self._crosses and reads_chats(self._framer, self.config):
            judging = Judging(self._framer, self.config, self.labels, self._activation, query)
            ranker = judging, lambda labels: labels[0].score
        elif self._crosses:
            ranker = Scoring(self._framer, query, self._activation), float
        else:
            ranker = by_similarity(self.engine, self._framer, self._recipe, query)
        return rank(self.engine, ranker, passages, top, on_error)

    @cached_property
    def images(self) -> "Preparation":
        from uwaga.images import Preparation

        assert self.config.image
        return Preparation.of(self._source.side_files, self.config.image)

    @cached_property
    def _framer(self) -> Framer:
        if not isinstance(tokenizer := self.reader.need_tokenizer(), PipelineTokenizer):
            raise UwagaError("this task needs a tokenizer.json; transformers' save_pretrained can write one")
        return Framer(tokenizer, self.config)

    @cached_property
    def _recipe(self) -> Recipe:
        """An image's vector is the one that its family's classifier reads."""
        pooling = "cls" if self.config.image and not self.config.stages else "mean"
        return read_recipe(self._source.side_files, Recipe(self.config.hidden_width, self.config.context, (pooling,)))

    @cached_property
    def _activation(self) -> Activation:
        sentence = files.parse_side(self._source.side_files, files.SENTENCE)
        return stated_activation(self._source.settings, sentence, len(self.labels))


def _flag(name: str, value: object) -> bool | None:
    if value is not None and not isinstance(value, bool):
        raise UwagaError(f"{name} must be True or False, not {value!r:.60}")
    return value


def _top(top: object) -> int | None:
    return None if top is None else whole("top", top, 1)
