"""Every family equals transformers: through the PyTorch ops, through the engine, in its gradients and when saved."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM

import uwaga
from tests.families.cases import CASES, LLAMA3
from tests.support import ANY_SHAPE, edit_json, error, random_ids, reference
from uwaga.checkpoint import Checkpoint

IDS = random_ids(150)


@pytest.fixture(scope="module", params=CASES)
def pair(request, tmp_path_factory):
    family, settings = CASES[request.param]
    theirs, folder = reference(family, **settings), tmp_path_factory.mktemp(request.param)
    theirs.save_pretrained(folder)
    return uwaga.load(folder), theirs


def test_logits(pair):
    ours, theirs = pair
    want = theirs(torch.tensor([IDS])).logits
    assert error(ours.network(torch.tensor([IDS])), want) < 1e-4
    assert error(ours.logits(IDS), want[0]) < 1e-4


def test_greedy_tokens(pair):
    ours, theirs = pair
    want = theirs.generate(torch.tensor([IDS[:20]]), max_new_tokens=50, do_sample=False)[0, 20:]
    assert ours.generate(IDS[:20], max_tokens=50).tokens == want.tolist()


def test_loss_and_gradients(pair, tmp_path):
    ours, theirs = pair[0], copy.deepcopy(pair[1])
    ids = torch.tensor([IDS[:50], IDS[50:100]])
    balancing = {"output_router_logits": True} if ours.config.experts else {}
    got, want = ours.network.loss(ids), theirs(ids, labels=ids, use_cache=False, **balancing).loss
    assert error(got, want) < 1e-5
    (got + want).backward()
    for parameter in theirs.parameters():
        parameter.data = parameter.grad
    theirs.save_pretrained(tmp_path)  # as weights, they are read under our names and in our arrangement
    gradients = Checkpoint(tmp_path)
    for name, parameter in ours.network.named_parameters():
        assert error(parameter.grad, torch.cat(list(gradients.blocks(name)))) < 1e-4, name


@pytest.mark.parametrize("case", [name for name, (family, _) in CASES.items() if family in ("mamba", "rwkv")])
def test_the_weights_under_test_remember(case):
    """Otherwise a state that was lost on the way would pass the tests above. Jamba's are drawn alike."""
    family, settings = CASES[case]
    first, second = reference(family, **settings)(torch.tensor([IDS, [IDS[1], *IDS[1:]]])).logits
    assert error(first[100:], second[100:]) > 1e-3


def test_saved_folder_loads_in_transformers(pair, tmp_path):
    ours, theirs = pair
    ours.save(tmp_path)
    saved, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True, **ANY_SHAPE)
    assert not any(report.values())
    assert saved(torch.tensor([IDS])).logits.equal(theirs(torch.tensor([IDS])).logits)
    assert uwaga.load(tmp_path).logits(IDS).equal(ours.logits(IDS))


@pytest.mark.parametrize("key", ["rope_type", "type"])
def test_both_layouts_of_rotary_settings_agree(tmp_path, key):
    reference(rope_parameters=dict(LLAMA3)).save_pretrained(tmp_path)
    nested = uwaga.load(tmp_path).logits(IDS)
    scaling = {key if name == "rope_type" else name: value for name, value in LLAMA3.items() if name != "rope_theta"}
    edit_json(tmp_path / "config.json", "rope_parameters", rope_theta=LLAMA3["rope_theta"], rope_scaling=scaling)
    assert uwaga.load(tmp_path).logits(IDS).equal(nested)
