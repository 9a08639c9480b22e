"""One vector for a text of any length, or for an image."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uwaga.errors import UwagaError
from uwaga.ops.batch import Passage
from uwaga.tasks.classification import IMAGES_AT_ONCE
from uwaga.tasks.encoding import Floats, Job, Task
from uwaga.tasks.modules import POOLING, Recipe, unit
from uwaga.tasks.passages import Framer, checked
from uwaga.tasks.windows import windows
from uwaga.text.words import Split

if TYPE_CHECKING:
    from uwaga.images import Preparation


class Embedding(Task[Floats]):
    doing = "Embedding"
    output = "hidden"

    def __init__(self, recipe: Recipe, normalize: bool | None) -> None:
        self._width, self._normalize, self._skipped = recipe.width, normalize, 0
        self._pools = [POOLING[mode] for mode in recipe.pooling]
        self._steps = recipe.steps[:-1] if normalize is not None and recipe.steps[-1:] == (unit,) else recipe.steps
        self._rows = (0,) if recipe.pooling == ("cls",) else None  # so that the engine hands over no others

    def reduce(self, rows: Floats) -> Floats:
        if first := self._skipped and min(self._skipped, len(rows) - 1):
            rows = rows[first:]
        if len(self._pools) == 1:
            return self._pools[0](rows, first)
        return np.concatenate([pool(rows, first) for pool in self._pools])

    def collect(self, results: Iterator[Floats | None], count: int) -> Floats:
        vectors = np.empty((count, self._width), np.float32)
        for at, vector in enumerate(results):
            vectors[at] = np.nan if vector is None else vector
        return vectors

    def _finish(self, pooled: list[Floats]) -> Floats:
        vector = pooled[0] if len(pooled) == 1 else np.asarray(np.mean(pooled, 0, np.float64), np.float32)
        for step in self._steps:
            vector = step(vector)
        if len(vector) > self._width:
            vector = vector[: self._width].copy()
        return unit(vector) if self._normalize else vector


class TextEmbedding(Embedding):
    def __init__(self, framer: Framer, recipe: Recipe, prompt: str, normalize: bool | None, truncate: bool) -> None:
        """`prompt` is the text that goes before each."""
        super().__init__(recipe, normalize)
        self.framer, self._prompt, self._lower_case, self._truncate = framer, prompt, recipe.lower_case, truncate
        self._room = framer.room_in(recipe.limit)
        self._lead = framer.tokenizer.split([*self.texts("")])[0].ids if prompt else []
        if len(self._lead) > self._room // 2:
            raise UwagaError(
                f"the prompt has {len(self._lead):,} tokens, but at most {self._room // 2} fit; shorten it"
            )
        if prompt and not recipe.pools_prompt:
            self._skipped, self._rows = framer.start + len(self._lead), None

    def texts(self, given: Any) -> Sequence[str]:
        text = self._prompt + checked(given)
        return (text.lower() if self._lower_case else text,)

    def job(self, given: Any, *splits: Split) -> Job[Floats]:
        ids = splits[0].ids
        if len(ids) <= self._room or self._truncate:
            return (self.framer.one(ids[: self._room], self._rows),), self._finish
        # A prompt's closing space may have joined the first word.
        lead = next((at for at, token in enumerate(self._lead) if token != ids[at]), len(self._lead))
        prompt, text = ids[:lead], ids[lead:]
        spans = windows(len(text), self._room - lead)
        return (self.framer.one(prompt + text[window], self._rows) for window in spans), self._finish


class ImageEmbedding(Embedding):
    at_once = IMAGES_AT_ONCE

    def __init__(self, images: "Preparation", recipe: Recipe, normalize: bool | None) -> None:
        super().__init__(recipe, normalize)
        self._images = images

    def job(self, given: Any, *splits: Split) -> Job[Floats]:
        return [Passage((), rows=self._rows, pixels=self._images.pixels(given))], self._finish
