import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support import edit_json, reference
from uwaga.cli import main

ROOT = Path(__file__).parents[1]


def run(*arguments, stdin=b"", terminal=False):
    """The command in this process: its status, its standard output and its standard error."""
    stream = io.TextIOWrapper(io.BytesIO(stdin)) if isinstance(stdin, bytes) else stdin
    stream.isatty = lambda: terminal
    out, err, argv = io.StringIO(), io.StringIO(), ["uwaga", *map(str, arguments)]
    with patch.multiple(sys, stdin=stream, stdout=out, stderr=err, argv=argv), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code or 0, out.getvalue(), err.getvalue()


@pytest.mark.parametrize("command", ["chat", "generate"])
def test_text_and_json_equal_the_library(tiny, tiny_folder, command):
    options = {
        "max_tokens": 20,
        "temperature": 1.5,
        "top_k": 99,
        "top_p": 0.9,
        "min_p": 0.01,
        "repetition_penalty": 1.2,
        "seed": 4,
    }
    flags = [
        "--model",
        tiny_folder,
        "--ignore-eos",
        *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()),
    ]
    want = getattr(tiny, command)("Hi", n=2, ignore_eos=True, **options)
    assert run(command, "Hi", *flags) == (0, want[0].text + "\n", "[cut off after 20 tokens by --max-tokens]\n")
    lines = run(command, "Hi", *flags, "--json", "--n", 2)[1].split("\n")[:-1]
    assert list(map(json.loads, lines)) == list(map(asdict, want))


@pytest.mark.parametrize("command", ["chat", "generate"])
def test_standard_input_as_people_save_it(tiny_folder, command):
    flags = ["--model", tiny_folder, "--max-tokens", 5, "--json"]
    want = run(command, "żaba\nb", *flags)
    assert want[0] == 0
    for saved in ("żaba\nb\n".encode(), *map("żaba\r\nb\r\n".encode, ("utf-8-sig", "utf-16"))):
        assert run(command, *flags, stdin=saved) == want
    assert run(command, *flags, "--encoding", "cp1250", stdin="żaba\rb".encode("cp1250")) == want


@pytest.mark.parametrize("command", ["chat", "generate"])
def test_the_options_of_the_search_reach_the_library(tiny, tiny_folder, command):
    options = {"max_tokens": 12, "min_tokens": 4, "beams": 3, "length_penalty": 0.5, "no_repeat_ngram": 1}
    flags = ["--model", tiny_folder, *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]
    want = getattr(tiny, command)("Hi", **options)
    assert want.tokens != getattr(tiny, command)("Hi", max_tokens=12).tokens
    assert json.loads(run(command, "Hi", *flags, "--json")[1]) == asdict(want)
    assert run(command, "Hi", *flags)[1] == want.text + "\n"


def test_help_and_a_bad_file_do_not_wait_for_torch(tmp_path):
    (tmp_path / "bad.jsonl").write_text("{")
    script = """import sys
from uwaga.cli import main
for line in ("--help", "translate --target de -i bad.jsonl", "eval -m none --data bad.jsonl"):
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit:
        assert "torch" not in sys.modules, line
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count("bad.jsonl, line 1: not JSON") == 2


def test_a_conversation_remembers_clears_and_survives_a_mistake(tiny, tiny_folder):
    typed = b"One\n\n" + b"long " * 100 + b"\nTwo\n/clear\nOne\n/exit\nnever read\n"
    status, out, err = run(
        "chat", "--model", tiny_folder, "--system", "S", "--max-tokens", 5, "--json", stdin=typed, terminal=True
    )
    first, second, third = map(json.loads, out.split("\n")[:-1])
    turns = {"system": "S", "user": "One", "assistant": first["text"]}
    history = [{"role": role, "content": content} for role, content in [*turns.items(), ("user", "Two")]]
    assert (status, second, third) == (0, asdict(tiny.chat(history, max_tokens=5)), first)
    assert "context is 200" in err


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["chat", ""], b"", "prompt is empty"),
        (["generate"], b"", "prompt is empty"),
        (["generate"], "żaba".encode("cp1250"), "not UTF-8"),
        (["generate"], "ab".encode("utf-16-le"), "UTF-16"),
        (["chat", "Hi", "--top-p", "7"], b"", "top_p must be"),
        (["chat", "Hi", "--precision", "int4"], b"", "int4"),
        (["chat", "Hi", "--beams", "0"], b"", "beams must be"),
        (["chat", "Hi", "--shots", "2"], b"", "--shots"),
        (["chat", "Hi", "--seed", "x"], b"", "--seed"),
        (["bench"], b"", "needs a context"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(tiny_folder, arguments, stdin, message):
    status, out, err = run(*arguments, "--model", tiny_folder, stdin=stdin)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_info_needs_no_weights(folder):
    (folder / "model.safetensors").unlink()
    assert json.loads(run("info", folder, "--json")[1])["parameters"] == reference().num_parameters()
    assert "rotary" in run("info", folder)[1]


def test_info_takes_a_preset():
    assert "174,600,720,384" in run("info", "gpt3-175b")[1]


def test_bench_reports_each_workload(folder):
    edit_json(folder / "config.json", max_position_embeddings=1024)
    assert list(json.loads(run("bench", "--model", folder, "--json")[1])["tokens_a_second"]) == [
        "one stream",
        "16 streams",
        "end to end",
        "prefill",
    ]


def test_the_wheel_runs_outside_the_checkout(tiny, tiny_folder, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    assert (site / "uwaga/py.typed").exists()
    assert {each.name for each in (site / "uwaga").rglob("*.py")} == {each.name for each in source.glob("src/**/*.py")}
    command = [sys.executable, site / "bin/uwaga", "chat", "Hi", "--model", tiny_folder, "--max-tokens", "4", "--json"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(site)}, cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(done.stdout)["tokens"] == tiny.chat("Hi", max_tokens=4).tokens
