"""The launch that makes a draw from each row of logits, with the tables that it reads and writes."""

import math
from collections.abc import Sequence

import numpy as np

from uwaga.config import Config
from uwaga.ops.cpu.inputs import Extent
from uwaga.ops.cpu.launch import Launch
from uwaga.ops.cpu.layout import Draws, Setting, round_up
from uwaga.ops.cpu.memory import Arena, Array
from uwaga.ops.cpu.target import PANEL
from uwaga.ops.runner import MAX_RANKED, Choice, Draw

BIAS_OF = np.array([-math.inf, 0], np.float32)  # a token that is not allowed, and one that is


class Chooser:
    def __init__(self, logits: Array, outputs: Extent, config: Config, threads: int) -> None:
        arena = Arena(huge=False)
        self._draws = Draws(
            settings=arena.zeros(np.float64, outputs.most, len(Setting)),
            penalised=arena.zeros(np.int32, outputs.most, config.context),
            biased=arena.zeros(np.int32, outputs.most, config.vocabulary),
            biases=arena.zeros(np.float32, outputs.most, config.vocabulary),
        )
        self._tokens = np.arange(config.vocabulary, dtype=np.int32)
        self._choices = arena.zeros(np.float64, outputs.most, 2)
        self._rankings = arena.zeros(np.float32, outputs.most, 3 * MAX_RANKED)
        self.launch = Launch(
            "sampling.choose",
            rows=outputs.rows,
            logits=logits,
            draws=self._draws,
            scratch=arena.rows(np.float32, 2 * threads, round_up(config.vocabulary, PANEL)),
            choices=self._choices,
            rankings=self._rankings,
        )

    def describe(self, draws: Sequence[Draw]) -> None:
        settings: list[float] = []
        for index, draw in enumerate(draws):
            penalised, bias, forced, ranked, renormalised, allowed = draw[6:]
            settings += *draw[:6], len(penalised), len(bias if allowed is None else allowed)
            settings += -1 if forced is None else forced, ranked, renormalised
            if penalised:
                self._draws.penalised[index, : len(penalised)] = penalised
            if allowed is not None:  # a bias on every token
                self._draws.biased[index], self._draws.biases[index] = self._tokens, BIAS_OF.take(allowed)
                self._draws.biases[index, list(bias)] += list(bias.values())
            elif bias:
                self._draws.biased[index, : len(bias)] = list(bias)
                self._draws.biases[index, : len(bias)] = list(bias.values())
        self._draws.settings.reshape(-1)[: len(settings)] = settings

    def choices(self, draws: Sequence[Draw]) -> list[Choice]:
        chosen = self._choices[: len(draws)].tolist()
        if not (most := max([draw.ranked for draw in draws], default=0)):
            return [Choice(int(token), logprob) for token, logprob in chosen]
        choices = []
        for draw, (token, logprob), ranking in zip(
            draws, chosen, self._rankings[: len(draws), : 3 * most].tolist(), strict=True
        ):
            del ranking[3 * draw.ranked if draw.forced is None else 0 :]
            while ranking and not ranking[-3] > -math.inf:
                del ranking[-3:]
            choices.append(Choice(int(token), logprob, ranking))
        return choices
