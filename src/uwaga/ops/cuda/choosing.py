"""Draws from all rows of logits at once, as `uwaga.ops.eager.choose` specifies. Only the choices leave the device."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from uwaga.ops.runner import Choice, Draw

BLOCK = 8192
Way = Callable[[Tensor, Tensor, Sequence[Draw]], Tensor]
"""From float32 logits and the logarithm of each row's total, to each row's token, logprob and ranking."""


@triton.jit
def _survey(logits: tensor, out: tensor, count: tensor, BLOCK: constexpr) -> None:
    """A row's first best token, its logprob, and the logarithm of the total. Both are NaN if a logit is not finite."""
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    tops, totals, best = tl.full((BLOCK,), -3e38, tl.float32), tl.zeros((BLOCK,), tl.float32), lanes
    for start in range(0, count, BLOCK):
        inside = start + lanes < count
        x = tl.load(logits + row * count + start + lanes, inside, -3e38).to(tl.float32)
        higher, smaller = x > tops, tl.exp(-tl.abs(x - tops))
        totals = tl.where(higher, totals * smaller + 1, totals + smaller) + x * 0
        tops, best = tl.where(higher, x, tops), tl.where(higher, start + lanes, best)
    top = tl.max(tops)
    surplus = tl.log(tl.sum(totals * tl.exp(tops - top)))
    tl.store(out + 3 * row, tl.min(tl.where(tops == top, best, count - 1)).to(tl.float32))
    tl.store(out + 3 * row + 1, -surplus)
    tl.store(out + 3 * row + 2, top + surplus)


def choose(logits: Tensor, draws: Sequence[Draw]) -> list[Choice]:
    surveys = logits.new_empty(len(draws), 3, dtype=torch.float32)
    block = min(BLOCK, triton.next_power_of_2(logits.shape[1]))
    _survey[(len(draws),)](logits, surveys, logits.shape[1], block, num_warps=16)
    groups: dict[Way, list[int]] = defaultdict(list)
    for row, draw in enumerate(draws):
        if draw.forced is not None:
            groups[_forced].append(row)
        elif draw.ranked:
            groups[_ranked].append(row)
        elif draw.temperature or draw.penalised or draw.bias or draw.allowed is not None:
            groups[_sampled].append(row)
    found = []
    for way, rows in groups.items():
        own = _sent(rows, np.int64, logits)
        found.append(way(logits[own].float(), surveys[own, 2:], [draws[row] for row in rows]))
    choices = [Choice(0 if math.isnan(logprob) else int(token), logprob) for token, logprob, _ in surveys.tolist()]
    for rows, results in zip(groups.values(), found, strict=True):
        for row, (token, logprob, *ranking) in zip(rows, results.tolist(), strict=True):
            if not math.isnan(choices[row].logprob):
                del ranking[3 * draws[row].ranked :]
                while ranking and not ranking[-3] > -math.inf:
                    del ranking[-3:]
                choices[row] = Choice(int(token), logprob, ranking or ())
    return choices


def _forced(logits: Tensor, totals: Tensor, draws: Sequence[Draw]) -> Tensor:
    return _told(_sent([[draw.forced] for draw in draws], np.int64, logits), logits, totals)


def _ranked(logits: Tensor, totals: Tensor, draws: Sequence[Draw]) -> Tensor:
    scores = _adjusted(logits - totals, draws)
    if any(draw.renormalised for draw in draws):
        scores = scores.log_softmax(1).where(_sent([[draw.renormalised] for draw in draws], bool, logits), scores)
    best, tokens = (each[:, : max(draw.ranked for draw in draws)] for each in scores.sort(stable=True, descending=True))
    ranking = torch.stack([best, tokens, logits.gather(1, tokens) - totals], 2)
    return torch.cat([ranking[:, 0, 1:], ranking.flatten(1)], 1)


def _sampled(logits: Tensor, totals: Tensor, draws: Sequence[Draw]) -> Tensor:
    scores, count = _adjusted(logits.clone(), draws), logits.shape[1]
    top, tokens = scores.max(1, keepdim=True)
    if any(draw.temperature for draw in draws):
        settings = _sent([draw[:5] for draw in draws], np.float64, logits)
        temperature, top_k, top_p, min_p, uniform = settings.T.contiguous()[..., None]
        weights = ((scores - top).double() / temperature).exp()
        if any(draw.top_k or draw.top_p < 1 for draw in draws):
            ranked, order = scores.sort(descending=True)
            weights.masked_fill_(scores < ranked.gather(1, (top_k.clamp(max=count).long() - 1) % count), 0)
            mass = weights.gather(1, order).cumsum(1)
            last = torch.searchsorted(mass, top_p * mass[:, -1:]).clamp(max=count - 1)
            weights.masked_fill_((scores < ranked.gather(1, last)) & (top_p < 1), 0)
        mass = weights.masked_fill_(weights < min_p.clamp(min=2**-126.5), 0).cumsum(1)
        drawn = torch.searchsorted(mass, uniform * mass[:, -1:], right=True).clamp(max=count - 1)
        # A parallel sum can rise by a rounding error at a token that weighs nothing.
        tokens = drawn.where((temperature > 0) & (weights.gather(1, drawn) > 0), tokens)
    return _told(tokens, logits, totals)


def _adjusted(scores: Tensor, draws: Sequence[Draw]) -> Tensor:
    """In place."""
    if any(draw.penalised for draw in draws):
        rows, tokens = _places([draw.penalised for draw in draws], scores)
        seen, penalty = scores[rows, tokens], _sent([draw.penalty for draw in draws], np.float32, scores)[rows]
        scores[rows, tokens] = torch.where(seen > 0, seen / penalty, seen * penalty)
    if any(draw.bias for draw in draws):
        rows, tokens = _places([list(draw.bias) for draw in draws], scores)
        scores[rows, tokens] += _sent([each for draw in draws for each in draw.bias.values()], np.float32, scores)
    if masks := {row: ~draw.allowed for row, draw in enumerate(draws) if draw.allowed is not None}:
        rows = _sent([*masks], np.int64, scores)
        scores[rows] = scores[rows].masked_fill(_sent([*masks.values()], bool, scores), -math.inf)
    return scores


def _told(tokens: Tensor, logits: Tensor, totals: Tensor) -> Tensor:
    return torch.cat([tokens, logits.gather(1, tokens) - totals], 1)


def _places(tokens: Sequence[Sequence[int]], beside: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each of each row's tokens."""
    rows = np.arange(len(tokens)).repeat([len(own) for own in tokens])
    return _sent(rows, np.int64, beside), _sent([token for own in tokens for token in own], np.int64, beside)


def _sent(values: Any, dtype: type, beside: Tensor) -> Tensor:
    """To the device, without waiting for the step that runs there."""
    return torch.from_numpy(np.array(values, dtype)).to(beside.device, non_blocking=True)
