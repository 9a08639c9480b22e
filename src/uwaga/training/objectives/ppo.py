"""Proximal policy optimisation (Schulman et al. 2017), as InstructGPT has it (Ouyang et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uwaga.nn import Network
from uwaga.ops import Batch
from uwaga.training.corpus import Stored
from uwaga.training.objective import Lesson
from uwaga.training.objectives.rewarded import STEADY, TERMS, Practice, Replies, Rewarded, deviation, standardised
from uwaga.training.objectives.task import Setup, Task

TRACE = 0.95  # GAE's lambda. Rewards are not discounted
VALUE_WEIGHT = 0.1


def estimated_advantages(rewards: Sequence[float], values: Sequence[float], trace: float = TRACE) -> list[float]:
    """Generalised advantage estimation (Schulman et al. 2016) for one reply, after which nothing more is earned."""
    advantages, advantage, later = [], 0.0, 0.0
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantage, later = reward + later - value + trace * advantage, value
        advantages.append(advantage)
    return advantages[::-1]


class ValueHead(nn.Module):
    """What a reply will still earn. It starts at zero, which is the batch's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(1))

    def forward(self, hidden: Tensor) -> Tensor:
        return (functional.layer_norm(hidden.float(), self.weight.shape) * self.weight).sum(-1) + self.bias


@dataclass(frozen=True)
class Mixed(Practice):
    """With a pre-training text for each reply."""

    texts: Batch
    text_targets: Tensor


class Ppo(Rewarded):
    name = "ppo"
    usual_terms = TERMS | {"kl": 0.05, "samples": 1, "minibatches": 2, "pretrain": None, "pretrain_weight": 1.0}
    extras: ValueHead

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.extras = ValueHead(self.source.config.width)
        self._mix: tuple[Task, Stored] | None = None

    def mix_in(self, task: Task, texts: Stored) -> None:
        self._mix, self.terms["pretrain"] = (task, texts), texts.digest

    def held_out_loss(self, reward: float, divergence: float) -> float:
        return self.kl * divergence - reward

    def measured(self, network: Network, lesson: Lesson, learns: bool) -> dict[str, Tensor]:
        values = {"values": self.extras(network.hidden(lesson.batch))} if learns else {}
        return super().measured(network, lesson, learns) | values

    def appraise(self, replies: Replies, seed: int) -> None:
        """Rewards count in deviations from the batch's mean, so a reward of any size suits the value head."""
        penalties = [-self.kl * each.divergence.double() for each in replies]
        totals = torch.stack([own.sum() + each.reward for each, own in zip(replies, penalties, strict=True)])
        unit = deviation(totals) + STEADY if len(replies) > 1 else 1.0
        for reply, rewards in zip(replies, penalties, strict=True):
            rewards[-1] += reply.reward - totals.mean()
            rewards, values = rewards / unit, reply.marks["values"]
            reply.marks["returns"] = values + torch.tensor(estimated_advantages(rewards.tolist(), values.tolist()))
        advantages = standardised(torch.cat([each.marks["returns"] - each.marks["values"] for each in replies]))
        for reply, own in zip(replies, advantages.split([len(each.tokens) for each in replies]), strict=True):
            reply.marks["advantages"] = own
        if self._mix:
            self._choose_texts(replies, seed, *self._mix)

    def lesson(self, examples: Replies, picks: Sequence[int], seed: int | None) -> Practice:
        practice = super().lesson(examples, picks, seed)
        if not self._mix or seed is None:
            return practice
        task, texts = self._mix
        lesson = task.lesson(texts, [self._texts[index] for index in picks], seed)
        return Mixed(**vars(practice), texts=lesson.batch, text_targets=lesson.targets)

    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        assert isinstance(lesson, Practice)
        hidden = network.hidden(lesson.batch)
        loss = self.policy_loss(network.logprobs(hidden, lesson.targets, self.temperature), lesson)
        loss += VALUE_WEIGHT * functional.mse_loss(self.extras(hidden), lesson.marks["returns"], reduction="sum")
        if isinstance(lesson, Mixed):
            texts = replace(lesson.texts, recompute=lesson.batch.recompute)
            loss += self._text_weight * network.cross_entropy(texts, lesson.text_targets)
        return loss

    def _choose_texts(self, replies: Replies, seed: int, task: Task, texts: Stored) -> None:
        """The loss will be divided by the replies' tokens, and the texts' part is to be a mean over their own."""
        self._texts: list[int] = np.random.RandomState(seed).randint(len(texts.sizes), size=len(replies)).tolist()
        replies.sizes += texts.sizes[self._texts]
        share = sum(len(each.tokens) for each in replies) / task.lesson(texts, self._texts, seed).count
        self._text_weight: float = self.terms["pretrain_weight"] * share
