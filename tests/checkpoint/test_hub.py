"""Loading by name, from a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import uwaga
from tests.adapted import adapt
from tests.support import edit_json, reference

COMMIT = "a" * 40


@pytest.fixture
def hub(folder, tmp_path):
    """Serves `folder` as test/tiny. Gives a function that runs uwaga and returns its result and its requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(path := self.path.partition("?")[0])
            status, body, fault = 200, b"", None
            if "test/tiny" not in path:
                status, fault = 404, "RepoNotFound"
            elif "/tree/" in path:
                entries = [
                    {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": digest(f)}
                    for f in folder.iterdir()
                ]
                body = json.dumps(entries).encode()
            elif path.startswith("/api/"):
                body = json.dumps(
                    {"id": "test/tiny", "sha": COMMIT, "siblings": [{"rfilename": f.name} for f in folder.iterdir()]}
                ).encode()
            elif (file := folder / path.rpartition("/")[2]).exists():
                body = file.read_bytes()
            else:
                status, fault = 404, "EntryNotFound"
            self.send_response(status)
            headers = {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()}
            for name, value in (headers | ({"X-Error-Code": fault} if fault else {})).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def digest(file):
        return hashlib.sha1(file.read_bytes()).hexdigest()

    def run(*arguments):
        requests.clear()
        ours = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "NO_PROXY": "*",
        }
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | ours
        command = [sys.executable, "-m", "uwaga", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120), list(requests)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield run
        server.shutdown()


CHAT = ("chat", "Hi", "--model", "test/tiny", "--max-tokens", "4", "--json")


def test_download_once_then_no_request(hub, folder, tiny, tmp_path):
    (folder / "model.safetensors").unlink()
    reference().save_pretrained(folder, max_shard_size="200KB")
    for spare in ("pytorch_model.bin", "consolidated.safetensors", "modeling.py"):
        (folder / spare).write_text(spare)
    described, requests = hub("info", "test/tiny")
    assert "llama" in described.stdout
    assert not any(path.endswith("safetensors") for path in requests)

    first, requests = hub(*CHAT)
    assert json.loads(first.stdout)["tokens"] == tiny.chat("Hi", max_tokens=4).tokens
    assert "Downloading" in first.stderr
    assert not any(path.endswith((".bin", "consolidated.safetensors", ".py")) for path in requests)

    second, requests = hub(*CHAT)
    assert (second.stdout, requests) == (first.stdout, [])

    min((tmp_path / "home").rglob("model-*.safetensors")).unlink()  # as if the download had been broken off
    assert hub(*CHAT)[0].stdout == first.stdout


def test_a_model_with_no_tokenizer_is_cached_too(hub, folder):
    (folder / "tokenizer.json").unlink()
    hub("info", "test/tiny")
    described, requests = hub("info", "test/tiny")
    assert (described.returncode, requests) == (0, [])


def test_an_unsupported_family_is_refused_before_its_weights_come(hub, folder):
    edit_json(folder / "config.json", model_type="falcon")
    done, requests = hub(*CHAT)
    assert done.returncode == 2
    assert "falcon" in done.stderr
    assert not any(path.endswith("safetensors") for path in requests)


def test_an_unknown_name(hub):
    done, _ = hub("info", "test/nothing")
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("uwaga: test/nothing is not a folder")


def test_an_adapter_by_name(hub, folder, tiny_folder):
    adapt(tiny_folder, folder)
    first, _ = hub(*CHAT)
    assert json.loads(first.stdout)["tokens"] == uwaga.load(folder).chat("Hi", max_tokens=4).tokens
    second, requests = hub(*CHAT)
    assert (second.stdout, requests) == (first.stdout, [])


def test_an_adapter_records_its_bases_commit(hub, tiny_folder, tmp_path):
    adapt(tiny_folder, tmp_path / "adapter")
    done, _ = hub("export", "test/tiny", "--adapter", tmp_path / "adapter", "--out", tmp_path / "copy")
    assert f"was made for {tiny_folder}" in done.stderr
    options = json.loads((tmp_path / "copy" / "adapter_config.json").read_text())
    assert (options["base_model_name_or_path"], options["revision"]) == ("test/tiny", COMMIT)
    done, requests = hub("chat", "Hi", "--model", tmp_path / "copy", "--max-tokens", "4")
    assert (done.returncode, requests) == (0, [])
