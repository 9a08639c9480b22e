"""Chooses a token from each row of logits, as `uwaga.ops.eager.choose` specifies, without sorting."""

import math
from typing import Any

import numpy as np

from uwaga.ops.cpu.kernels.access import load, load_some, store
from uwaga.ops.cpu.kernels.maths import LOG2_E, exp2
from uwaga.ops.cpu.kernels.pointers import device, portion, row
from uwaga.ops.cpu.kernels.vectors import Vector, anywhere, fma, lane_numbers, larger, largest, splat, total, where
from uwaga.ops.cpu.layout import Draws, Matrix, Pointer, Setting, Share
from uwaga.ops.cpu.target import PANEL


@device
def _read(scores: Pointer, at: int, count: int) -> Vector:
    """Scores, with -inf past the last."""
    values = load_some(scores + at, PANEL, count - at)
    return values if count - at >= PANEL else where(lane_numbers(PANEL) < count - at, values, -np.inf)


@device
def _rank(scores: Pointer, count: int, wanted: int, ranking: Pointer) -> int:
    """Lists the highest scores with their tokens, earlier ones first among equals, and returns the best token."""
    for place in range(wanted):
        ranking[3 * place], ranking[3 * place + 1] = -np.inf, 0
    floor = np.float32(-np.inf)
    for at in range(0, count, PANEL):
        if anywhere(_read(scores, at, count) > floor):
            for token in range(at, min(at + PANEL, count)):
                if scores[token] > floor:
                    place = 3 * (wanted - 1)
                    while place and ranking[place - 3] < scores[token]:
                        ranking[place], ranking[place + 1] = ranking[place - 3], ranking[place - 2]
                        place -= 3
                    ranking[place], ranking[place + 1] = scores[token], token
                    floor = ranking[3 * (wanted - 1)]
    return int(ranking[1])


@device
def _log_total(scores: Pointer, count: int, top: float, finite: bool) -> float:
    """log(sum(exp(scores))), or NaN if they should all be finite and are not."""
    sums, faults = splat(0, PANEL), splat(0, PANEL)
    for at in range(0, count, PANEL):
        sums += exp2((_read(scores, at, count) - top) * LOG2_E)
        faults = fma(load_some(scores + at, PANEL, count - at), 0, faults)
    return float(top) + math.log(total(sums + faults if finite else sums))


@device
def _cutoff(scores: Pointer, weights: Pointer, count: int, goal: float, low: float, high: float) -> float:
    """The highest score from `low` to `high` such that the tokens at or above it weigh at least `goal`."""
    while low < high:
        middle: Any = (low + high) * np.float32(0.5)
        middle = middle if middle > low else high
        mass, minus_above, below = splat(0, PANEL), splat(-np.inf, PANEL), splat(-np.inf, PANEL)
        for at in range(0, count, PANEL):
            values = load(scores + at, PANEL)
            kept = values >= middle
            mass += where(kept, load(weights + at, PANEL), 0)
            minus_above = larger(minus_above, where(kept, 0 - values, -np.inf))
            below = larger(below, where(kept, -np.inf, values))
        if total(mass) >= goal:  # either bound lands on a real score, so the search ends
            low = -largest(minus_above)
        else:
            high = largest(below)
    return low


@device
def _weigh(scores: Pointer, weights: Pointer, count: int, top: float, rate: float, floor: float, least: float) -> float:
    """Weighs each score at or above `floor`, drops weights under `least`, and returns the sum. Rate 0 counts them."""
    mass = splat(0, PANEL)
    for at in range(0, count, PANEL):
        values = load(scores + at, PANEL)
        weight = where(values >= floor, exp2((values - top) * rate), 0)
        weight = where(weight >= least, weight, 0)
        store(weights + at, weight)
        mass += weight
    return float(total(mass))


@device
def _draw(scores: Pointer, weights: Pointer, count: int, best: int, settings: Pointer) -> int:
    temperature, top = max(settings[Setting.temperature.value], 1e-30), scores[best]
    rate = LOG2_E / temperature
    floor = np.float32(top - 90 * temperature)  # anything lower weighs nothing in float32
    if 0 < settings[Setting.top_k.value] < count:
        _weigh(scores, weights, count, top, 0.0, floor, 0.0)
        floor = _cutoff(scores, weights, count, settings[Setting.top_k.value], floor, top)
    if settings[Setting.top_p.value] < 1:
        goal = settings[Setting.top_p.value] * _weigh(scores, weights, count, top, rate, floor, 0.0)
        floor = _cutoff(scores, weights, count, goal, floor, top)
    left = settings[Setting.uniform.value] * _weigh(
        scores, weights, count, top, rate, floor, settings[Setting.min_p.value]
    )
    for at in range(0, count, PANEL):
        mass = total(load(weights + at, PANEL))
        if left < mass:
            for token in range(at, min(at + PANEL, count)):
                left -= weights[token]
                if left < 0:
                    return token
        else:
            left -= mass
    return best  # rounding left a sliver past the last token


@device
def _adjust(scores: Pointer, raw: Pointer, count: int, shift: float, draws: Draws, index: int) -> None:
    """Writes raw - shift, penalised and biased."""
    settings = row(draws.settings, index)
    for at in range(0, count, PANEL):
        store(scores + at, _read(raw, at, count) - shift)
    penalty = np.float32(settings[Setting.penalty.value])
    for entry in range(int(settings[Setting.penalised.value])):
        seen = row(draws.penalised, index)[entry]
        score = raw[seen] - np.float32(shift)
        scores[seen] = score / penalty if score > 0 else score * penalty
    for entry in range(int(settings[Setting.biased.value])):
        scores[row(draws.biased, index)[entry]] += row(draws.biases, index)[entry]


@device
def choose(
    share: Share, rows: Pointer, logits: Matrix, draws: Draws, scratch: Matrix, choices: Matrix, rankings: Matrix
) -> None:
    """Writes each row's token and its log-probability, and its ranking as triples of score, token and the same."""
    scores, weights, count = row(scratch, 2 * share.worker), row(scratch, 2 * share.worker + 1), logits.width
    for index in range(*portion(share, rows[0])):
        raw, settings, ranking = row(logits, index), row(draws.settings, index), row(rankings, index)
        ranked = int(settings[Setting.ranked.value])
        altered = settings[Setting.penalised.value] or settings[Setting.biased.value]
        token = _rank(raw, count, 1 if altered else max(1, ranked), ranking)
        surplus = log_total = _log_total(raw, count, raw[token], True)  # by which the ranking's scores are too high
        if settings[Setting.forced.value] >= 0:
            token = int(settings[Setting.forced.value])
        elif not math.isnan(log_total) and (altered or settings[Setting.temperature.value]):
            _adjust(scores, raw, count, log_total if ranked else 0.0, draws, index)
            token, surplus = _rank(scores, count, max(1, ranked), ranking), 0.0
            if settings[Setting.renormalised.value]:
                surplus = _log_total(scores, count, scores[token], False)
            if settings[Setting.temperature.value] and not ranked:
                token = _draw(scores, weights, count, token, settings)
        for place in range(ranked):
            ranking[3 * place] -= surplus
            ranking[3 * place + 2] = raw[int(ranking[3 * place + 1])] - log_total
        row(choices, index)[0] = token
        row(choices, index)[1] = raw[token] - log_total
