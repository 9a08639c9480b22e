"""The fused kernels of training against the PyTorch forms: values and gradients."""

from dataclasses import replace
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.ops.test_kernels import PLAIN, configs
from tests.support import error, network, random_ids
from uwaga import ops
from uwaga.config import Activation, ExpertsConfig
from uwaga.ops import Batch, KeyValues
from uwaga.ops.cpu.training import tuned

TEXTS = [random_ids(length, seed=length) for length in (70, 1, 32, 2, 33, 100)]


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def with_gradients(function, inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    out = function(*inputs)
    return out, *torch.autograd.grad(out, inputs, noise(*out.shape, seed=9).bfloat16().to(out.dtype))


def check(function, *inputs, dtype=torch.float32):
    """The form gets the same rounded inputs, and computes in float32."""
    inputs = [each.to(dtype) for each in inputs]
    with tuned(3):
        got = with_gradients(function, inputs)
    assert got[0].grad_fn._forward_cls.__module__.startswith("uwaga")
    for mine, want in zip(got, with_gradients(function, [each.float() for each in inputs]), strict=True):
        assert error(mine.float(), want) < (2e-5 if dtype == torch.float32 else 2**-7)


def loss_and_gradients(model, batch):
    loss = model.cross_entropy(batch, batch.tokens.roll(1), smoothing=0.1)
    return loss, *torch.autograd.grad(loss, list(model.parameters()))


@settings(max_examples=15)
@given(config=configs(), crossed=st.booleans())
def test_a_network_equals_its_forms(config, crossed):
    config = replace(config, vocabulary=300)
    model = network(replace(config, encoder=config if crossed else None))
    batch = Batch.of(TEXTS, sources=TEXTS[::-1] if crossed else None)
    with tuned(2):
        got = loss_and_gradients(model, batch)
    for mine, want in zip(got, loss_and_gradients(model, batch), strict=True):
        assert (mine - want).abs().max() < 1e-4 * max(want.abs().max(), 1)  # a bias of keys has no gradient


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
class TestEachOp:
    @pytest.mark.parametrize("activation", get_args(Activation))
    @pytest.mark.parametrize("gated", [False, True])
    def test_activate(self, dtype, activation, gated):
        check(lambda x: ops.activate(x, activation, gated), 3 * noise(7, 150), dtype=dtype)

    @pytest.mark.parametrize("centre", [False, True])
    def test_norm(self, dtype, centre):
        check(lambda x, g, b: ops.norm(x, g, b, 0.01, centre), 1 + noise(7, 3, 70), *noise(2, 70), dtype=dtype)

    def test_rotate(self, dtype):
        turn = ops.sinusoids(torch.arange(7), tuple(noise(21).tolist()), 1.1, False)
        check(lambda x: ops.rotate(x, turn), noise(7, 3, 42), dtype=dtype)

    def test_attend(self, dtype):
        batch, state = Batch.of(TEXTS), KeyValues(2, 20)
        inputs = noise(238, 4, 20), *noise(2, 238, 2, 20, seed=1)
        check(
            lambda q, k, v: ops.attend(q, k, v, batch, state, 0.3, True, 40, (0.5, 0.1, 0, 0.01)), *inputs, dtype=dtype
        )

    def test_cross_entropy(self, dtype):
        """Enough logits for three turns."""
        targets = torch.tensor(random_ids(350, vocabulary=13_500))
        inputs = noise(350, 4), noise(13_500, 4) / 4, noise(13_500) / 4
        if dtype == torch.float32:
            return check(lambda x, w, b: ops.cross_entropy(x, w, b, targets, 0.2), *inputs)
        with tuned(2), torch.autocast("cpu"):
            got = with_gradients(lambda x, w, b: ops.cross_entropy(x, w, b, targets, 0.2), inputs)
        wanted = with_gradients(lambda x, w, b: ops.cross_entropy(x, w, b, targets, 0.2), inputs)
        assert all(0 < error(mine, want) < 2**-6 for mine, want in zip(got, wanted, strict=True))

    def test_logprobs(self, dtype, monkeypatch):
        """Three turns, of which only the first is kept for the way back."""
        monkeypatch.setattr("uwaga.ops.loss.KEPT", 1)
        targets = torch.tensor(random_ids(350, vocabulary=13_500))
        inputs = noise(350, 4), noise(13_500, 4) / 4, noise(13_500) / 4
        if dtype == torch.float32:
            return check(lambda x, w, b: ops.logprobs(x, w, b, targets), *inputs)
        with tuned(2), torch.autocast("cpu"):
            got = with_gradients(lambda x, w, b: ops.logprobs(x, w, b, targets), inputs)
        wanted = with_gradients(lambda x, w, b: ops.logprobs(x, w, b, targets), inputs)
        assert all(0 < error(mine, want) < 2**-6 for mine, want in zip(got, wanted, strict=True))


def test_dropout_keeps_the_mean_and_its_mask():
    x, other = noise(500, 200), torch.ones(500, 200, requires_grad=True)
    with tuned(2), torch.random.fork_rng():
        torch.manual_seed(0)
        out = ops.add(x, other, 0.25)
    (mask,) = torch.autograd.grad(out.sum(), other)
    assert out.equal(x + mask)
    assert mask.unique().tolist() == pytest.approx([0, 4 / 3])
    assert abs(mask.mean() - 1) < 0.02
    assert (mask.mean(0) - 1).abs().max() < 0.15
    assert len(mask.unique(dim=0)) > 480


def test_recomputed_blocks_give_the_same_gradients_with_dropout():
    model = network(replace(PLAIN, mixers=PLAIN.mixers * 2, experts=ExpertsConfig(4, 2, range(1), True, 0.5)))

    def run(**changes):
        with tuned(2), torch.random.fork_rng():
            torch.manual_seed(0)
            return loss_and_gradients(model, replace(Batch.of(TEXTS), **changes))

    assert all(map(torch.equal, run(dropout=0.2), run(dropout=0.2, recompute=True)))
    assert run(dropout=0.2)[0] != run()[0]


def test_outside_training_a_network_has_second_derivatives():
    with tuned(1):
        pass
    x = noise(3, 8).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: ops.activate(x, "gelu", gated=True), x)
