"""The parts that no family uses yet, against their papers' formulas and PyTorch's own layers."""

import math
from dataclasses import replace

import pytest
import torch

from tests.support import error, network, perturb, random_ids
from uwaga import ops
from uwaga.config import AttentionConfig, Config, FeedForwardConfig, RotaryPositions, SinusoidalPositions
from uwaga.nn.positions import Alibi, Positions, Rotary, Sinusoidal
from uwaga.ops import Batch, KeyValues

ATTENTION = AttentionConfig(4, 4, 6, causal=False, input_bias=True, output_bias=True)
CONFIG = Config(300, 24, 300, (ATTENTION,), FeedForwardConfig(40, bias=True), SinusoidalPositions())


@pytest.mark.parametrize("place", ["before", "after"])
def test_block_equals_pytorchs_encoder_layer(place):
    theirs = perturb(torch.nn.TransformerEncoderLayer(24, 4, 40, dropout=0, norm_first=place == "before"))
    block = network(replace(CONFIG, norm_place=place)).blocks[0]
    block.mixer.project.weight, block.mixer.project.bias = (
        theirs.self_attn.in_proj_weight,
        theirs.self_attn.in_proj_bias,
    )
    twins = [
        (block.mixer.output, theirs.self_attn.out_proj),
        (block.feed_forward.expand, theirs.linear1),
        (block.feed_forward.output, theirs.linear2),
        (block.mixer_norm, theirs.norm1),
        (block.feed_forward_norm, theirs.norm2),
    ]
    for ours, twin in twins:
        ours.load_state_dict(twin.state_dict())
    x = torch.randn(9, 24, generator=torch.Generator().manual_seed(0))
    assert error(block(x, Batch.of([[0] * 9]), Positions()), theirs(x)) < 1e-5


def test_sinusoids_are_the_papers():
    got = Sinusoidal(8, SinusoidalPositions()).add(torch.zeros(50, 8), Batch.of([[0] * 50]))
    want = [[wave(at / 10_000 ** (2 * i / 8)) for i in range(4) for wave in (math.sin, math.cos)] for at in range(50)]
    assert error(got, torch.tensor(want)) < 1e-5


def test_alibi_slopes_are_the_papers():
    assert Alibi().bias(8) == tuple(2.0**-step for step in range(1, 9))
    assert Alibi().bias(6) == (2**-2, 2**-4, 2**-6, 2**-8, 2**-1, 2**-3)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [None, 3])
@pytest.mark.parametrize("slopes", [None, (0.5, 0.25, 0.1, 0.0)])
def test_attention_is_the_formula(causal, window, slopes):
    generator = torch.Generator().manual_seed(0)
    queries, keys, values = (torch.randn(7, heads, 5, generator=generator) for heads in (4, 2, 2))
    got = ops.attend(queries, keys, values, Batch.of([[0] * 7]), KeyValues(2, 5), 0.3, causal, window, slopes)
    for i in range(7):
        seen = [j for j in range(7) if (j <= i or not causal) and abs(i - j) < (window or 7)]
        for head in range(4):
            slope = slopes[head] if slopes else 0
            scores = torch.stack([queries[i, head] @ keys[j, head // 2] * 0.3 - slope * abs(i - j) for j in seen])
            assert error(got[i, head], scores.softmax(0) @ values[seen, head // 2]) < 1e-5


def test_packed_sequences_do_not_see_each_other():
    model, sequences = network(CONFIG), [random_ids(2), random_ids(40, 1)]
    assert error(model(Batch.of(sequences)), torch.cat([model(torch.tensor(each)) for each in sequences])) < 1e-5


def test_angles_stay_float32_in_a_model_cast_to_bfloat16():
    """bfloat16 cannot tell position 256 from 257."""
    rotary, batch, heads = Rotary(8, RotaryPositions()), Batch.of([[0] * 258]), torch.ones(258, 1, 8)
    want = rotary.rotate(heads, batch).bfloat16()
    assert rotary.bfloat16().rotate(heads.bfloat16(), batch).equal(want)
    assert not want[256].equal(want[257])
