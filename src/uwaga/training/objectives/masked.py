"""Predicting the tokens that were hidden (Devlin et al. 2019)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from uwaga.checkpoint import Checkpoint
from uwaga.checkpoint.refit import with_head
from uwaga.errors import UwagaError
from uwaga.training.corpus import Ids, Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import UNSCORED, lesson_of
from uwaga.training.objectives.heads import headed
from uwaga.training.objectives.task import Setup, TextTask, generator

HIDDEN = 0.15  # of a text's tokens


class Masked(TextTask):
    name = "masked"
    head = "ForMaskedLM"
    masked, swapped = 0.8, 0.1  # of the hidden tokens; the rest stay as they are

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.source, tokenizer = headed(setup, self.head), self.speller.framer.tokenizer
        self._mask = min(tokenizer.controls_among([tokenizer.mask or ""]), default=-1)
        if not 0 <= self._mask < self.source.config.vocabulary:
            raise UwagaError("the tokenizer has no mask token; choose another, such as --tokenizer bpe")

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return with_head(source, Masked.head) is not None

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        (texts,) = examples.columns(picks, seed)
        pairs = [self._hide(text, generator(seed, index)) for text, index in zip(texts, picks, strict=True)]
        return lesson_of(*zip(*pairs, strict=True))

    def _hide(self, text: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        """The framed text with some tokens hidden, and the targets."""
        ids = self.framed(text)
        places = len(self.speller.before) + random.permutation(len(text))[: max(1, round(HIDDEN * len(text)))]
        targets = np.full_like(ids, UNSCORED)
        targets[places] = ids[places]
        fates, others = random.random(len(places)), self._words[random.integers(len(self._words), size=len(places))]
        shown = np.where(fates < self.masked + self.swapped, others, ids[places])
        ids[places] = np.where(fates < self.masked, self._mask, shown)
        return ids, targets

    @cached_property
    def _words(self) -> Ids:
        tokenizer = self.speller.framer.tokenizer
        every = np.arange(min(tokenizer.size, self.source.config.vocabulary), dtype=np.int32)
        return every[~np.isin(every, list(tokenizer.control_ids))]
