"""The LSTM against PyTorch's own, and additive attention against its paper's formula."""

import pytest
import torch
from torch import nn

import uwaga
from tests.support import error, perturb, random_ids

SOURCE, TARGET = torch.tensor(random_ids(23)), torch.tensor(random_ids(60, seed=1))


def torch_lstm(mixer, x):
    """torch.nn.LSTM on the mixer's own parameters, so that their gradients come through it."""
    width, directions = x.shape[1], mixer.directions
    ours = {"weight_ih": mixer.project.weight, "weight_hh": mixer.recurrent, "bias_ih": mixer.project.bias}
    weights = {
        f"{name}_l0{ending}": part
        for name, whole in (ours | {"bias_hh": torch.zeros(4 * width)}).items()
        for ending, part in zip(("", "_reverse"), whole.chunk(directions), strict=False)
    }
    theirs = nn.LSTM(width, width // directions, bidirectional=directions == 2)
    return torch.func.functional_call(theirs, weights, x, strict=True)[0]


def affine(layer, x):
    return nn.functional.linear(x, layer.weight, layer.bias)


def normed(norm, x):
    return nn.functional.layer_norm(x, x.shape[-1:], norm.weight, norm.bias)


def additive(cross, x, encoded):
    contexts = []
    for state in x:
        energies = (affine(cross.query, state) + affine(cross.key, encoded)).tanh() @ cross.score[0]
        contexts.append(energies.softmax(0) @ encoded)
    return affine(cross.output, torch.stack(contexts))


def logits(network, *texts):
    def climb(stack, ids, encoded=None):
        x = network.embedding.weight[ids]
        for block in stack.blocks:
            x = x + torch_lstm(block.mixer, normed(block.mixer_norm, x))
            if encoded is not None:
                x = x + additive(block.cross, normed(block.cross_norm, x), encoded)
        return normed(stack.norm, x)

    encoded = climb(network.encoder, texts[0]) if network.encoder else None
    return climb(network, texts[-1], encoded) @ network.embedding.weight.T


@pytest.mark.parametrize(("width", "layers"), [(64, 1), (38, 3)])
@pytest.mark.parametrize(("preset", "texts"), [("lstm", [TARGET]), ("lstm-attention", [SOURCE, TARGET])])
def test_logits_and_gradients(preset, texts, width, layers):
    model = uwaga.create(preset, vocabulary=300, width=width, layers=layers)
    network = perturb(model.network)
    with torch.no_grad():
        for name, bias in network.named_parameters():
            if name.endswith("mixer.project.bias"):  # open forget gates, so that a lost state would show
                bias.view(2 if "encoder" in name else 1, 4, -1)[:, 1] += 4
    want = logits(network, *texts)
    assert error(logits(network, *texts[:-1], TARGET[1:])[40:], want[41:]) > 1e-2
    assert error(network(*texts), want) < 1e-4
    assert error(model.logits(*(each.tolist() for each in texts)), want) < 1e-4
    names, parameters = zip(*network.named_parameters(), strict=True)
    losses = network.loss(*texts), nn.functional.cross_entropy(want[:-1], TARGET[1:])
    for name, got, wanted in zip(names, *(torch.autograd.grad(loss, parameters) for loss in losses), strict=True):
        assert error(got, wanted) < 1e-4, name
