"""Pairs beside a network's matrices, under autograd."""

from dataclasses import replace

import pytest
import torch

import uwaga
from tests.adapted import IDS, base, disturb, filled, saved
from tests.support import error
from uwaga.checkpoint import Checkpoint, Fresh, adapters
from uwaga.nn.linear import Linear
from uwaga.nn.lora import Lora, Pair, layers_of
from uwaga.ops import Batch


def attached(folder, **options):
    network = filled(source := Checkpoint(folder))
    adapters.attach(source, network, 4, 0, **options)
    return network


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_results_and_gradients_follow_the_formula(autocast, tolerance):
    torch.manual_seed(0)
    layer, x, slope = Linear(20, 8, 4, 12, bias=True), torch.randn(7, 20, requires_grad=True), torch.randn(7, 24)
    layer.weight.data.normal_(), layer.bias.data.normal_()
    first, last = Pair(torch.randn(2, 20), torch.randn(8, 2), 0.5), Pair(torch.randn(3, 20), torch.randn(12, 3), 2, 12)
    layer.lora = Lora([last, first], 24)
    update = torch.cat([0.5 * first.up @ first.down, torch.zeros(4, 20), 2 * last.up @ last.down])
    want = x @ (layer.weight + update).T + layer.bias
    with torch.autocast("cpu", enabled=autocast):
        got = layer(x)
    assert error(got.float(), want) < tolerance
    assert error(layer.lora.merged(layer.weight), layer.weight + update) < 1e-6
    gradients = (torch.autograd.grad(each, [x, *layer.parameters()], slope) for each in (got.float(), want))
    assert max(map(error, *gradients)) < tolerance


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        *((family, None) for family in ("gpt2", "llama", "rwkv", "jamba")),
        ("mamba", ["in_proj", "x_proj", "dt_proj", "out_proj"]),
    ],
)
def test_it_starts_as_the_base_and_only_pairs_learn(family, targets, tmp_path):
    folder, ids = saved(base(family), tmp_path), torch.tensor(IDS)
    plain, network = filled(Checkpoint(folder)), attached(folder, targets=targets)
    assert error(network(ids), plain(ids)) < 1e-6
    own = dict(plain.named_parameters())
    assert own.keys() < dict(network.named_parameters()).keys()
    disturb(network)(replace(Batch.of([IDS]), recompute=True)).square().sum().backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad is None if name in own else parameter.grad.abs().max() > 0, name


def test_slices_are_paired_as_the_checkpoint_stores_them(tiny_folder, tmp_path):
    def rows(network):
        return [(pair.start, len(pair.up)) for pair in layers_of(network)["blocks.1.mixer.project"].pairs]

    assert rows(attached(tiny_folder)) == [(0, 72), (72, 24), (96, 24)]
    assert rows(attached(tiny_folder, targets=["q_proj", "self_attn.v_proj"])) == [(0, 72), (96, 24)]
    assert rows(attached(saved(base("gpt2"), tmp_path))) == [(0, 180)]


def test_a_frozen_matrix_is_held_once_and_in_its_shortest_exact_type(tiny_folder, tmp_path):
    network, kept = attached(saved(base("llama").bfloat16(), tmp_path), also=["norm.weight"]), []
    assert network.norm.weight.requires_grad
    assert attached(tiny_folder).blocks[0].mixer.output.weight.dtype == torch.float32
    layer = network.blocks[0].mixer.output
    assert layer.weight.dtype == torch.bfloat16
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
        layer(torch.ones(5, 72, requires_grad=True))
    assert [each.data_ptr() for each in kept if each.shape == (72, 72)] == [layer.weight.data_ptr()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["q_proj", "proj"]}, "'proj' names no layer.*q_proj, k_proj"),
        ({"targets": []}, "names no layer"),
        ({"also": ["head.bias"]}, "no parameter head.bias"),
    ],
)
def test_mistakes(tiny_folder, options, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        attached(tiny_folder, **options)


def test_a_new_model_has_no_base():
    source = Fresh("lstm", {"vocabulary": 20, "width": 8, "layers": 1}, 0)
    with pytest.raises(uwaga.UwagaError, match="needs a base"):
        adapters.attach(source, filled(source), 4, 0)
