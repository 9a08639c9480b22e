"""`uwaga serve`: its options, its snippet, its log and its end."""

import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

import uwaga
from tests.server.support import PATIENCE, Site, until
from tests.support import reference
from tests.test_cli import run
from uwaga.server import Catalogue


def test_it_prints_a_snippet_that_runs_and_drains_on_sigterm(folders, tiny_folder, tiny, monkeypatch, capsys):
    monkeypatch.setenv("UWAGA_API_KEY", "sesame")
    models = [f"--model={each}" for each in (tiny_folder, *(f"{name}={folders / name}" for name in ("t5", "mamba")))]
    command = [sys.executable, "-m", "uwaga", "serve", *models, f"--adapter=tuned={folders / 'first'}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            snippet = "".join(process.stdout.readline() for _ in range(13))
            assert "sesame" not in snippet
            exec(snippet, {"print": lambda text: print(repr(text))})
            assert len(capsys.readouterr().out.splitlines()) == 4
            site = Site(int(re.search(r"127\.0\.0\.1:(\d+)", snippet)[1]))
            client = site.client.with_options(api_key="sesame")
            assert client.models.retrieve(str(tiny_folder)).id == str(tiny_folder)
            cut = {"model": "t5", "input": "A secret", "max_tokens": 1}
            assert "A secret" in site.ask("/v1/summarize", cut, {"Authorization": "Bearer sesame"})[1]["warnings"][0]

            long = {"max_tokens": 2000, "extra_body": {"ignore_eos": True}, "stream_options": {"include_usage": True}}
            stream = client.completions.create(model="mamba", prompt="A secret", stream=True, **long)
            next(stream)
            process.send_signal(signal.SIGTERM)
            until(lambda: not listening(site.port))
            assert list(stream)[-1].usage.completion_tokens == 2000
            out, err = process.communicate(timeout=PATIENCE)
            assert (process.returncode, out, re.sub("Compiling kernels.*\n", "", err)) == (0, "", "")
        finally:
            process.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--host=0.0.0.0"], "--allow-no-key"),
        (["--api-key="], "API key must be"),
        (["--port=70000"], "--port"),
        (["--model=a=x", "--model=a=y"], "two models or adapters are named a"),
        (["--model==x"], "NAME=MODEL"),
        (["--adapter=folder"], "NAME=DIR"),
    ],
)
def test_a_mistake_is_one_line(options, message, monkeypatch):
    monkeypatch.delenv("UWAGA_API_KEY", raising=False)
    status, out, err = run("serve", "--port=0", *options)
    assert (status, out, err.count("\n"), message in err) == (2, "", 1, True)


def test_a_port_in_use_and_a_model_with_no_tokenizer_are_told(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --host or --port" in run("serve", f"--port={taken.getsockname()[1]}")[2]
    reference().save_pretrained(tmp_path)
    assert "has no tokenizer" in run("serve", "--port=0", f"--model={tmp_path}")[2]


def test_an_adapter_goes_over_its_recorded_base_or_the_one_named(folders, tiny_folder, tmp_path):
    copy = shutil.copytree(tiny_folder, tmp_path / "lr=3")
    models, adapters = [str(copy), f"tiny={tiny_folder}"], [f"a={folders / 'first'}", f"b={folders / 'first'}@{copy}"]
    catalogue = Catalogue.load(models, adapters, 1)
    assert {each.name: each.model.adapters for each in catalogue.bases} == {str(copy): ("b",), "tiny": ("a",)}
    with pytest.raises(uwaga.UwagaError, match=r"choose its model, as in --adapter a=.*@"):
        Catalogue.load([str(copy), str(folders / "t5")], adapters[:1], 1)
