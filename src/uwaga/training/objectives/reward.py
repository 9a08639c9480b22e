"""A reward model: one score for a prompt and a reply, learned from which of two people chose (Ziegler et al. 2019)."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from uwaga.checkpoint import Checkpoint, Refit
from uwaga.checkpoint.refit import with_head
from uwaga.families.heads import CLASSIFIER
from uwaga.ops.passages import Passage, laid_out
from uwaga.progress import note
from uwaga.tasks.judging import RAW_SCORES, exchanges, said
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.heads import headed
from uwaga.training.objectives.preferences import Comparing, check_different, preference_in
from uwaga.training.objectives.task import Example, Setup, Values


class Reward(Comparing):
    name = "reward"
    usual_length = 1024

    def __init__(self, setup: Setup) -> None:
        head = setup.source.config.head
        if head and (head.kind, head.outputs) == ("classify", 1):
            note("The model keeps its head, which gives one score.")
            source = headed(setup, CLASSIFIER)
        else:
            source = headed(setup, CLASSIFIER, ["reward"])
        super().__init__(replace(setup, source=source))
        self.source = Refit(source, RAW_SCORES | self._padding())
        self.room_beside(source.config.context - self.speller.framer.pair_room)

    @staticmethod
    def fits(source: Checkpoint) -> bool:
        return not source.config.image and with_head(source, CLASSIFIER) is not None

    def examples(self, values: Values) -> Iterator[Example]:
        (chosen, rejected), cut = exchanges(self.speller.framer, self.source.config, *preference_in(values), self.limit)
        check_different(chosen, rejected, cut)
        yield Example([chosen.tokens, chosen.types, rejected.tokens, rejected.types], cut)

    def size(self, parts: Sequence[Sized]) -> int:
        return sum(map(len, parts[::2])) * (2 if self.source.config.encoder else 1)

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        parts = [each.tolist() for index in picks for each in examples.parts(int(index), seed)]
        config, passages = self.source.config, list(map(Passage, parts[::2], parts[1::2]))
        batch = laid_out(passages, config, "head").batch(config, torch.device("cpu"), None)
        return Lesson(batch, torch.zeros(len(picks), dtype=torch.long), len(picks))

    def scores(self, network: Any, lesson: Lesson) -> Tensor:
        scores: Tensor = network.logits(lesson.batch).view(-1, 2)
        return scores

    def shown(self, examples: Stored) -> tuple[str, str]:
        chosen, _, rejected, _ = examples.parts(0, None)
        return self.spelled(chosen), f"a higher score than for {self.spelled(rejected)}"

    def _padding(self) -> dict[str, int | None]:
        """transformers reads a decoder's last token that is not padding, so padding must not close a conversation."""
        config, pad = self.source.config, self.speller.framer.tokenizer.pad_id
        if config.encoder or not (config.head and config.head.last):
            return {}
        framer, probe = self.speller.framer, ([said("user", "Hello")], [said("assistant", "Hi")])
        (passage,), _ = exchanges(framer, config, *probe, config.context)
        return {"pad_token_id": None if pad == passage.tokens[-1] or (pad or 0) >= config.vocabulary else pad}
