"""Direct preference optimisation (Rafailov et al. 2023).

A reply's score is kl * log(its probability / its probability under the reference).
"""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from uwaga.errors import UwagaError
from uwaga.tasks.judging import fitted
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.policy import Policy, logprobs
from uwaga.training.objectives.preferences import SIDES, Comparing, check_different, preference_in
from uwaga.training.objectives.task import Dropped, Example, Setup, Values


@dataclass(frozen=True)
class Pairs(Lesson):
    lengths: list[int]  # of the replies: a chosen one, then its rejected one


class Dpo(Comparing, Policy):
    name = "dpo"
    writes = tuple(SIDES)
    usual_terms: ClassVar[Values] = {"kl": 0.1}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not self.kl:
            raise UwagaError("--kl scales all of dpo's scores, so it must be above 0")

    def examples(self, values: Values) -> Iterator[Example]:
        messages, sides = preference_in(values)
        prompt, replies = self.prompt_ids(messages), [self.reply_ids(messages, each) for each in sides]
        if not prompt or not all(replies):
            raise Dropped("as empty")
        if self.start is None:
            prompt, replies, cut = fitted(prompt, replies, self.limit, self.speller.tokenizer)
        else:
            cut = max(map(len, [prompt, *replies])) > self.limit
            prompt, replies = self.fitting(prompt), [each[: self.limit] for each in replies]
        check_different(replies[0], replies[1], cut)
        yield Example([prompt, *replies], cut)

    def size(self, parts: Sequence[Sized]) -> int:
        return len(parts[0]) + sum(map(len, parts)) - (2 if self.start is None else 0)

    def lesson(self, examples: Stored, picks: Sequence[int], seed: int | None) -> Lesson:
        rows = [examples.parts(int(index), seed) for index in picks]
        replies = [reply for _, *sides in rows for reply in sides]
        lesson = self.replying([prompt for prompt, *sides in rows for _ in sides], replies)
        return Pairs(lesson.batch, lesson.targets, len(picks), list(map(len, replies)))

    def scores(self, network: Any, lesson: Lesson) -> Tensor:
        """The reference reads the very same batch, so that at first the two cancel to the bit."""
        assert isinstance(lesson, Pairs)
        gains = -self.referred(lesson) + logprobs(network, lesson)
        return self.kl * torch.stack([each.sum() for each in gains.split(lesson.lengths)]).view(-1, 2)

    def shown(self, examples: Stored) -> tuple[str, str]:
        prompt, chosen, rejected = map(self.spelled, examples.parts(0, None))
        return prompt, f"{chosen} rather than {rejected}"
