"""The one loop: take a step, and now and then log, evaluate, keep the best model and leave a checkpoint."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from uwaga.errors import UwagaError
from uwaga.progress import duration, gauge, note
from uwaga.training import state
from uwaga.training.folder import Folder
from uwaga.training.interruptions import Interrupted
from uwaga.training.learner import Learner, Score, Slope
from uwaga.training.logs import Logs
from uwaga.training.objective import Examples
from uwaga.training.order import Order, derived, shuffled, split
from uwaga.training.pace import Pace
from uwaga.training.samples import Samples
from uwaga.training.schedule import rate

RECORDS, LONGEST_SILENCE = 200, 30.0  # a run logs that many times, or if it is long, after that many seconds
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 10.0, 0.02  # at least so far apart, and at most so much of the time
TOLD = {"reward": ("reward", ".3f"), "kl": ("KL", ".2f"), "length": ("length", ".1f")}  # of the facts, on the screen


@dataclass
class Loop:
    learner: Learner
    train: Examples
    held_out: Examples
    order: Order
    seed: int
    pace: Pace
    folder: Folder
    logs: Logs
    publish: Callable[[], None]  # saves the network as the folder's model
    check: Callable[[], None]  # raises `Interrupted`

    def __post_init__(self) -> None:
        self.standing = self.pace.standing
        self._logged = self._checkpointed = self.pace.now()
        self._checkpoint_cost, self._samples = 0.0, Samples(self.folder)

    def run(self) -> None:
        standing, pace = self.standing, self.pace
        if standing.best_step is None:
            self._publish()  # so the folder loads from now on, and one that cannot be written shows at once
        with gauge("Training") as show:
            try:
                while standing.done < 1 or pace.scores_now():
                    if pace.scores_now():
                        self._evaluate()
                        continue
                    loss = self._step()
                    speed = f"{1 / pace.token_cost:,.0f} tokens/s, {duration(pace.left())} left"
                    told = _told(self.learner.report.facts) or f", loss {loss:.3f}"
                    show(standing.done, f"step {standing.step:,}{told}, {speed}")
            except Interrupted:
                self._checkpoint()
                note(f"Stopped after step {standing.step:,}, and saved. The same command with --resume goes on.")
                raise
        self.logs.refresh()

    def _step(self) -> float:
        standing, pace, began = self.standing, self.pace, self.pace.now()
        picks, step = self.order.picks(standing.step), standing.step + 1
        self.learner.hardware.seed(derived(self.seed, "dropout", step))
        seed = derived(self.seed, "lessons", standing.step // self.order.epoch_steps)  # an epoch's windows then tile
        slope = self.learner.slope(self.train, picks, seed, self.check)
        self._check_finite("loss", slope.loss, step)
        self._check_finite("gradient", slope.norm, step)
        if self._checkpoint_is_due():  # here, where the weights have just proved good
            began += self._checkpoint()
        lr = rate(self.learner.recipe, step, standing.done + pace.stride() / 2)
        self.learner.update(slope, step, lr)
        before = standing.done
        pace.stepped(
            pace.now() - began, slope.forward, self.learner.report.tokens or int(self.train.sizes[picks].sum())
        )
        standing.loss_sum += slope.loss
        standing.loss_count += slope.terms
        onward = step == 1 or int(RECORDS * standing.done) > int(RECORDS * before)
        if onward or pace.now() > self._logged + LONGEST_SILENCE:
            self._log(slope, lr)
        return slope.loss / max(slope.terms, 1)

    def _log(self, slope: Slope, lr: float) -> None:
        standing = self.standing
        if standing.loss_count:
            self._record(
                epoch=round(standing.step / self.order.epoch_steps, 4),
                loss=standing.loss_sum / standing.loss_count,
                lr=lr,
                gradient_norm=slope.norm,
                tokens_a_second=round(1 / self.pace.token_cost, 1),
                **self.learner.report.facts,
            )
        if sample := self.learner.report.sample:
            self._samples.add(standing.step, self.pace.now(), sample)
        standing.loss_sum, standing.loss_count, self._logged = 0.0, 0, self.pace.now()

    def _record(self, **values: float | None) -> None:
        given = {name: value for name, value in values.items() if value is not None}
        self.logs.add({"step": self.standing.step, "seconds": round(self.pace.now(), 3), **given})

    def _evaluate(self) -> None:
        standing, began = self.standing, self.pace.now()
        score = self.learner.score(self.held_out, self._held_out_parts(began + self.pace.scoring_allowance()))
        self._check_finite("held-out loss", score.loss, standing.step)
        self.pace.scoring_cost, standing.scored_step = self.pace.now() - began, standing.step
        facts = {f"eval_{name}": value for name, value in score.facts.items()}
        self._record(eval_loss=score.loss, eval_accuracy=score.accuracy, **facts)
        lowest = min(record["eval_loss"] for record in self.logs.records if "eval_loss" in record)
        best = standing.best_loss is None or score.beats(Score(standing.best_loss, standing.best_accuracy))
        if best := best or score.loss < lowest + score.noise:  # within chance, the longer training decides
            self._publish()
            standing.best_step, standing.best_loss, standing.best_accuracy = standing.step, score.loss, score.accuracy
        accuracy = _told(score.facts) if score.accuracy is None else f", accuracy {score.accuracy:.1f}%"
        verdict = ", the best so far" if best else ""
        note(f"Step {standing.step:,} ({standing.done:.0%}): held-out loss {score.loss:.4f}{accuracy}{verdict}")

    def _held_out_parts(self, deadline: float) -> Iterator[Sequence[int]]:
        """The same each time: all of them, or as many as the first evaluation had time for."""
        sizes, recipe, standing = self.held_out.sizes, self.learner.recipe, self.standing
        picks = shuffled(len(sizes), 0).tolist()
        batches = (picks[at : at + recipe.batch_size] for at in range(0, len(picks), recipe.batch_size))
        parts = list(split(picks, sizes, recipe.pass_tokens) if self.learner.objective.splits else batches)
        for at, part in enumerate(parts[: standing.scored_parts]):
            if at and standing.scored_parts is None and self.pace.now() > deadline:
                sample = f"{sum(map(len, parts[:at])):,} of the {len(picks):,} held-out examples"
                note(f"To keep to --minutes, evaluations take a sample: {sample}.")
                del parts[at:]
                break
            self.check()
            yield part
        standing.scored_parts = standing.scored_parts or len(parts)

    def _publish(self) -> None:
        began = self.pace.now()
        try:
            self.publish()
        except UwagaError as error:  # a write that failed is told as the others are
            if error.__cause__ is None:
                raise
            raise OSError(str(error.__cause__)) from error
        self.pace.save_cost = self.pace.now() - began

    def _checkpoint_is_due(self) -> bool:
        cost = self._checkpoint_cost or 3 * self.pace.save_cost
        interval = max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)
        return self.pace.now() >= self._checkpointed + interval and self.pace.left() > 3 * cost

    def _checkpoint(self) -> float:
        """Returns the seconds that it took."""
        standing = self.standing
        began = standing.seconds = self.pace.now()
        standing.records = len(self.logs.records)
        state.save(self.folder, self.learner, standing)
        if standing.best_step is None:
            self._publish()
        self.logs.refresh()
        self._checkpointed = self.pace.now()
        self._checkpoint_cost = self._checkpointed - began
        return self._checkpoint_cost

    def _check_finite(self, what: str, value: float, step: int) -> None:
        if not math.isfinite(value):
            raise UwagaError(
                f"the {what} is {value} at step {step:,}, so training stopped; what {self.folder.path} holds is "
                f"from before that. Start again with --overwrite and an --lr below {self.learner.recipe.lr:.2g}"
            )


def _told(facts: Mapping[str, float]) -> str:
    return "".join(f", {word} {facts[name]:{form}}" for name, (word, form) in TOLD.items() if name in facts)
