"""Five ways to tell a network the order of its tokens.

Frequencies and slopes are Python numbers and not buffers, so casting a model to 16 bits cannot round them.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from uwaga import ops
from uwaga.config import (
    AlibiPositions,
    AttentionConfig,
    Config,
    LearnedPositions,
    LinearScaling,
    Llama3Scaling,
    RelativePositions,
    RotaryPositions,
    SinusoidalPositions,
    YarnScaling,
)
from uwaga.nn.linear import Embedding
from uwaga.ops import Batch, Bias, Buckets


class Positions(nn.Module):
    """The three places where a scheme can act. Each scheme uses one."""

    def add(self, x: Tensor, batch: Batch) -> Tensor:
        """On the embeddings."""
        return x

    def rotate(self, heads: Tensor, batch: Batch) -> Tensor:
        """On queries and keys."""
        return heads

    def bias(self, heads: int) -> Bias:
        """On scores."""
        return None


class Learned(Positions):
    """A trained vector for each position, as in GPT and BERT."""

    def __init__(self, context: int, width: int, config: LearnedPositions) -> None:
        super().__init__()
        self.table = Embedding(context, width, config.offset)

    def add(self, x: Tensor, batch: Batch) -> Tensor:
        return x + self.table(batch.positions)


class Sinusoidal(Positions):
    """sin and cos of position / base^(2i / width) (Vaswani et al. 2017, section 3.5)."""

    def __init__(self, width: int, config: SinusoidalPositions) -> None:
        super().__init__()
        self.frequencies, self.interleaved = tuple(_frequencies(width, config.base).tolist()), config.interleaved

    def add(self, x: Tensor, batch: Batch) -> Tensor:
        return x + ops.sinusoids(batch.positions, self.frequencies, 1.0, self.interleaved).type_as(x)


class Relative(Positions):
    """Each head learns a bias for each bucket of distances, and all blocks share them (Raffel et al. 2020)."""

    def __init__(self, attention: AttentionConfig, config: RelativePositions) -> None:
        super().__init__()
        self.table = Embedding(config.buckets, attention.heads)
        count = config.buckets if attention.causal else config.buckets // 2  # for each direction
        behind = _buckets(count, config.reach)
        ahead = [0] * config.reach if attention.causal else [count + bucket for bucket in behind[1:]]
        self.by_offset = (*reversed(behind), *ahead)

    def bias(self, heads: int) -> Buckets:
        return Buckets(self.table.weight, self.by_offset)


class Rotary(Positions):
    """Queries and keys turn by angles that grow with position, so scores depend on distance (Su et al. 2021)."""

    def __init__(self, head_size: int, config: RotaryPositions) -> None:
        super().__init__()
        frequencies = _frequencies(head_size, config.base)
        if config.scaling:
            share = _stretched_share(frequencies, config)
            frequencies = share * frequencies / config.scaling.factor + (1 - share) * frequencies
        self.frequencies = tuple(frequencies.tolist())
        self.amplitude = config.scaling.amplitude if isinstance(config.scaling, YarnScaling) else 1.0

    def rotate(self, heads: Tensor, batch: Batch) -> Tensor:
        return ops.rotate(heads, ops.sinusoids(batch.positions, self.frequencies, self.amplitude, interleaved=False))


class Alibi(Positions):
    """Scores fall in proportion to distance, by a geometric series of slopes (Press et al. 2021)."""

    def bias(self, heads: int) -> tuple[float, ...]:
        power = 1 << (heads.bit_length() - 1)  # heads past a power of two take the steps halfway between
        steps = [*range(1, power + 1), *(extra + 0.5 for extra in range(heads - power))]
        return tuple(2 ** (-8 * step / power) for step in steps)


def positions(config: Config) -> Positions:
    mixers: Any = config.mixers  # the schemes that act inside attention are for networks that have no other mixer
    match config.positions:
        case LearnedPositions():
            return Learned(config.context, config.embedding_width or config.width, config.positions)
        case SinusoidalPositions():
            return Sinusoidal(config.width, config.positions)
        case RelativePositions():
            return Relative(mixers[0], config.positions)
        case RotaryPositions():
            return Rotary(mixers[0].head_size, config.positions)
        case AlibiPositions():
            return Alibi()
        case None:
            return Positions()


def _buckets(count: int, reach: int) -> list[int]:
    """For each distance up to `reach`. Half of the buckets hold one distance each, and the rest widen geometrically."""
    distance, exact = torch.arange(reach + 1, dtype=torch.float32, device="cpu"), count // 2
    wide = exact + ((distance[exact:] / exact).log() / math.log(reach / exact) * (count - exact)).long()
    return [*range(exact), *wide.clamp(max=count - 1).tolist()]


def _frequencies(width: int, base: float) -> Tensor:
    return 1 / base ** (torch.arange(0, width, 2, dtype=torch.float32, device="cpu") / width)


def _stretched_share(frequencies: Tensor, config: RotaryPositions) -> Tensor:
    """How far each wave is slowed for a longer context: 0 for fast waves, which tell neighbours apart, up to 1."""
    match scaling := config.scaling:
        case LinearScaling() | None:
            return torch.ones_like(frequencies)
        case Llama3Scaling():  # blends by the number of turns
            turns = scaling.trained_context * frequencies / math.tau
            return ((scaling.fast_turns - turns) / (scaling.fast_turns - scaling.slow_turns)).clamp(0, 1)
        case YarnScaling():  # blends by the index of the wave (Peng et al. 2023)
            waves = len(frequencies)
            first, last = (
                waves * math.log(scaling.trained_context / (math.tau * count), config.base)
                for count in (scaling.fast_turns, scaling.slow_turns)
            )
            if scaling.whole_bounds:
                first, last = math.floor(first), math.ceil(last)
            first, last = max(first, 0), min(last, 2 * waves - 1)
            return ((torch.arange(waves, device="cpu") - first) / (last - first or 1e-3)).clamp(0, 1)
