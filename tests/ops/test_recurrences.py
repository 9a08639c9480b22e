"""The kernels of recurrences and experts against the PyTorch forms, forwards and backwards, at any shape."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import PRECISIONS, error, network, random_ids, weights_of
from uwaga import UwagaError
from uwaga.config import (
    ENDLESS,
    AttentionConfig,
    ChannelMixConfig,
    Config,
    ExpertsConfig,
    FeedForwardConfig,
    LstmConfig,
    MambaConfig,
    NormConfig,
    RwkvConfig,
)
from uwaga.engine import Engine, Logits, Scoring
from uwaga.ops import Batch, forms
from uwaga.ops.cpu.runner import CpuRunner
from uwaga.ops.cpu.training.recurrences import Recurrence
from uwaga.ops.runner import Capacity

TOLERANCE = {"float32": 1e-4, "bfloat16": 0.03, "int8": 0.08}
TEXTS = [random_ids(length, seed=length) for length in (70, 1, 32, 2, 33)]
MAMBA = Config(300, 40, ENDLESS, (MambaConfig(80, 16, 4, 3),) * 2, None, None)
RWKV = Config(300, 40, ENDLESS, (RwkvConfig(40),) * 2, ChannelMixConfig(90), None)
LSTM = Config(300, 40, 128, (LstmConfig(),) * 2, None, None)
TRANSLATOR = replace(LSTM, encoder=replace(LSTM, mixers=(LstmConfig(causal=False),) * 2, tied=True))
KINDS = {"mamba": MAMBA, "rwkv": RWKV, "lstm": LSTM, "translator": TRANSLATOR}


@st.composite
def configs(draw, kind):
    def pick(*options):
        return draw(st.sampled_from(options))

    config, width = KINDS[kind], pick(64, 18, 130, 300)
    if kind == "mamba":
        shape = pick(128, 7, 70, 450), pick(16, 1, 7), pick(4, 2, 5), pick(4, 33)
        mixer = MambaConfig(*shape, pick(True, False), pick(True, False), pick(None, NormConfig("rms")))
        config = replace(config, mixers=(mixer,) * 2)
    if kind == "rwkv":
        config = replace(config, mixers=(RwkvConfig(pick(64, 7, 450)),) * 2)
    return replace(config, width=width, encoder=config.encoder and replace(config.encoder, width=width))


def lasting(config):
    """A network whose state fades slowly."""
    model = network(config)
    for name, parameter in model.named_parameters():
        parameter.data -= 3 * name.endswith("log_rates")
    return model


def engine_for(model, precision, tokens=128):
    runner = CpuRunner(model, model.config, precision, Capacity(tokens, 128, pages=16), threads=2)
    runner.load(weights_of(model))
    runner._pool.view(np.uint8)[:] = 0xFF  # NaN wherever nothing is written first
    return Engine(runner)


def both(model, precision):
    sources = TEXTS[::-1] if model.encoder else [None] * len(TEXTS)
    sequences = [Logits(list(text), 300, source) for text, source in zip(TEXTS, sources, strict=True)]
    engine_for(model, precision).submit(sequences)
    with patch.dict(forms.TUNED, clear=True), torch.no_grad():
        want = model(Batch.of(TEXTS, sources=model.encoder and sources))
    return torch.cat([each.future.result() for each in sequences]), want


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5)
@given(data=st.data())
def test_the_engine_equals_the_forms(kind, precision, data):
    got, want = both(lasting(data.draw(configs(kind))), precision)
    assert (
        error(got, want) < 1e-4 if precision == "float32" else (got - want).norm() < TOLERANCE[precision] * want.norm()
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("number", "chosen", "renormalised", "inner"), [(8, 2, True, 70), (3, 1, False, 300), (5, 5, False, 9)]
)
def test_experts_equal_the_forms(precision, number, chosen, renormalised, inner):
    experts = ExpertsConfig(number, chosen, range(2), renormalised, 0)
    alone = AttentionConfig(2, 1, 10, window=1)  # so that one token's experts change no other token
    config = Config(300, 50, 128, (alone,) * 2, FeedForwardConfig(inner, "silu", True), None)
    got, want = both(network(replace(config, experts=experts)), precision)
    errors = (got - want).norm(dim=1) / want.norm(dim=1)  # rounding may swap two experts that score alike
    assert errors.quantile(1 if precision == "float32" else 0.9) < TOLERANCE[precision]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(data=st.data())
def test_gradients_equal_the_forms(kind, data):
    model = lasting(data.draw(configs(kind)))
    texts = [TEXTS[::-1], TEXTS] if model.encoder else [TEXTS]
    loss = model.loss(*texts)
    with patch.dict(forms.TUNED, clear=True):
        wanted = model.loss(*texts)
    assert error(loss, wanted) < 1e-5
    names, parameters = zip(*model.named_parameters(), strict=True)
    for name, got, want in zip(names, *(torch.autograd.grad(each, parameters) for each in (loss, wanted)), strict=True):
        assert error(got, want) < 1e-4, name


@pytest.mark.parametrize("config", [MAMBA, RWKV, LSTM], ids=["mamba", "rwkv", "lstm"])
def test_a_packed_text_owes_nothing_to_the_one_before(config):
    model, second = lasting(config), TEXTS[0]
    one, other = (model(Batch.of([first, second]))[45:] for first in (random_ids(45, 1), random_ids(45, 2)))
    assert one.equal(other)
    assert error(model(Batch.of([[*random_ids(45, 1), *second]]))[45:][5:], one[5:]) > 1e-3
    (slope,) = torch.autograd.grad(model(Batch.of([[299] * 45, [1, 2, 3]]))[45:].square().sum(), model.embedding.weight)
    assert slope[1].any()
    assert not slope[299].any()


def test_a_scan_keeps_no_state_for_each_token():
    model, kept = lasting(MAMBA), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        x = model.blocks[0].mixer(torch.randn(640, 40), Batch.of([random_ids(640)]), model.positions)
    assert isinstance(x.grad_fn.next_functions[0][0], Recurrence._backward_cls)
    assert max(kept) <= 640 * 2 * 80


@pytest.mark.parametrize("kind", KINDS)
def test_a_loss_takes_ids_as_other_calls_do(kind):
    model = lasting(KINDS[kind])

    def loss(texts):
        return model.loss(*[texts] * (2 if model.encoder else 1))

    assert loss([1, 2, 3]) == loss([[1, 2, 3]]) == loss(torch.tensor([1, 2, 3]))
    for texts, cause in (([[1, 300]], "token id"), ([[1.5, 2]], "token id"), ([[1, 2], []], "empty"), ([[1]], "two")):
        with pytest.raises(UwagaError, match=cause):
            loss(texts)


def test_rwkv_stays_finite_over_100_000_tokens():
    """Its keys are far past what exp can take, and some channels forget nothing."""
    model = lasting(RWKV)
    for block in model.blocks:
        block.mixer.key.weight.data *= 200
        block.mixer.log_rates.data = torch.linspace(-30, 5, 40)
    ids = random_ids(100_000)
    engine_for(model, "float32").submit([scoring := Scoring(ids)])
    logprobs = torch.tensor(scoring.future.result())
    assert len(logprobs) == 99_999
    assert logprobs.isfinite().all()
    model.loss([ids]).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
