"""Lessons from arrays of ids, with no Python for each token."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uwaga.ops import Batch, Segment
from uwaga.training.corpus import Ids
from uwaga.training.objective import Lesson

UNSCORED = -1  # in the place of a target


def joined(arrays: Sequence[Ids]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays, dtype=np.int64))


def packed(
    sequences: Sequence[Ids], wanted: NDArray[np.bool_] | None = None, sources: Sequence[Ids] | None = None
) -> Batch:
    """With outputs for the `wanted` rows, or for all."""
    lengths, tokens = np.array([len(each) for each in sequences]), joined(sequences)
    rows = np.arange(len(tokens))
    positions = torch.from_numpy(rows - np.repeat(lengths.cumsum() - lengths, lengths))
    outputs = torch.from_numpy(rows if wanted is None else rows[wanted])
    segments = [Segment(each.tolist(), outputs=0) for each in sequences]
    source = None if sources is None else packed(sources)
    return Batch(tokens, positions, outputs, segments, source=source, types=torch.zeros_like(tokens))


def lesson_of(sequences: Sequence[Ids], targets: Sequence[Ids], sources: Sequence[Ids] | None = None) -> Lesson:
    """Each sequence has a target, or `UNSCORED`, for each of its tokens."""
    flat = np.concatenate(targets, dtype=np.int64)
    scored = flat != UNSCORED
    return Lesson(packed(sequences, scored, sources), torch.from_numpy(flat[scored]), int(scored.sum()))


def continuing(prompts: Sequence[Ids], replies: Sequence[Ids]) -> Lesson:
    """For a decoder, which learns the replies alone."""
    pairs = list(zip(prompts, replies, strict=True))
    targets = [np.concatenate([np.full(len(prompt) - 1, UNSCORED, np.int32), reply]) for prompt, reply in pairs]
    return lesson_of([np.concatenate([prompt, reply[:-1]]) for prompt, reply in pairs], targets)


def rewriting(sources: Sequence[Ids], targets: Sequence[Ids], start: int) -> Lesson:
    """For an encoder-decoder, whose decoder reads each target one place late."""
    opening = np.array([start], np.int32)
    return lesson_of([np.concatenate([opening, each[:-1]]) for each in targets], targets, sources)
