"""A sentence-transformers model's further files come from the Hub once, and then from the cache with no request."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.tasks.encoders import encoder

COMMIT = "b" * 40
KINDS = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
WANTED = ["sentence_bert_config.json", "1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
LOCATE = """from uwaga.checkpoint import files, hub
print(*files.side_files(hub.locate("test/tiny")))"""
FETCH_SOME = """from huggingface_hub import hf_hub_download
for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
    hf_hub_download("test/tiny", name)
"""


@pytest.fixture
def hub(tmp_path):
    """Serves a model with folders as test/tiny. Gives a function that runs code and returns its words and requests."""
    encoder(folder := tmp_path / "model")
    served = {file.name: file.read_bytes() for file in folder.iterdir()}
    served |= dict.fromkeys([*WANTED, "2_Dense/pytorch_model.bin", "onnx/config.json"], b"{}")
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in KINDS.items()]
    served["modules.json"], requests = json.dumps(modules).encode(), []
    digests = {name: hashlib.sha1(name.encode()).hexdigest() for name in served}
    tree = [{"type": "file", "path": name, "size": len(served[name]), "oid": digests[name]} for name in served]
    about = {"id": "test/tiny", "sha": COMMIT, "siblings": [{"rfilename": name} for name in served]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(path := self.path.partition("?")[0])
            name = path.partition("/resolve/")[2].partition("/")[2]
            body = served.get(name) if name else json.dumps(tree if "/tree/" in path else about).encode()
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body or b"")))
            if body:  # some mirrors say no more than 404, and then the cache cannot remember that a file is absent
                self.send_header("X-Repo-Commit", COMMIT)
                self.send_header("ETag", digests.get(name, COMMIT))
            self.end_headers()
            if self.command == "GET" and body:
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def run(code):
        requests.clear()
        ours = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | ours
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return set(done.stdout.split()), list(requests)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield run
        server.shutdown()


def test_download_once_then_no_request(hub, tmp_path):
    names, requests = hub(FETCH_SOME + LOCATE)  # as when transformers has loaded it before
    assert names == {*WANTED, "modules.json", "tokenizer.json", "tokenizer_config.json"}
    assert not any(path.endswith(".bin") or "onnx" in path for path in requests)
    assert hub(LOCATE) == (names, [])
    for name in ("1_Pooling/config.json", "2_Dense/model.safetensors"):  # as if the download had been broken off
        (tmp_path / "hub/models--test--tiny/snapshots" / COMMIT / name).unlink()
        assert hub(LOCATE)[0] == names
