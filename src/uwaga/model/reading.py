"""The calls of a model that reads text or images, and writes none.

An iterator gives a generator of single results, and is read only a little ahead. With `on_error`, a broken input calls
that function with its error, its result is None, and the rest are finished.
"""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from uwaga.model.base import Base
from uwaga.results import Label, Ranked, Span
from uwaga.tasks.encoder import Encoder
from uwaga.tasks.encoding import OnError
from uwaga.tasks.filling import Filled

if TYPE_CHECKING:
    from PIL.Image import Image

Result = TypeVar("Result")
Lazy: TypeAlias = Generator[Result, None, None]
Picture: TypeAlias = "os.PathLike[str] | bytes | Image"
Pair: TypeAlias = tuple[str, str]
Vectors: TypeAlias = NDArray[np.float32]


class EmbedOptions(TypedDict, total=False):
    prompt: str | None
    normalize: bool | None
    truncate: bool


class ClassifyOptions(TypedDict, total=False):
    labels: Sequence[str] | None
    top: int | None
    multi_label: bool | None
    template: str | None


class Reading(Base):
    labels: tuple[str, ...] = ()
    """The names of a classifier's or a tagger's labels, in the order of their ids."""
    _encoder: Encoder  # only if the model has any of these tasks

    @overload
    def embed(self, texts: "str | Picture", **options: Unpack[EmbedOptions]) -> Vectors: ...
    @overload
    def embed(self, texts: list[Any], **options: Unpack[EmbedOptions]) -> Vectors: ...
    @overload
    def embed(self, texts: Iterator[Any], **options: Unpack[EmbedOptions]) -> Lazy[Vectors]: ...
    @overload
    def embed(
        self,
        texts: Any,
        prompt: str | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
        *,
        on_error: OnError = None,
    ) -> Any: ...
    def embed(
        self,
        texts: Any,
        prompt: str | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
        *,
        on_error: OnError = None,
    ) -> Any:
        """A float32 vector for a text or an image, and one array for a list, where a broken input's row is NaN.

        prompt: the name of one of the checkpoint's prompts, or else a text to put before each.
        normalize: whether vectors have length 1; by default as the checkpoint says.
        truncate: read only the start of a long text, and not all of it in windows.
        """
        return self._reading("embed").embed(texts, prompt, normalize, truncate, on_error)

    @overload
    def classify(self, x: "str | Pair | Picture", **options: Unpack[ClassifyOptions]) -> list[Label]: ...
    @overload
    def classify(self, x: list[Any], **options: Unpack[ClassifyOptions]) -> list[list[Label]]: ...
    @overload
    def classify(self, x: Iterator[Any], **options: Unpack[ClassifyOptions]) -> Lazy[list[Label]]: ...
    @overload
    def classify(
        self,
        x: Any,
        labels: Sequence[str] | None = None,
        top: int | None = None,
        multi_label: bool | None = None,
        template: str | None = None,
        *,
        on_error: OnError = None,
    ) -> Any: ...
    def classify(
        self,
        x: Any,
        labels: Sequence[str] | None = None,
        top: int | None = None,
        multi_label: bool | None = None,
        template: str | None = None,
        *,
        on_error: OnError = None,
    ) -> Any:
        """`Label`s for a text, a pair of texts or an image, best first. A reward model also takes a list of messages.

        labels: your own, for a model of entailment, which is asked about each in `template`: "This example is {}."
        multi_label: whether each label is judged by itself; by default as the checkpoint says.
        """
        encoder = self._reading("classify")
        if labels is not None:
            self._begin("zero-shot", "leave out labels, or choose a model that has a label named entailment")
        return encoder.classify(x, labels, top, multi_label, template, on_error)

    @overload
    def fill(self, text: str, top: int | None = 5) -> Filled: ...
    @overload
    def fill(self, text: list[str], top: int | None = 5) -> list[Filled]: ...
    @overload
    def fill(self, text: Iterator[str], top: int | None = 5) -> Lazy[Filled]: ...
    @overload
    def fill(self, text: Any, top: int | None = 5, *, on_error: OnError = None) -> Any: ...
    def fill(self, text: Any, top: int | None = 5, *, on_error: OnError = None) -> Any:
        """The likeliest words for [MASK], as `Label`s. A text with several masks gives a list for each."""
        return self._reading("fill").fill(text, top, on_error)

    @overload
    def tag(self, text: str) -> list[Span]: ...
    @overload
    def tag(self, text: list[str]) -> list[list[Span]]: ...
    @overload
    def tag(self, text: Iterator[str]) -> Lazy[list[Span]]: ...
    @overload
    def tag(self, text: Any, *, on_error: OnError = None) -> Any: ...
    def tag(self, text: Any, *, on_error: OnError = None) -> Any:
        """A text's entities, as `Span`s of whole words."""
        return self._reading("tag").tag(text, on_error)

    @overload
    def answer(self, question: str, context: str) -> Span: ...
    @overload
    def answer(self, question: list[Pair]) -> list[Span]: ...
    @overload
    def answer(self, question: Iterator[Pair]) -> Lazy[Span]: ...
    @overload
    def answer(self, question: Any, context: str | None = None, *, on_error: OnError = None) -> Any: ...
    def answer(self, question: Any, context: str | None = None, *, on_error: OnError = None) -> Any:
        """The `Span` of the context that answers the question. Several go in as pairs of the two."""
        return self._reading("answer").answer(question, context, on_error)

    def rerank(
        self, query: str, passages: Iterable[str], top: int | None = None, *, on_error: OnError = None
    ) -> list[Ranked]:
        """The index and score of each passage, best first. A broken one that goes to `on_error` is left out."""
        return self._reading("rerank").rerank(query, passages, top, on_error)

    def _reading(self, task: str) -> Encoder:
        self._begin(task)
        return self._encoder
