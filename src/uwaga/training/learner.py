"""A network under training: a step's gradient, the update, and the score on held-out examples."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uwaga.checkpoint.refit import OUTPUT
from uwaga.nn import Stack
from uwaga.training.hardware import Hardware
from uwaga.training.merging import merged
from uwaga.training.objective import Examples, Lesson, Objective, moved
from uwaga.training.optimisers import optimisers
from uwaga.training.order import split
from uwaga.training.recipes import Recipe


class Slope(NamedTuple):
    """What a step found, whose gradient now lies in the parameters as a sum."""

    loss: float  # a sum
    terms: int
    norm: float  # of the mean's gradient
    forward: float  # the seconds without the way back, which foretell an evaluation's


class Score(NamedTuple):
    loss: float
    accuracy: float | None  # from 0 to 100, for a task that is judged by it
    facts: Mapping[str, float] = {}  # whatever else the task measures
    noise: float = 0.0  # if the loss is of random replies, how far from another such loss chance may put it

    def beats(self, other: "Score") -> bool:
        """A tie goes to this one, which has trained for longer."""
        return (self.accuracy or 0, -self.loss) >= (other.accuracy or 0, -other.loss)


class Report(NamedTuple):
    """What a learner that writes its own examples has to tell of its last step."""

    facts: Mapping[str, float] = {}
    sample: Mapping[str, Any] | None = None  # a prompt, a reply and its reward
    tokens: int = 0


class Learner:
    report = Report()

    def __init__(
        self,
        network: Stack,
        objective: Objective,
        recipe: Recipe,
        dtype: torch.dtype,
        recompute: bool = False,
        new: Collection[str] = (),
    ) -> None:
        """`dtype` is that of the products. What is trained stays in float32. `new` names a new head's parameters."""
        self.network, self.objective, self.recipe = network, objective, recipe
        self.hardware = Hardware(next(network.parameters()).device)
        self._dtype, self._recompute = dtype, recompute
        whole = nn.ModuleDict({"network": network, **({"extras": objective.extras} if objective.extras else {})})
        whole.to(self.hardware.device)
        self.parameters = {name: each for name, each in whole.named_parameters() if each.requires_grad}
        needed = 3 * sum(each.nbytes for each in self.parameters.values())
        way_out = "train an adapter with --lora, or choose a smaller model"
        self.hardware.require_memory("for gradients and moments, training", needed, way_out)
        heads = {f"network.{name}" for name in new if name in OUTPUT}
        heads |= {name for name in self.parameters if name.startswith("extras.")}
        self._optimisers = optimisers(self.parameters, recipe, dtype, heads)

    def weights(self) -> dict[str, Tensor]:
        return {f"weight/{name}": each.detach() for name, each in self.parameters.items()}

    def moments(self) -> dict[str, Tensor]:
        return {name: each for optimiser in self._optimisers for name, each in optimiser.state.items()}

    def slope(self, examples: Examples, picks: Sequence[int], seed: int, between: Callable[[], object]) -> Slope:
        """Sums over as many lessons as the picks need, and calls `between` before each."""
        losses, count, forward, dropout = [], 0, 0.0, self.recipe.dropout
        for part in self._passes(examples, picks):
            between()
            began = time.monotonic()
            if (lesson := self.objective.lesson(examples, part, seed)).count:
                with self._arithmetic():
                    total = self.objective.loss(self.network, self._ready(lesson, dropout), self.recipe.smoothing)
                forward += time.monotonic() - began
                total.backward()
                losses.append(total.detach())  # read at the end, so that a GPU need not wait for the next lesson
                count += lesson.count
        slopes = [each.grad for each in self.parameters.values() if each.grad is not None]
        norm = torch.stack(torch._foreach_norm(slopes)).norm().item() / count if count else 0.0
        return Slope(math.fsum(map(float, losses)), count, norm, forward)

    @torch.no_grad()
    def update(self, slope: Slope, step: int, rate: float) -> None:
        """One division takes the mean and clips it."""
        clip = self.recipe.clip
        if slope.terms:
            for optimiser in self._optimisers:
                optimiser.update(step, rate, slope.terms * max(1.0, slope.norm / clip if clip else 1.0))
        for each in self.parameters.values():
            each.grad = None

    @torch.no_grad()
    def score(self, examples: Examples, parts: Iterable[Sequence[int]]) -> Score:
        loss, count, right = 0.0, 0, []
        with self._arithmetic():
            for part in parts:
                if (lesson := self.objective.lesson(examples, part, None)).count:
                    total, hits = self.objective.hits(self.network, self._ready(lesson))
                    loss, count = loss + total.item(), count + lesson.count
                    right += [] if hits is None else [hits]
        return Score(loss / max(count, 1), 100 * sum(right) / count if right else None)

    def _passes(self, examples: Any, picks: Sequence[int]) -> Iterator[Sequence[int]]:
        return split(picks, examples.sizes, self.recipe.pass_tokens if self.objective.splits else math.inf)

    def _ready(self, lesson: Lesson, dropout: float = 0.0) -> Lesson:
        batch = replace(lesson.batch, dropout=dropout, recompute=self._recompute, narrow=True)
        return moved(replace(lesson, batch=merged(batch, self.network.config)), self.hardware.device)

    def _arithmetic(self) -> torch.autocast:
        return torch.autocast(self.hardware.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16)
