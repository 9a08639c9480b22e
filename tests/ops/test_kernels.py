"""The CPU kernels against the PyTorch forms, at any shape. test_processes runs these on lesser processors too."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import PRECISIONS, error, network, random_ids, weights_of
from uwaga import ops
from uwaga.config import (
    AlibiPositions,
    AttentionConfig,
    Config,
    FeedForwardConfig,
    LearnedPositions,
    NormConfig,
    RelativePositions,
    RotaryPositions,
    SinusoidalPositions,
)
from uwaga.ops.batch import PAGE, Segment
from uwaga.ops.cpu.runner import CpuRunner
from uwaga.ops.runner import Capacity, Draw

TOLERANCE = {"float32": 1e-4, "bfloat16": 0.03, "int8": 0.08}
PAGES = [7, 2, 5, 0]
PLAIN = Config(300, 40, 128, (AttentionConfig(6, 2, 10),), FeedForwardConfig(50, "silu", gated=True), RotaryPositions())


def runner_for(model, precision, threads=2):
    runner = CpuRunner(model, model.config, precision, Capacity(128, 128, pages=8), threads)
    runner.load(weights_of(model))
    runner._pool.view(np.uint8)[:] = 0xFF  # NaN in every slot that is not written first
    return runner


def logits(runner, ids, start=0):
    runner.step([Segment(ids, len(ids), start, PAGES)], [Draw()] * len(ids))
    return runner.logits(slice(len(ids)))


@st.composite
def configs(draw):
    def pick(*options):
        return draw(st.sampled_from(options))

    positions = pick(
        RotaryPositions(), LearnedPositions(2), SinusoidalPositions(), AlibiPositions(), RelativePositions(8, 20)
    )
    width, size, kv_heads = pick(64, 17, 50, 129, 258, 600), pick(64, 3, 10, 33, 80, 128), pick(1, 2, 3)
    width += width % 2 * (positions == SinusoidalPositions())
    size += size % 2 * (positions == RotaryPositions())
    attention = AttentionConfig(
        kv_heads * pick(1, 3, 9),
        kv_heads,
        size,
        causal=pick(True, False),
        window=pick(None, 1, 5, 32, 33),
        input_bias=pick(False, True),
        output_bias=pick(False, True),
        head_norm=pick(None, NormConfig("rms")),
    )
    activation = pick("relu", "gelu", "gelu_tanh", "silu")
    return Config(
        vocabulary=pick(64, 31, 301),
        width=width,
        context=128,
        mixers=(attention,) * pick(1, 2),
        feed_forward=FeedForwardConfig(pick(128, 9, 172, 321), activation, pick(False, True), pick(False, True)),
        positions=positions,
        norm=NormConfig(pick("layer", "rms")),
        norm_place=pick("before", "after"),
        tied=pick(False, True),
        embedding_scale=pick(1.0, 3.0),
        residual_scale=pick(1.0, 0.5),
        logit_scale=pick(1.0, 0.25),
        embedding_norm=pick(False, True),
        head_bias=pick(False, True),
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@settings(max_examples=60)
@given(config=configs(), count=st.integers(1, 100))
def test_any_shape_equals_the_pytorch_forms(precision, config, count):
    model, ids = network(config), random_ids(count, vocabulary=config.vocabulary)
    assert error(logits(runner_for(model, precision), ids), model(torch.tensor(ids))) < TOLERANCE[precision]


@pytest.mark.parametrize("precision", PRECISIONS)
@settings(max_examples=25)
@given(config=configs(), counts=st.tuples(st.integers(1, 90), st.integers(1, 60)), shared=st.booleans())
def test_any_encoder_decoder_equals_the_pytorch_forms(precision, config, counts, shared):
    model = network(replace(config, encoder=replace(config, tied=shared)))
    ids, target = (random_ids(count, count, config.vocabulary) for count in counts)
    runner, source = runner_for(model, precision), Segment(ids, 0, 0, [6, 1, 3])
    runner.step([Segment(target, len(target), 0, PAGES, source)], [Draw()] * len(target), [source])
    assert (
        error(runner.logits(slice(len(target))), model(torch.tensor(ids), torch.tensor(target))) < TOLERANCE[precision]
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("size", [10, 80])
def test_a_page_copied_at_any_slot_goes_on_as_the_first(precision, size):
    runner, ids = (
        runner_for(network(replace(PLAIN, mixers=(AttentionConfig(6, 3, size),) * 2)), precision),
        random_ids(PAGE),
    )
    whole = logits(runner, ids)
    for slots in range(PAGE):
        runner._pool[1].view(np.uint8)[:] = 0xFF
        runner.copy_page(PAGES[0], 1, slots)
        runner.step([Segment([ids[slots]], 1, slots, [1])], [Draw()])
        assert runner.logits(slice(1))[0].equal(whole[slots])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("window", [None, PAGE + 1])
def test_a_cut_at_every_position_changes_no_bit(precision, window):
    model = network(replace(PLAIN, mixers=(replace(PLAIN.mixers[0], window=window),) * 2))
    ids = random_ids(3 * PAGE + 2)
    whole, runner = logits(runner_for(model, precision, threads=1), ids), runner_for(model, precision, threads=3)
    for cut in range(1, len(ids)):
        runner._pool.view(np.uint8)[:] = 0xFF
        assert torch.cat([logits(runner, ids[:cut]), logits(runner, ids[cut:], cut)]).equal(whole), cut
    runner._pool.view(np.uint8)[:] = 0xFF
    assert torch.cat([logits(runner, [token], at) for at, token in enumerate(ids)]).equal(whole)


class Product(torch.nn.Module):
    """Looks rows up in one matrix and multiplies them by another."""

    def __init__(self, rows, weight):
        super().__init__()
        self.rows, self.weight = torch.nn.Parameter(rows), torch.nn.Parameter(weight)
        self.config = replace(PLAIN, vocabulary=len(weight))

    def forward(self, batch):
        return ops.linear(ops.embed(batch.positions, self.rows), self.weight)


def test_int8_never_saturates():
    """One spike in each block becomes the largest value allowed in all its bytes, on both sides of the product."""
    spikes = torch.zeros(4, 1024)
    spikes[:2, ::64], spikes[2:, 63::64] = torch.tensor([[1.0], [-1.0]]), torch.tensor([[1.0], [-1.0]])
    assert error(logits(runner_for(Product(spikes, spikes), "int8"), [0] * 4), spikes @ spikes.T) < 1e-5


def test_int8_bears_outlying_channels():
    generator = torch.Generator().manual_seed(0)
    rows, weight = torch.randn(8, 2048, generator=generator), torch.randn(64, 2048, generator=generator)
    rows[:, 5], weight[:, 5] = 100, 0.01  # one scale for the whole row would leave the rest with two or three levels
    assert error(logits(runner_for(Product(rows, weight), "int8"), [0] * 8), rows @ weight.T) < 0.06


@pytest.mark.parametrize("precision", PRECISIONS)
def test_many_rows_of_a_wide_product(precision):
    """More rows than stay in the cache at once."""
    generator = torch.Generator().manual_seed(0)
    rows, weight = torch.randn(125, 9000, generator=generator), torch.randn(70, 9000, generator=generator)
    assert (
        error(logits(runner_for(Product(rows, weight), precision), [0] * 125), rows @ weight.T)
        < TOLERANCE[precision] / 3
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", [name for name, _ in network(PLAIN).named_parameters() if name != "embedding.weight"])
def test_nan_is_never_lost(precision, name):
    model = network(PLAIN)
    model.get_parameter(name).data.view(-1)[3] = torch.nan
    assert np.isnan(runner_for(model, precision).step([Segment([1, 2, 3], 1, 0, PAGES)], [Draw()])[0].logprob)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_cache_holds_values_past_the_range_of_half_floats(precision):
    model, ids = network(PLAIN), random_ids(20)
    model.blocks[0].mixer.project.weight.data[-20:] *= 1e6
    assert error(logits(runner_for(model, precision), ids), model(torch.tensor(ids))) < TOLERANCE[precision]


@pytest.mark.parametrize(
    ("segment", "draws"),
    [
        (Segment([300], 0, 0, [0]), []),
        (Segment([-1], 0, 0, [0]), []),
        (Segment([], 0, 0, [0]), []),
        (Segment([1], 2, 0, [0]), [Draw()] * 2),
        (Segment([1], 0, PAGE, [0]), []),
        (Segment([1], 0, -1, [0]), []),
        (Segment([1], 0, 0, [8]), []),
        (Segment([1], 0, 128, [0, 1, 2, 3, 4]), []),
        (Segment([1], 1, 0, [0]), []),
        (Segment([1], 1, 0, [0]), [Draw(forced=300)]),
        (Segment([1], 1, 0, [0]), [Draw(bias={-1: 1.0})]),
        (Segment([1], 1, 0, [0]), [Draw(penalised=[300])]),
    ],
)
def test_no_index_reaches_a_kernel_unchecked(segment, draws):
    with pytest.raises(ValueError, match=r"segment|step|draw"):
        runner_for(network(PLAIN), "float32").step([segment], draws)
