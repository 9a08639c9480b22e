"""What `uwaga info` says from a config alone."""

import shutil

import pytest

import uwaga
from tests.families.cases import CASES
from tests.support import reference
from uwaga import UwagaError
from uwaga.checkpoint import summary
from uwaga.checkpoint.summary import summarise


@pytest.mark.parametrize("case", CASES)
def test_parameters_are_those_of_an_allocated_model(case, tmp_path):
    family, settings = CASES[case]
    theirs = reference(family, **settings)
    theirs.config.save_pretrained(tmp_path)
    assert summarise(tmp_path)["parameters"] == theirs.num_parameters()


@pytest.mark.parametrize(
    ("name", "a_token", "a_source_token", "a_sequence"),
    [
        ("gpt3-175b", 96 * 2 * 12288, None, None),
        ("llama3-8b", 32 * 2 * 8 * 128, None, None),
        ("transformer-base", 6 * 2 * 512, 6 * 2 * 512, None),
        ("mamba-130m", 0, None, 24 * 1536 * (16 + 3)),
        ("rwkv-169m", 0, None, 12 * 768 * 5),
        ("jamba-52b", 4 * 2 * 8 * 128, None, 28 * 8192 * (16 + 3)),
        ("lstm", 0, None, 4 * 2 * 1024),
        ("lstm-attention", 0, 4 * 2 * 1024, 4 * 2 * 1024),
    ],
)
def test_state(name, a_token, a_source_token, a_sequence):
    facts = summarise(name)
    assert facts["cache_bytes_a_token"] == {"float32": 4 * a_token, "bfloat16": 2 * a_token, "int8": 2 * a_token}
    assert facts.get("cache_bytes_a_source_token", {}).get("float32") == (a_source_token and 4 * a_source_token)
    assert facts.get("recurrent_bytes_a_sequence") == (a_sequence and 4 * a_sequence)


def test_active_parameters():
    facts = summarise("mixtral-8x7b")
    assert facts["parameters"] - facts["active_parameters"] == 32 * (8 - 2) * 3 * 4096 * 14336
    assert "active_parameters" not in summarise("llama-7b")


def test_a_folder_wins_over_a_preset(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UwagaError, match=r"lstm is a preset.*uwaga\.create"):
        uwaga.load("lstm")
    with pytest.raises(UwagaError, match="is a preset, so it has no revision"):
        summarise("lstm", "main")
    shutil.copytree(tiny_folder, "lstm")
    assert summarise("lstm") == summarise(tiny_folder)
    assert uwaga.load("lstm").config == uwaga.load(tiny_folder).config


@pytest.mark.parametrize("name", ["gpt2", "gpt2-medium", "gpt2-xl", "openai-gpt", "bert-base-uncased"])
def test_the_hubs_short_names_are_checkpoints(name, tiny_folder, monkeypatch):
    monkeypatch.setattr(summary, "locate", lambda *_, weights: tiny_folder)
    assert summarise(name)["family"] == "llama"
