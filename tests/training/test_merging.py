"""Rows that neighbours have in common are computed once, and nothing else changes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import error, network, random_ids
from tests.training.aligning import aligned, model_folder
from uwaga.config import (
    AttentionConfig,
    ChannelMixConfig,
    Config,
    ExpertsConfig,
    FeedForwardConfig,
    LearnedPositions,
    LstmConfig,
    RelativePositions,
    RotaryPositions,
)
from uwaga.nn import Network
from uwaga.ops import Batch
from uwaga.ops.cpu.training import tuned
from uwaga.training.merging import merged
from uwaga.training.objectives.batches import continuing, rewriting

DECODER = Config(50, 32, 512, (AttentionConfig(4, 2, 8),) * 2, FeedForwardConfig(48), RotaryPositions())
ENCODER = replace(DECODER, mixers=(AttentionConfig(4, 4, 8, causal=False),) * 2, positions=RelativePositions())
CONFIGS = {
    "rotary": DECODER,
    "learned": replace(DECODER, positions=LearnedPositions()),
    "encoder-decoder": replace(DECODER, encoder=ENCODER),
}
ONE, OTHER = (np.array(random_ids(30, seed, 50), np.int32) for seed in (0, 1))
PROMPTS = [ONE, ONE, ONE, ONE[:20], OTHER, OTHER]
REPLIES = [np.array([at, *random_ids(3 + at, at, 50)], np.int32) for at in range(len(PROMPTS))]


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=5), min_size=1, max_size=6))
def test_tokens_share_a_row_only_if_all_before_them_are_equal(texts):
    whole = Batch.of(texts)
    batch = merged(whole, DECODER)
    openings = [tuple(text[: at + 1]) for text in texts for at in range(len(text))]
    assert len({*zip(batch.outputs.tolist(), openings, strict=True)}) == len(batch.tokens)
    assert torch.equal(batch.spread(batch.tokens), whole.tokens)
    assert torch.equal(batch.shared(whole.positions), batch.positions)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
def test_the_loss_and_its_gradient_stay_the_same(name, recompute):
    config = CONFIGS[name]
    lesson = rewriting(PROMPTS, REPLIES, 0) if config.encoder else continuing(PROMPTS, REPLIES)
    whole = replace(lesson.batch, recompute=recompute, narrow=True)
    batch, found = merged(whole, config), []
    assert len((batch.source or batch).tokens) <= len((whole.source or whole).tokens) - 90
    for each in (whole, batch):
        with tuned(1):
            (loss := (own := network(config)).cross_entropy(each, lesson.targets)).backward()
        found.append((loss.item(), torch.cat([weight.grad.flatten() for weight in own.parameters()])))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-6)
    assert error(found[1][1], found[0][1]) < 1e-5


@pytest.mark.parametrize(
    "config",
    [
        ENCODER,
        replace(DECODER, mixers=(LstmConfig(),)),
        replace(DECODER, feed_forward=ChannelMixConfig(48)),
        replace(DECODER, experts=ExpertsConfig(4, 2, range(2), True, 0.01)),
    ],
)
def test_networks_whose_rows_meet_elsewhere_share_none(config):
    batch = continuing(PROMPTS, REPLIES).batch
    assert merged(batch, config) is batch


def test_each_row_gets_its_own_dropout():
    batch = replace(continuing(PROMPTS, REPLIES).batch, dropout=0.1)
    assert merged(batch, DECODER) is batch


def test_the_samples_of_a_prompt_learn_from_one_copy_of_it(tmp_path, tmp_path_factory, monkeypatch):
    learned, hidden = [], Network.hidden

    def watched(self, batch):
        if torch.is_grad_enabled() and batch.segments:
            learned.append((len(batch.segments), int((batch.positions == 10).sum())))
        return hidden(self, batch)

    monkeypatch.setattr(Network, "hidden", watched)
    rows = [{"text": letter * 60} for letter in "qwxz"]
    model = model_folder(tmp_path_factory, "gpt2")
    aligned(model, tmp_path, "grpo", data=rows[:2], eval=rows[2:], steps=1, batch_size=2, samples=4, pass_tokens=135)
    assert learned == [(4, 1), (4, 1)]
