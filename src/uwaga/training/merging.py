"""What neighbours in a batch have in common is computed once: a system prompt, or a prompt with several replies."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from uwaga.config import AttentionConfig, Config, FeedForwardConfig
from uwaga.ops import Batch

LEAST_SAVED = 0.05  # of the rows, to pay for copying keys and values


def merges(config: Config) -> bool:
    """Whether rows meet only in attention. Experts' balancing loss, for one, counts every row."""
    config = config.encoder or config
    attends = all(isinstance(each, AttentionConfig) for each in config.mixers)
    return attends and type(config.feed_forward) is FeedForwardConfig and not (config.experts or config.image)


def merged(batch: Batch, config: Config) -> Batch:
    """With the same outputs: a decoder's equal openings share their rows, and so do an encoder's equal sources."""
    if batch.dropout or not merges(config):
        return batch
    if config.encoder and batch.source:
        return replace(batch, source=_without_repeats(batch.source, whole=True))
    causal = all(isinstance(each, AttentionConfig) and each.causal for each in config.mixers)
    return _without_repeats(batch, whole=False) if causal else batch


def _without_repeats(batch: Batch, whole: bool) -> Batch:
    tokens, bounds = batch.tokens.numpy(), np.cumsum([0, *(len(each.tokens) for each in batch.segments)]).tolist()
    origins = np.arange(len(tokens))  # the first row that equals each
    for (earlier, start), (_, end) in pairwise(pairwise(bounds)):
        most = min(start - earlier, end - start)
        common = int(np.logical_and.accumulate(tokens[earlier : earlier + most] == tokens[start : start + most]).sum())
        if not whole or common == start - earlier == end - start:
            origins[start : start + common] = origins[earlier : earlier + common]
    firsts, copies = map(torch.from_numpy, np.unique(origins, return_inverse=True))
    if len(firsts) > (1 - LEAST_SAVED) * len(tokens):
        return batch
    return replace(
        batch,
        tokens=batch.tokens[firsts],
        positions=batch.positions[firsts],
        types=None if batch.types is None else batch.types[firsts],
        outputs=copies[batch.outputs],
        firsts=firsts,
        copies=copies,
    )
