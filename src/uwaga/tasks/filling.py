"""The likeliest words for each mask in a text (Devlin et al. 2019)."""

import re
from bisect import bisect_left
from typing import Any

import numpy as np

from uwaga.errors import UwagaError
from uwaga.results import Label
from uwaga.tasks.encoding import Floats, Job, Task
from uwaga.tasks.labels import softmax
from uwaga.tasks.passages import Framer, checked
from uwaga.tasks.windows import shares, windows
from uwaga.text.words import Split

MASK = "[MASK]"
MAX_MASKS = 256  # each has a logit for every word of the vocabulary

Filled = list[Label] | list[list[Label]]


class Filling(Task[Filled]):
    doing = "Filling"
    at_once = 64

    def __init__(self, framer: Framer, top: int) -> None:
        self.framer, self._top = framer, top
        if (own := framer.tokenizer.mask) is None:
            raise UwagaError("the tokenizer has no mask token; name it as mask_token in tokenizer_config.json")
        self._mask = re.compile(f"{re.escape(MASK)}|{re.escape(own)}")

    def job(self, given: Any, *splits: Split) -> Job[Filled]:
        parts, framer = self._mask.split(checked(given)), self.framer
        if len(parts) == 1:
            raise UwagaError(f"the text has no {MASK}; put one where a word is missing")
        if len(parts) > MAX_MASKS + 1:
            raise UwagaError(f"the text has {len(parts) - 1:,} masks, over the limit of {MAX_MASKS}; give it in parts")
        ids, masks = framer.tokenizer.split_masked(parts)
        spans, passages = windows(len(ids), framer.room), []
        for window, share in zip(spans, shares(spans), strict=True):
            if own := masks[bisect_left(masks, share.start) : bisect_left(masks, share.stop)]:
                passages.append(framer.one(ids[window], [framer.start + at - window.start for at in own]))
        return passages, _joined

    def reduce(self, rows: Floats) -> list[list[Label]]:
        return [self._best(softmax(row)[: self.framer.tokenizer.size]) for row in rows]  # the rest has no spelling

    def _best(self, chances: Floats) -> list[Label]:
        best = np.argpartition(chances, -min(self._top, len(chances)))[-self._top :].tolist()
        best.sort(key=lambda token: (-chances[token], token))
        words = (self.framer.tokenizer.spell([token]) for token in best)
        return [Label(word.strip() or word, float(chances[token])) for word, token in zip(words, best, strict=True)]


def _joined(parts: list[list[list[Label]]]) -> Filled:
    masks = [labels for part in parts for labels in part]
    return masks[0] if len(masks) == 1 else masks
