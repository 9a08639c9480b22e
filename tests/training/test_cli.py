"""`uwaga train`, and the checks of its options."""

import inspect
import json
import re
import subprocess
import sys
from dataclasses import fields

import pytest

import uwaga
from tests.support import ENGLISH, GERMAN
from tests.test_cli import run
from tests.training.runs import SMALL, TEXTS, same_weights, trained
from uwaga import UwagaError
from uwaga.cli.options import spread
from uwaga.cli.train import train
from uwaga.training.options import Options, flag

SHAPE = ["--set", "width=32", "--set", "layers=1", "--set", "heads=2"]


@pytest.fixture
def texts(tmp_path):
    (file := tmp_path / "texts.jsonl").write_text("".join(json.dumps(each) + "\n" for each in TEXTS))
    return file


def test_the_command_equals_the_library(tiny_folder, texts, tmp_path):
    options = SMALL | {"steps": 5, "seed": 3, "optimizer": "muon", "schedule": "cosine", "warmup": 2, "dropout": 0.1}
    options |= {"weight_decay": 0.2, "clip": 0.5, "smoothing": 0.1, "pass_tokens": 100, "eval_every": 2}
    flags = [f"{flag(name)}={value}" for name, value in options.items()]
    status, out, err = run("train", "--model", tiny_folder, "--data", texts, "--out", tmp_path / "a", *flags, "--json")
    assert status == 0, err
    want = trained(tiny_folder, tmp_path / "b", data=texts, eval=None, **options)
    assert json.loads(out) | {"seconds": 0} == {"model": str(tmp_path / "a"), **want, "seconds": 0}
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert re.search(r"Step 5 \(100%\): held-out loss \d", err)


def test_every_option_is_on_the_command_line():
    offered = inspect.signature(spread(train)).parameters.keys() - {"as_json"}
    assert offered == {each.name for each in fields(Options) if each.init}


def test_a_translator_from_two_pairs_of_files(tmp_path):
    files = [tmp_path / "a.en", tmp_path / "a.de"]
    for file, text in zip(files, (ENGLISH, GERMAN), strict=True):
        file.write_text(text)
    flags = ["--preset", "transformer-tiny", *SHAPE, "--schedule", "paper", "--steps", 2, "--out", tmp_path / "out"]
    status, out, err = run("train", "--data", *files, "--eval", *files, *flags)
    assert status == 0, err
    assert re.search(r"task +seq2seq\nsteps +2\n", out)
    assert run("translate", "The ferry left.", "--model", tmp_path / "out", "--max-tokens", 3)[0] == 0


def test_the_bar_shows_loss_speed_and_time_left(tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("uwaga.progress.PATIENCE", 0)
    monkeypatch.setattr("uwaga.progress.SILENCE", 0)
    remark = r"step \d+, loss \d\.\d{3}, [\d,]+ tokens/s, \d+:\d\d left"
    trained(tiny_folder, tmp_path / "piped", steps=2)
    assert re.search(rf"\nTraining: 50%, {remark}\n", capsys.readouterr().err)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, done: bar.refresh())
    trained(tiny_folder, tmp_path / "terminal", steps=2)
    assert re.search(rf"\rTraining: +\d+%\|.*\| {remark}", capsys.readouterr().err)


def test_a_run_imports_no_compiler_and_a_mistake_not_even_pytorch(tiny_folder, texts, tmp_path):
    script = """
import sys, uwaga
given = {"model": sys.argv[1], "data": sys.argv[2], "out": sys.argv[3], "task": "causal", "optimizer": "muon"}
try:
    uwaga.train(**given, steps=0)
except uwaga.UwagaError:
    print("torch" in sys.modules)
uwaga.train(**given, steps=2)
print("torch._dynamo" in sys.modules)
"""
    command = [sys.executable, "-c", script, tiny_folder, texts, tmp_path / "out"]
    child = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert child.stdout.split() == ["False", "False"], child.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "needs --model"),
        ({"data": None}, "needs --data"),
        ({"out": None}, "needs --out"),
        ({"out": ""}, "--out takes a name"),
        ({"preset": "gpt-tiny"}, "--model and --preset do not go together"),
        ({"steps": 1, "minutes": 1}, "--minutes and --steps do not go together"),
        ({"resume": True, "overwrite": True}, "--resume and --overwrite"),
        ({"set": {"layers": 2}}, "--set applies only with --preset"),
        ({"model": None, "preset": "gpt-tiny", "lora": 4}, "--lora applies only with --model"),
        ({"lora_targets": "q_proj"}, "only with --lora"),
        ({"lr": 0}, "--lr must be above 0"),
        ({"minutes": float("nan")}, "--minutes must be a finite number"),
        ({"batch_size": 2.5}, "--batch-size must be a whole number"),
        ({"dropout": 1}, "--dropout must be a number from 0 to 0.9"),
        ({"precision": "int8"}, "one of auto, float32, bfloat16"),
        ({"resume": "no"}, "True or False"),
        ({"threads": 10**6}, "--threads must be"),
        ({"optimiser": "muon"}, "did you mean optimizer"),
    ],
)
def test_mistakes_are_found_before_any_file_is_touched(tmp_path, changes, message):
    with pytest.raises(UwagaError, match=message):
        uwaga.train(**{"model": "./none", "data": "none.txt", "out": tmp_path / "out", **changes})
    assert not list(tmp_path.iterdir())


def test_a_loaded_model_is_not_a_name(tiny, tmp_path):
    with pytest.raises(UwagaError, match="save the model"):
        uwaga.train(tiny, TEXTS, out=tmp_path)


def test_a_mistake_is_one_line(tmp_path):
    assert run("train", "--preset", "gpt-tiny", "--data", "x.txt", "--out", tmp_path, "--epochs", -1) == (
        2,
        "",
        "uwaga: --epochs must be above 0, not -1.0\n",
    )
