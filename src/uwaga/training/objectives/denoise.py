"""Restoring spans cut out of a text: the spans alone (Raffel et al. 2020), or the whole text (Lewis et al. 2020)."""

from collections.abc import Sequence, Sized
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uwaga.errors import UwagaError
from uwaga.text.learning import SENTINELS
from uwaga.training.corpus import Ids, Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.batches import rewriting
from uwaga.training.objectives.seq2seq import ends_of, is_encoder_decoder
from uwaga.training.objectives.task import Setup, TextTask, generator

T5_SHARE, BART_SHARE = 0.15, 0.3  # of the tokens that are cut out
SPAN = 3  # their mean length


class Denoise(TextTask):
    """A tokenizer with T5's sentinels gets T5's way, and one with a mask token gets BART's."""

    name = "denoise"
    fits = staticmethod(is_encoder_decoder)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._start, self._closing = ends_of(self)
        self._sentinels, self._mask = self._known(SENTINELS), self._known(["<mask>"]) or self._known(["[MASK]"])
        if not self._sentinels and not self._mask:
            raise UwagaError("the model has no embedding for <extra_id_0> or <mask> to mark a gap; choose another")
        self.room = self.room_beside(len(self.speller.before) + len(self._closing))

    def size(self, parts: Sequence[Sized]) -> int:
        length = len(parts[0])
        spans, frame = self._spans(length), len(self.speller.before) + len(self.speller.after)
        source = length - self._noise(length) + spans + frame
        target = self._noise(length) + spans if self._sentinels else len(self.speller.before) + length
        return source + target + len(self._closing)

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        (texts,) = examples.columns(picks, seed)
        pairs = [self._noised(text, generator(seed, index)) for text, index in zip(texts, picks, strict=True)]
        return rewriting([source for source, _ in pairs], [target for _, target in pairs], self._start)

    def _noised(self, text: Ids, random: np.random.Generator) -> tuple[Ids, Ids]:
        starts, gone = _gaps(len(text), self._noise(len(text)), self._spans(len(text)), random)
        marks, source = self._sentinels[: len(starts)] or self._mask, text.copy()
        source[starts] = marks
        kept = ~gone
        kept[starts] = True
        if self._sentinels:
            target = np.insert(text[gone], gone.cumsum()[starts] - 1, marks)
        else:
            target = np.insert(text, 0, self.speller.before)
        return self.framed(source[kept]), np.append(target, self._closing).astype(np.int32)

    def _noise(self, length: int) -> int:
        return max(1, round(length * (T5_SHARE if self._sentinels else BART_SHARE)))

    def _spans(self, length: int) -> int:
        return min(max(1, round(self._noise(length) / SPAN)), len(self._sentinels) or length)

    def _known(self, names: Sequence[str]) -> list[int]:
        """Their ids, up to the first that the model lacks."""
        ids = (min(self.speller.tokenizer.controls_among([name]), default=-1) for name in names)
        return list(takewhile(range(self.source.config.vocabulary).__contains__, ids))


def _gaps(length: int, noise: int, spans: int, random: np.random.Generator) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Where each span starts, and which tokens lie in one. No two touch."""
    earlier = np.concatenate([[0], 1 + np.sort(random.permutation(noise - 1)[: spans - 1])])  # noise, before each span
    clean = np.sort(random.permutation(length - noise + 1)[:spans])  # and other tokens
    gone = np.zeros(length, np.bool_)
    gone[np.arange(noise) + np.repeat(clean, np.diff(earlier, append=noise))] = True
    return earlier + clean, gone
