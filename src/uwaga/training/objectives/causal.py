"""Predicting each token from those before it (Radford et al. 2018)."""

from collections.abc import Sequence
from functools import cached_property

from uwaga.checkpoint import Checkpoint
from uwaga.data import Table
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import lesson_of
from uwaga.training.objectives.task import TextTask, is_decoder


class Causal(TextTask):
    """A row is a whole text, and ends in the end token. A text file is one that goes on."""

    name = "causal"
    overlap = 1
    fits = staticmethod(is_decoder)

    @staticmethod
    def leaning(source: Checkpoint, table: Table) -> int:
        return 1

    @property
    def opening(self) -> list[int]:
        return self.speller.before

    @property
    def closing(self) -> list[int]:
        return self.ends[:1]

    @cached_property
    def room(self) -> int:
        return self.limit

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        (texts,) = examples.columns(picks, seed)
        return lesson_of([each[:-1] for each in texts], [each[1:] for each in texts])
