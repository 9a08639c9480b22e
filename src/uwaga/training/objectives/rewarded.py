"""What PPO and GRPO share: rows of prompts, lessons made of the model's own replies, and the clipped loss."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from uwaga.data.names import TEXT_NAMES
from uwaga.errors import UwagaError
from uwaga.nn import Network
from uwaga.tasks.judging import flattened
from uwaga.training.corpus import Ids, Stored
from uwaga.training.judges import Question, judge_named
from uwaga.training.objective import Lesson
from uwaga.training.objectives.policy import Policy
from uwaga.training.objectives.preferences import ASKING, prompt_in
from uwaga.training.objectives.task import Dropped, Example, Setup, Values

CLIP = 0.2  # how far a token's probability may move from the one that it was sampled with, and still gain
STEADY = 1e-4  # added to a deviation before dividing by it
USUAL_TOKENS = 128
ANSWER = {"answer": ("solution", "reference")}
TERMS = {"reward": None, "max_tokens": None, "temperature": 1.0, "reuse": 1}


@dataclass
class Reply:
    question: Question
    prompt: Ids
    tokens: Ids
    text: str
    reward: float
    sampled: Tensor  # each token's log-probability, as the engine drew it
    marks: dict[str, Tensor] = field(default_factory=dict)  # what else the task finds out about each token

    @property
    def divergence(self) -> Tensor:
        """Of each token from the reference. Its sum over a reply is an estimate of the KL divergence."""
        return self.sampled - self.marks.get("reference", self.sampled)


class Replies(list[Reply]):
    """As examples to learn from. The samples of one prompt lie together."""

    digest = ""

    def __init__(self, replies: Sequence[Reply]) -> None:
        super().__init__(replies)
        self.sizes = np.array([len(each.prompt) + len(each.tokens) for each in replies], np.int32)


@dataclass(frozen=True)
class Practice(Lesson):
    sampled: Tensor
    marks: dict[str, Tensor]


def standardised(values: Tensor) -> Tensor:
    """Along the last dimension."""
    return (values - values.mean(-1, keepdim=True)) / (deviation(values) + STEADY)


def deviation(values: Tensor) -> Tensor:
    return values.std(-1, correction=int(values.shape[-1] > 1), keepdim=True)


def clipped_loss(ratios: Tensor, advantages: Tensor) -> Tensor:
    """Of each token (Schulman et al. 2017, equation 7)."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages)


class Rewarded(Policy):
    forms = tuple(form | ANSWER for form in (*ASKING, {"text": TEXT_NAMES}, ASKING[1]))
    conversations = ("prompt",)
    refuses = (*Policy.refuses, "smoothing")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        context = self.source.config.context
        self.terms["max_tokens"] = self.max_tokens = self.terms["max_tokens"] or min(USUAL_TOKENS, context // 2)
        if self.max_tokens >= context:
            raise UwagaError(f"--max-tokens is {self.max_tokens:,}, but the model's context is {context:,}; lower it")
        self.limit = min(self.limit, context - self.max_tokens if self.start is None else context)  # of a prompt
        self.continues = self.start is None and not self.chats  # whether a reply goes on with its prompt's text
        self.temperature: float = self.terms["temperature"]
        self.ratios: list[Tensor] = []  # of the tokens in the lessons since this was last emptied

    @abstractmethod
    def appraise(self, replies: Replies, seed: int) -> None:
        """Adds the marks that the loss needs, the advantages among them."""

    def held_out_loss(self, reward: float, divergence: float) -> float:
        """It chooses the best model."""
        return -reward

    def begin(self, network: Network) -> None:
        answered = "answer" in self.setup.data.columns
        self.judge = judge_named(self.terms["reward"], network.embedding.weight.device, self.continues, answered)
        self.terms["reward"] = self.judge.identity
        super().begin(network)

    def examples(self, values: Values) -> Iterator[Example]:
        messages = prompt_in(values)
        if not (ids := self.prompt_ids(messages)):
            raise Dropped("as empty")
        question = Question(messages, not isinstance(values.get("prompt"), list | tuple), values.get("answer"))
        stored = list(json.dumps(question, default=str).encode())
        yield Example([self.fitting(ids), stored], len(ids) > self.limit)

    def asked(self, examples: Stored, index: int) -> tuple[Ids, Question]:
        prompt, stored = examples.parts(index, None)
        return prompt, Question(*json.loads(bytes(stored.tolist())))

    def size(self, parts: Sequence[Sized]) -> int:
        return len(parts[0]) + self.max_tokens

    def prompt(self, values: Values) -> Values:
        return {"prompt": flattened(prompt_in(values))}

    def lesson(self, examples: Replies, picks: Sequence[int], seed: int | None) -> Practice:
        replies = [examples[index] for index in picks]
        lesson = self.replying([each.prompt for each in replies], [each.tokens for each in replies])
        marks = {name: torch.cat([each.marks[name] for each in replies]) for name in replies[0].marks}
        return Practice(
            lesson.batch, lesson.targets, lesson.count, torch.cat([each.sampled for each in replies]), marks
        )

    def measured(self, network: Network, lesson: Lesson, learns: bool) -> dict[str, Tensor]:
        """The marks that take a pass of a network. `learns` is false for held-out prompts."""
        return {"reference": self.referred(lesson, self.temperature)} if self.kl else {}

    def policy_loss(self, logprobs: Tensor, lesson: Practice) -> Tensor:
        ratios = (logprobs - lesson.sampled).exp()
        self.ratios.append(ratios.detach())
        return clipped_loss(ratios, lesson.marks["advantages"]).sum()

    def shown(self, examples: Stored) -> tuple[str, str]:
        return self.spelled(self.asked(examples, 0)[0]), f"a rewarded reply of up to {self.max_tokens:,} tokens"
