"""Beam search: keep the likeliest few texts, extend each by its best tokens, and keep the likeliest few again."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from uwaga.engine.sampling import Sampling
from uwaga.engine.sequences import Branches, OnToken, Sequence, Strand, Written
from uwaga.ops.batch import PAGE, pages_for
from uwaga.ops.runner import Choice, Draw
from uwaga.results import Completion, FinishReason
from uwaga.text import TextStream


class Beam(NamedTuple):
    """What goes with a strand."""

    score: float
    logprobs: tuple[float, ...]
    text: TextStream | None  # only to notice stop strings


class Finished(NamedTuple):
    score: float  # divided by length ** length_penalty (Wu et al. 2016)
    tokens: list[int]
    logprobs: tuple[float, ...]
    reason: FinishReason


class BeamSearch(Sequence[list[Completion]]):
    """Ends with its `count` best texts, best first. Each beam is a strand, which shares its parent's pages."""

    writes = True

    def __init__(
        self,
        prompt: list[int],
        sampling: Sampling,
        count: int = 1,
        text: TextStream | None = None,
        on_token: OnToken = None,
        source: list[int] | None = None,
    ) -> None:
        """`on_token` gets the best text whole with its last token, since none of it is certain before the end."""
        self._on_token = on_token
        self.width, shared = sampling.beams, len(prompt) // PAGE
        own = pages_for(len(prompt) + sampling.max_tokens - 1) - shared
        super().__init__([], PAGE * (shared + self.width * own), source)
        self._prompt, self._sampling, self._count, self._text = prompt, sampling, count, text
        self.rewind()

    def rewind(self) -> None:
        """The search starts again, and finds the same."""
        self.strands = [Strand(list(self._prompt), adapter=self._sampling.adapter)]
        self._beams = [Beam(0.0, (), self._text if self._text and self._text.stops else None)]
        self._choices: list[Choice] = []
        self._finished: list[Finished] = []

    def first_output(self, strand: Strand) -> int:
        return len(strand.tokens) - 1

    def draws(self, strand: Strand, count: int) -> list[Draw]:
        return [self._sampling.draw(strand.tokens, len(strand.tokens) - len(self._prompt), 0)]

    def accept(self, choices: list[Choice], logits: Callable[[], Tensor]) -> Branches | None:
        self._choices += choices
        if len(self._choices) < len(self._beams):
            return None
        candidates = []
        for parent, (token, logprob, ranking) in enumerate(self._choices):
            score, ranking = self._beams[parent].score, ranking or (0.0, token, logprob)
            candidates += [
                (-score - ranking[at], parent, ranking[at + 1], ranking[at + 2]) for at in range(0, len(ranking), 3)
            ]
        candidates.sort()
        branches, self._choices = self._extend(candidates), []
        if branches and not self._settled():
            return branches
        best = [self._completion(each) for each in self._finished[: self._count]]
        if self._on_token:
            *tokens, last = (Written(*each, "") for each in zip(best[0].tokens, best[0].logprobs, strict=True))
            for written in (*tokens, last._replace(text=best[0].text, finish_reason=best[0].finish_reason)):
                self._on_token(written)
        self.end(best)
        return None

    def _extend(self, candidates: list[tuple[float, int, float, float]]) -> Branches:
        """A text may end only if it is among the best, and makes room for the next that goes on."""
        sampling, parents = self._sampling, self._beams
        length = len(parents[0].logprobs) + 1
        last = sampling.exhausted(self.strands[candidates[0][1]].tokens, length)
        self._beams, branches = [], []
        for rank, (cost, parent, number, logprob) in enumerate(candidates):
            (_, logprobs, text), strand, token = parents[parent], self.strands[parent], int(number)
            reason: FinishReason | None = "length" if last else None
            if token in sampling.end_ids:
                reason = sampling.reason_at_end(token, length)
            elif text:
                (text := text.fork()).push(token)
                reason = "stop" if text.stopped else reason
            if not reason:
                self._beams.append(Beam(-cost, (*logprobs, logprob), text))
                branches.append((strand, token))
                if len(branches) == self.width:
                    break
            elif rank < self.width:
                tokens = [*strand.tokens[len(self._prompt) :], token]
                self._finished.append(
                    Finished(-cost / length**sampling.length_penalty, tokens, (*logprobs, logprob), reason)
                )
                self._finished.sort(key=lambda each: -each.score)
                del self._finished[self.width :]
        return branches

    def _settled(self) -> bool:
        """Whether enough texts have ended, and the best that goes on is not expected to beat any of them."""
        sampling, best = self._sampling, self._beams[0]
        if len(self._finished) < self.width or sampling.early_stopping is True:
            return len(self._finished) == self.width
        patient = sampling.early_stopping == "never" and sampling.length_penalty > 0
        length = sampling.max_tokens if patient else len(best.logprobs)
        return bool(best.score / length**sampling.length_penalty <= self._finished[-1].score)

    def _completion(self, finished: Finished) -> Completion:
        text = ""
        if self._text:
            stream, words = (
                self._text.fork(),
                (token for token in finished.tokens if token not in self._sampling.end_ids),
            )
            text = "".join(map(stream.push, words)) + stream.finish()
        return Completion(text, finished.tokens, list(finished.logprobs), finished.reason)
