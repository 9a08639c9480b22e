"""A learner whose examples are its own replies. A step draws them, has them judged, and makes one update or several."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Any

import numpy as np
import torch

from uwaga.errors import UwagaError
from uwaga.training.learner import Learner, Report, Score, Slope
from uwaga.training.merging import merges
from uwaga.training.objectives.rewarded import CLIP, Replies, Reply, Rewarded
from uwaga.training.order import derived, shuffled, split
from uwaga.training.rollouts import Rollouts

HELD_OUT_SEED = 0  # every evaluation draws with the same random numbers
DOUBT = 2  # in standard errors of a difference between two evaluations
SAVED = 0.75  # of a prompt's activations, when its rows are shared


class Explorer(Learner):
    """`slope` ends before the first update and `update` makes them all, so a checkpoint never falls between two."""

    network: Any
    objective: Rewarded

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        task = self.objective
        self._samples, self._minibatches, self._reuse = (
            task.terms[name] for name in ("samples", "minibatches", "reuse")
        )
        self._count = self.recipe.batch_size * self._samples
        if self._count < (least := max(2, self._minibatches)):
            raise UwagaError(f"{task.name} needs {least} replies a step to compare; raise --batch-size or --samples")
        longest = task.limit + task.max_tokens
        self.rollouts = Rollouts(task.source, self.network, self._dtype, task.temperature, self._count, longest)

    def slope(self, examples: Any, picks: Sequence[int], seed: int, between: Callable[[], object]) -> Slope:
        between()
        task, began = self.objective, time.monotonic()
        replies = self._replies(examples, picks, self._samples, seed, between, learns=True)
        forward, seed = time.monotonic() - began, derived(seed, "step", *picks)
        tokens = int(replies.sizes.sum())
        task.appraise(replies, seed)
        orders = (shuffled(len(replies), derived(seed, "pass", each)) for each in range(self._reuse))
        first, *rest = (
            sorted(part.tolist()) for each in orders for part in np.array_split(each, self._minibatches) if len(part)
        )
        self._pending = replies, rest, seed
        task.ratios.clear()
        slope = super().slope(replies, first, seed, between)
        facts = _facts(replies, bool(task.kl)) | {"first_ratio_error": float((torch.cat(task.ratios) - 1).abs().max())}
        shown = replies[0]
        self.report = Report(
            facts, {"prompt": shown.question.prompt, "reply": shown.text, "reward": shown.reward}, tokens
        )
        return slope._replace(forward=forward)

    def update(self, slope: Slope, step: int, rate: float) -> None:
        (replies, rest, seed), first = self._pending, (step - 1) * self._minibatches * self._reuse + 1
        self.rollouts.stale = True
        super().update(slope, first, rate)
        for number, picks in enumerate(rest, first + 1):
            if not math.isfinite((slope := super().slope(replies, picks, seed, lambda: None)).norm):
                raise UwagaError(
                    f"the gradient is {slope.norm} in step {step:,}, so training stopped; start again with "
                    f"--overwrite and an --lr below {self.recipe.lr:.2g}"
                )
            super().update(slope, number, rate)
        clipped = float(((torch.cat(self.objective.ratios) - 1).abs() > CLIP).float().mean())
        self.report = self.report._replace(facts={**self.report.facts, "clipped": clipped})

    def score(self, examples: Any, parts: Iterable[Sequence[int]]) -> Score:
        """Of one reply to each prompt."""
        replies, picks = list[Reply](), list[int]()
        for part in parts:
            if len(picks := [*picks, *part]) >= self._count:  # the engine is faster with many at once
                replies, picks = replies + self._replies(examples, picks, 1, HELD_OUT_SEED), []
        replies += self._replies(examples, picks, 1, HELD_OUT_SEED) if picks else []
        facts = _facts(replies, bool(self.objective.kl))
        losses = [self.objective.held_out_loss(each.reward, float(each.divergence.sum())) for each in replies]
        return Score(fmean(losses), None, facts, DOUBT * pstdev(losses) * math.sqrt(2 / len(losses)))

    def _passes(self, examples: Replies, picks: Sequence[int]) -> Iterator[Sequence[int]]:
        sizes = examples.sizes.copy()
        for before, at in pairwise(picks if merges(self.network.config) else ()):
            if examples[at].prompt is examples[before].prompt:
                sizes[at] -= int(SAVED * len(examples[at].prompt))
        return split(picks, sizes, self.recipe.pass_tokens)

    @torch.no_grad()
    def _replies(
        self,
        examples: Any,
        picks: Sequence[int],
        samples: int,
        seed: int,
        between: Callable[[], object] = lambda: None,
        learns: bool = False,
    ) -> Replies:
        """Drawn, judged and measured."""
        task = self.objective
        rows = [task.asked(examples, index) for index in picks]
        prompts, seeds = [ids.tolist() for ids, _ in rows], [derived(seed, "reply", index) for index in picks]
        ends = {*task.ends, *task.closing[-1:]}
        drawn = self.rollouts.replies(prompts, seeds, samples, task.max_tokens, ends, task.start, task.continues)
        rows = [row for row in rows for _ in range(samples)]
        rewards = task.judge.rewards([question for _, question in rows], [each.text for each in drawn])
        replies = Replies(
            [
                Reply(question, prompt, np.array(each.tokens, np.int32), each.text, reward, torch.tensor(each.logprobs))
                for (prompt, question), each, reward in zip(rows, drawn, rewards, strict=True)
            ]
        )
        for part in self._passes(replies, range(len(replies))):
            between()
            with self._arithmetic():
                marks = task.measured(self.network, self._ready(task.lesson(replies, part, None)), learns)
            for name, values in marks.items():
                for index, own in zip(part, values.cpu().split([len(replies[at].tokens) for at in part]), strict=True):
                    replies[index].marks[name] = own
        return replies


def _facts(replies: Sequence[Reply], referred: bool) -> dict[str, float]:
    """Means over the replies."""
    divergence = {"kl": fmean(float(each.divergence.sum()) for each in replies)} if referred else {}
    return {
        "reward": fmean(each.reward for each in replies),
        **divergence,
        "length": fmean(len(each.tokens) for each in replies),
    }
