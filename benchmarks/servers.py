"""Servers as processes on loopback, and a client light enough to share their cores."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress

import psutil
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 600  # seconds


class Server:
    def __init__(self, process, port):
        self.process, self.port = psutil.Process(process.pid), port

    def send(self, path, body=None):
        """A connection that has sent its request."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, {"Content-Type": "application/json"})
        return closing(connection)

    def ask(self, path, body=None):
        with self.send(path, body) as connection:
            response = connection.getresponse()
            return response.status, response.read()

    def stream(self, body):
        """A chat's seconds to its first text, its count of new tokens, and its text."""
        started, first, lines = time.perf_counter(), None, []
        body = {**body, "stream": True, "stream_options": {"include_usage": True}}
        with self.send("/v1/chat/completions", body) as connection:
            if (response := connection.getresponse()).status != 200:
                raise RuntimeError(response.read())
            while first is None and (line := response.readline()):
                lines.append(line)
                if _text(events(line)):
                    first = time.perf_counter() - started
            chunks = events(b"".join(lines) + response.read())
        return first or time.perf_counter() - started, chunks[-1]["usage"]["completion_tokens"], _text(chunks)

    def metrics(self):
        """Summed over the models."""
        families = text_string_to_metric_families(self.ask("/metrics")[1].decode())
        return {each.name.removeprefix("uwaga_"): sum(sample.value for sample in each.samples) for each in families}


def events(data):
    return [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]


def _text(chunks):
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


@contextmanager
def started(*command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            server = Server(process, port)
            while not _is_up(server):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{command} ended:\n{log.read()[-3000:].decode(errors='replace')}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def uwaga_serve(threads, *options):
    return started(sys.executable, "-m", "uwaga", "serve", "--precision", "int8", "--threads", threads, *options)


def _is_up(server):
    with suppress(OSError):
        return server.ask("/health")[0] == 200
    return False
