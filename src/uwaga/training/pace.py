"""How far a run has come, and when it evaluates: by its steps, or by the clock."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

SCORING_SHARE = 0.04  # of a run's time, for the evaluations before the last
EVALUATIONS = 20  # at most, unless the user asks for more
LONGEST_SCORING = 0.1  # of a timed run, for one evaluation; it then takes a sample


@dataclass
class Standing:
    """All that a checkpoint holds besides tensors."""

    step: int = 0  # how many are taken
    done: float = 0.0  # the share of the run; 1 ends it
    seconds: float = 0.0  # of all the calls that made this run
    tokens: int = 0
    records: int = 0  # the lines of the log
    loss_sum: float = 0.0  # since the last of them
    loss_count: int = 0
    scored_step: int = 0  # of the last evaluation
    scored_parts: int | None = None  # how many lessons of the held-out examples an evaluation has, once that is known
    best_step: int | None = None
    best_loss: float | None = None
    best_accuracy: float | None = None


class Pace(ABC):
    """The loop keeps the measured costs up to date."""

    def __init__(self, standing: Standing, began: float, every: int | None) -> None:
        """`every` is the steps between evaluations, if that is fixed."""
        self.standing, self._origin, self._every = standing, began - standing.seconds, every
        self.step_cost = self.token_cost = self._forward_cost = self.save_cost = 0.0  # in seconds
        self.scoring_cost: float | None = None
        self._steps = 0  # of this call

    def now(self) -> float:
        """The seconds that the run has lasted."""
        return time.monotonic() - self._origin

    def stepped(self, took: float, forward: float, tokens: int) -> None:
        self._steps += 1
        weight = max(1 / max(self._steps - 1, 1), 0.05)  # the first step, which may compile kernels, is soon forgotten
        self.step_cost += weight * (took - self.step_cost)
        self.token_cost += weight * (took / tokens - self.token_cost)
        self._forward_cost += weight * (forward / tokens - self._forward_cost)
        self.standing.step += 1
        self.standing.tokens += tokens
        self.standing.done = self._done(took)

    def scores_now(self) -> bool:
        standing = self.standing
        return standing.step > standing.scored_step and (standing.done == 1 or self._scoring_is_due())

    def scoring_allowance(self) -> float:
        """The seconds that the first evaluation may take."""
        return math.inf

    @abstractmethod
    def stride(self) -> float:
        """The share of the run that the next step is."""

    @abstractmethod
    def left(self) -> float:
        """The seconds of steps still to come."""

    @abstractmethod
    def _done(self, took: float) -> float: ...

    def _scoring_is_due(self) -> bool:
        return self._every is not None and self.standing.step % self._every == 0


class Steps(Pace):
    """Nothing that changes the result depends on the clock."""

    def __init__(self, standing: Standing, began: float, every: int, total: int) -> None:
        super().__init__(standing, began, every)
        self._total = total

    def stride(self) -> float:
        return 1 / self._total

    def left(self) -> float:
        return (self._total - self.standing.step) * self.step_cost

    def _done(self, took: float) -> float:
        return self.standing.step / self._total


def spacing(steps: int, step_tokens: float, held_out_tokens: int, parameters: int) -> int:
    """The steps between evaluations, from their costs as counted in tokens of training."""
    cost = held_out_tokens / 3 + 200  # there is no way back; saving the model is about as slow as 200 tokens
    unnoticed = 4e9 / parameters  # a fraction of a second
    evaluations = min(1 + int((SCORING_SHARE * steps * step_tokens + unnoticed) / cost), EVALUATIONS)
    return max(math.ceil(steps / evaluations), 10)


class Minutes(Pace):
    """Spreads what is left of the schedule over what is left of the time, less what the run's end will take."""

    def __init__(self, standing: Standing, began: float, every: int | None, minutes: float, held_out: int) -> None:
        """`held_out` is in tokens."""
        super().__init__(standing, began, every)
        self._limit, self._held_out = 60 * minutes, held_out
        self._unscored = 0.0  # the seconds of steps since the last evaluation

    def stride(self) -> float:
        return (1 - self.standing.done) * (self.step_cost / (self.step_cost + self.left()) if self.step_cost else 1e-3)

    def left(self) -> float:
        return max(self._until_saving() - 1.25 * self._scoring(), 0.0)

    def scoring_allowance(self) -> float:
        return min(LONGEST_SCORING * self._limit, self._until_saving())

    def _until_saving(self) -> float:
        return self._limit - self.now() - 3 * self.save_cost - 0.3  # the save, the logs, and loading or leaving

    def _scoring(self) -> float:
        guess = min(self._held_out * self._forward_cost, LONGEST_SCORING * self._limit)
        return guess if self.scoring_cost is None else self.scoring_cost

    def _done(self, took: float) -> float:
        done, left = self.standing.done, self.left()
        self._unscored = took + self._unscored * (self.standing.step > self.standing.scored_step + 1)
        if self._steps == 1:  # its time says little of the others'
            return done if self._until_saving() > 0 else 1.0
        return done + (1 - done) * took / (took + left) if left > 1.5 * self.step_cost else 1.0

    def _scoring_is_due(self) -> bool:
        cost = self._scoring() + self.save_cost
        if self._every is not None:
            return super()._scoring_is_due() and self.left() > 2 * cost
        interval = max(self._limit / EVALUATIONS, cost / SCORING_SHARE)
        return self._unscored >= interval and self.left() > interval / 2
