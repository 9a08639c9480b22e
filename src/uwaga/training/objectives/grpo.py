"""Group relative policy optimisation (Shao et al. 2024): a reply is measured against the others to its prompt."""

from typing import Any

import torch
from torch import Tensor

from uwaga.errors import UwagaError
from uwaga.training.objective import Lesson
from uwaga.training.objectives.policy import logprobs
from uwaga.training.objectives.rewarded import TERMS, Practice, Replies, Rewarded, standardised
from uwaga.training.objectives.task import Setup


class Grpo(Rewarded):
    name = "grpo"
    usual_terms = TERMS | {"kl": 0.04, "samples": 8, "minibatches": 1}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.terms["samples"] < 2:
            raise UwagaError("grpo compares the replies to one prompt, so --samples must be at least 2")

    def appraise(self, replies: Replies, seed: int) -> None:
        groups = torch.tensor([each.reward for each in replies], dtype=torch.float64).view(-1, self.terms["samples"])
        for reply, advantage in zip(replies, standardised(groups).flatten().tolist(), strict=True):
            reply.marks["advantages"] = torch.full_like(reply.sampled, advantage)

    def loss(self, network: Any, lesson: Lesson, smoothing: float = 0.0) -> Tensor:
        assert isinstance(lesson, Practice)
        loss = self.policy_loss(own := logprobs(network, lesson, self.temperature), lesson)
        if not self.kl:
            return loss
        gaps = lesson.marks["reference"] - own
        return loss + self.kl * (gaps.expm1() - gaps).sum()  # an estimate of the divergence that is never negative
