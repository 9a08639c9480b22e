"""The kernel that chooses tokens, against its specification, and that against transformers."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import network, weights_of
from uwaga.config import AlibiPositions, AttentionConfig, Config, FeedForwardConfig
from uwaga.ops.batch import Segment
from uwaga.ops.cpu.runner import CpuRunner
from uwaga.ops.eager import choose
from uwaga.ops.runner import Capacity, Draw

SIZE = 1001
TOKENS = st.integers(0, SIZE - 1)
DRAWS = st.builds(
    Draw,
    temperature=st.sampled_from([0.0, 1e-20, 0.3, 1.0, 5.0]),
    top_k=st.sampled_from([0, 1, 2, 50, SIZE]),
    top_p=st.sampled_from([1.0, 0.0, 0.3, 0.9]),
    min_p=st.sampled_from([0.0, 0.05, 1.0]),
    uniform=st.integers(0, 996).map(lambda step: step / 997),
    penalty=st.sampled_from([1.0, 0.5, 3.0]),
    penalised=st.lists(TOKENS, max_size=30),
    bias=st.dictionaries(TOKENS, st.sampled_from([-torch.inf, -3.0, 8.0]), max_size=3),
    forced=st.sampled_from([None] * 5 + [0, SIZE - 1]),
    ranked=st.sampled_from([0, 0, 1, 5, 128]),
    renormalised=st.booleans(),
    allowed=st.sampled_from([0, 0, 2, 97]).map(lambda step: np.arange(SIZE) % step == 1 if step else None),
)


@pytest.fixture(scope="module")
def runner():
    config = Config(SIZE, 16, 64, (AttentionConfig(2, 2, 8),), FeedForwardConfig(16), AlibiPositions(), logit_scale=3.0)
    model = network(config)
    runner = CpuRunner(model, config, "float32", Capacity(pages=1), 2)
    runner.load(weights_of(model))
    return runner


@settings(max_examples=150)
@given(rows=st.lists(st.tuples(TOKENS, DRAWS), min_size=1, max_size=8))
def test_kernel_equals_its_specification(runner, rows):
    tokens, draws = zip(*rows, strict=True)
    choices = runner.step([Segment(tokens, len(tokens), 0, [0])], draws)
    for choice, logits, draw in zip(choices, runner.logits(slice(len(rows))), draws, strict=True):
        want = choose(logits, draw)
        assert choice[:2] == pytest.approx(want[:2], abs=1e-5)
        assert list(choice.ranking) == pytest.approx(list(want.ranking), abs=1e-5)


def test_draws_have_the_distribution_that_transformers_samples_from(runner):
    seen, count = list(range(0, SIZE, 17)), 2000
    draw = Draw(temperature=1.5, top_k=40, top_p=0.9, min_p=0.02, penalty=1.4, penalised=seen)
    evenly = (draw._replace(uniform=(step + 0.5) / count) for step in range(count))
    tokens = [runner.step([Segment([7], 1, 0, [0])], [each])[0].token for each in evenly]
    steps = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.4),
            transformers.TemperatureLogitsWarper(1.5),
            transformers.TopKLogitsWarper(40),
            transformers.TopPLogitsWarper(0.9),
            transformers.MinPLogitsWarper(0.02),
        ]
    )
    want = steps(torch.tensor([seen]), runner.logits(slice(1)))[0].softmax(0)
    assert set(tokens) == set(want.nonzero()[:, 0].tolist())
    assert (torch.tensor(tokens).bincount(minlength=SIZE) / count - want).abs().max() < 1.01 / count
