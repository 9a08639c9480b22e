"""Labels for a text, a pair or an image: the model's own, or any others through entailment (Yin et al. 2019)."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uwaga.errors import UwagaError
from uwaga.ops.batch import Passage
from uwaga.results import Label
from uwaga.tasks.encoding import Floats, Job, Task
from uwaga.tasks.labels import Activation, best_first, sigmoid, softmax
from uwaga.tasks.passages import Framer, checked, checked_pair
from uwaga.text.words import Split

if TYPE_CHECKING:
    from uwaga.images import Preparation

TEMPLATE = "This example is {}."
ENTAILMENT, CONTRADICTION = "entail", "contradict|no[nt].?entail"
IMAGES_AT_ONCE = 4  # in one chunk, so that the engine starts while the next are decoded


class Classification(Task[list[Label]]):
    doing = "Classifying"

    def __init__(self, labels: Sequence[str], activation: Activation, top: int | None) -> None:
        self._labels, self._activation, self._top = labels, activation, top

    def _finish(self, windows: list[Floats]) -> list[Label]:
        """Labels that do not compete apply if they do anywhere in a text."""
        logits = np.concatenate(windows, dtype=np.float64)
        anywhere = self._activation is sigmoid and len(self._labels) > 1
        return best_first(self._labels, self._activation(logits.max(0) if anywhere else logits.mean(0)), self._top)


class TextClassification(Classification):
    def __init__(self, framer: Framer, labels: Sequence[str], activation: Activation, top: int | None) -> None:
        super().__init__(labels, activation, top)
        self.framer = framer

    def texts(self, given: Any) -> Sequence[str]:
        return (
            checked_pair(given, "the first text", "the second text") if isinstance(given, tuple) else [checked(given)]
        )

    def job(self, given: Any, *splits: Split) -> Job[list[Label]]:
        first = splits[0].ids
        return self.framer.pair(first, splits[1].ids) if splits[1:] else self.framer.text(first), self._finish


class ImageClassification(Classification):
    at_once = IMAGES_AT_ONCE

    def __init__(self, images: "Preparation", labels: Sequence[str], activation: Activation, top: int | None) -> None:
        super().__init__(labels, activation, top)
        self._images = images

    def job(self, given: Any, *splits: Split) -> Job[list[Label]]:
        return [Passage((), pixels=self._images.pixels(given))], self._finish


class ZeroShot(Task[list[Label]]):
    """The text is the premise, and each label makes a hypothesis."""

    doing = "Classifying"

    def __init__(
        self, framer: Framer, own: Sequence[str], labels: object, template: object, apart: bool, top: int | None
    ) -> None:
        """`own` are the model's labels. `apart` judges each of `labels` by itself."""
        self.framer, self._labels, self._top = framer, _candidates(labels), top
        template = TEMPLATE if template is None else checked(template, "template")
        if template.count("{}") != 1:
            raise UwagaError(f"template needs one {{}} for the label, as in {TEMPLATE!r}")
        hypotheses = framer.tokenizer.split([template.replace("{}", label) for label in self._labels])
        self._hypotheses = [framer.known(each.ids) for each in hypotheses]
        self._yes, self._no = find(own, ENTAILMENT), None
        if apart or len(self._labels) == 1:
            self._no = int(not self._yes) if len(own) == 2 else find(own, CONTRADICTION)
            if self._no is None:
                raise UwagaError(
                    f"judging a label by itself needs a class named contradiction, but the model has {', '.join(own)}; "
                    "give two or more labels, without multi_label"
                )

    def texts(self, given: Any) -> Sequence[str]:
        return [checked(given, "with labels, the text")]

    def reduce(self, rows: Floats) -> float:
        return float(rows[0, self._yes]) - (0 if self._no is None else float(rows[0, self._no]))

    def job(self, given: Any, *splits: Split) -> Job[list[Label]]:
        premise, counts = splits[0].ids, []

        def passages() -> Iterable[Passage]:
            for hypothesis in self._hypotheses:
                counts.append(len(own := list(self.framer.pair(premise, hypothesis))))
                yield from own

        def finish(logits: list[float]) -> list[Label]:
            firsts = np.cumsum(counts) - counts
            if self._no is None:
                return best_first(self._labels, softmax(np.add.reduceat(logits, firsts) / counts), self._top)
            return best_first(self._labels, sigmoid(np.maximum.reduceat(logits, firsts)), self._top)

        return passages(), finish


def find(labels: Sequence[str], pattern: str) -> int | None:
    return next((at for at, label in enumerate(labels) if re.match(pattern, label, re.IGNORECASE)), None)


def _candidates(labels: object) -> list[str]:
    if isinstance(labels, str | bytes | Mapping) or not isinstance(labels, Iterable):
        raise UwagaError(f"labels must be a list of strings, such as ['sport', 'politics'], not {labels!r:.60}")
    names = [checked(label, "a label") for label in labels]
    if not names or not all(name.strip() for name in names):
        raise UwagaError("labels needs at least one label, and none may be blank")
    if len(set(names)) < len(names):
        raise UwagaError("labels has the same label twice, which would halve its score; give each once")
    return names
