"""Adapters from whole runs: what is trained beside the pairs is saved with them."""

import json
import subprocess
import sys

import pytest
import torch

import uwaga
from tests.support import error, perturb
from tests.test_cli import run
from tests.training import lessons
from tests.training.runs import after_update, weights

IDS = [257, 70, 71, 72, 258]
CHILD = """
import json, sys, uwaga
model = uwaga.load(sys.argv[1], threads=1)
print(json.dumps([model.labels, model.logits(json.loads(sys.argv[2])).tolist()]))
"""


@pytest.fixture
def adapt(monkeypatch):
    """Trains, and gives the logits of the network in memory, which no file has had a part in."""
    networks = []
    after_update(monkeypatch, lambda learner, step: networks.append(learner.network))

    def adapt(model, data, out, **options):
        uwaga.train(model, data, out=out, steps=3, lr=0.02, threads=1, precision="float32", **options)
        return networks[-1](torch.tensor([IDS]))[0].detach()

    return adapt


def test_a_new_head_predicts_the_same_in_a_new_process(tmp_path, adapt):
    """A5"""
    base = lessons.encoder_folder(tmp_path, "distilbert", "ForMaskedLM")
    want = adapt(base, lessons.labelled(40), tmp_path / "out", lora=2)
    command = [sys.executable, "-c", CHILD, tmp_path / "out", json.dumps(IDS)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert child.returncode == 0, child.stderr
    labels, logits = json.loads(child.stdout)
    assert labels == ["other", "pet"]
    assert error(torch.tensor(logits), want) < 1e-4


def test_an_adapter_goes_on_to_other_tasks(tmp_path, adapt):
    model = lessons.encoder_folder(tmp_path, "bert", "")
    for at, data in enumerate((lessons.repetitions(20), lessons.labelled(20), lessons.tagged(20))):
        want = adapt(model, data, model := tmp_path / str(at), lora=2)
        assert run("export", model, "--merge", "--out", tmp_path / "merged", "--overwrite")[0] == 0
        for folder in (model, tmp_path / "merged"):
            assert error(uwaga.load(folder).network(torch.tensor([IDS]))[0], want) < 1e-4


@pytest.mark.parametrize(
    ("preset", "data"),
    [
        ("jamba-tiny", lessons.repetitions(20)),
        ("rwkv-tiny", lessons.repetitions(20)),
        ("lstm-tiny", lessons.translations(20)),
        ("t5-tiny", lessons.translations(20)),
        ("swin-tiny", lessons.pictures(6)),
    ],
)
def test_every_pair_learns_behind_recomputed_blocks(tmp_path, preset, data):
    """A4: with frozen embeddings, no block's input asks for a gradient."""
    source = lessons.small(tmp_path, preset, data, {"layers": 2} if preset == "jamba-tiny" else {}).source
    base = lessons.saved(tmp_path / "base", source, perturb(lessons.built(source)))
    uwaga.train(base, data, out=tmp_path / "out", lora=2, recompute=True, steps=1, threads=1)
    moved = {name: bool(each.any()) for name, each in weights(tmp_path / "out").items() if "lora_B" in name}
    assert {*moved.values()} == {True}, moved
