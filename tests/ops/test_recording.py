"""Recording sees every op or refuses, and fusing changes no result."""

import pytest
import torch

from tests.ops.test_kernels import PLAIN, Product, logits, runner_for
from tests.support import error, network
from uwaga import ops
from uwaga.ops import symbols


@pytest.mark.parametrize(
    "unseen",
    [
        torch.tanh,
        lambda x: x.sum(),
        lambda x: x - x,
        lambda x: x + 1,
        lambda x: x[0],
        bool,
        lambda x: x * torch.ones(4),
    ],
)
def test_what_cannot_be_recorded_raises(unseen):
    with pytest.raises((TypeError, AttributeError)):
        symbols.record(lambda batch: unseen(ops.embed(batch.tokens, torch.empty(9, 4))))


def test_a_block_is_fused():
    kernels = [launch.kernel for launch in runner_for(network(PLAIN), "int8").tape.launches]
    assert kernels.count("product.product") == 5
    assert "rowwise.pointwise" not in kernels


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, linear: (y := linear(x)) + ops.activate(y, "gelu"),
        lambda x, linear: ops.activate(x + linear(x), "silu"),
        lambda x, linear: (x + linear(x)) * 0.5 * 3,
        lambda x, linear: ops.activate(linear(x) * 2, "gelu_tanh") * x,
        lambda x, linear: x + (x + linear(linear(x))),
    ],
)
def test_formulas_that_fuse_only_in_part(formula):
    class Formula(Product):
        def forward(self, batch):
            return formula(ops.embed(batch.positions, self.rows), lambda x: ops.linear(x, self.weight))

    model = Formula(*torch.randn(2, 21, 21, generator=torch.Generator().manual_seed(0)))
    assert error(logits(runner_for(model, "float32"), [0] * 21), model(ops.Batch.of([[0] * 21]))) < 1e-5
