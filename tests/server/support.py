"""The real server on a thread of this process, and ways to hold or steer its engines."""

import http.client
import json
import socket
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch

import openai
from prometheus_client.parser import text_string_to_metric_families

from uwaga.ops.runner import Draw
from uwaga.server import Access, Catalogue, Server, create_app, listen

HELLO = [{"role": "user", "content": "Hello"}]
PATIENCE = 60  # seconds, after which a test that would hang fails


class Site:
    def __init__(self, port, catalogue=None, server=None):
        if server:  # its handlers are of the requests whose replies are not yet sent
            self.server, state = server, server.server_state
            self.handlers, self.connections = state.tasks, state.connections
        self.port, self.catalogue, self.url = port, catalogue, f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, timeout=PATIENCE)

    def __getitem__(self, name):
        return self.catalogue.served[name].model

    def open(self, path, body=None, headers=None, method=None):
        """A connection that has sent its request."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", **(headers or {})}
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def ask(self, *request, **options):
        return answer(self.open(*request, **options))

    def post(self, route, **body):
        status, content = self.ask(f"/v1/{route}", body)
        assert status == 200, content
        return content

    def metrics(self, model):
        samples = (
            each for family in text_string_to_metric_families(self.ask("/metrics")[1]) for each in family.samples
        )
        return {each.name.removeprefix("uwaga_"): each.value for each in samples if each.labels == {"model": model}}


def answer(connection):
    """The status, and the content as JSON, as a list of events or as text."""
    response = connection.getresponse()
    kind, text = response.getheader("content-type", ""), response.read().decode()
    connection.close()
    if "event-stream" in kind:
        events = [each.removeprefix("data: ") for each in text.split("\n\n")[:-1]]
        return response.status, [each if each == "[DONE]" else json.loads(each) for each in events]
    return response.status, json.loads(text) if "json" in kind else text


@contextmanager
def serving(models, queue=512, buffer=None, **access):
    catalogue, ready = Catalogue(models, queue), threading.Event()
    server = Server(create_app(catalogue, Access(**access)), ready.set)
    with listen("127.0.0.1", 0, False) as listener:
        if buffer:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        assert ready.wait(PATIENCE)
        site = Site(listener.getsockname()[1], catalogue, server)
        try:
            yield site
        finally:
            site.client.close()
            server.handle_exit(0, None)
            thread.join(PATIENCE)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def held(model, after=2):
    """The engine stops inside a step, once so many are done. Gives an event that says that it has."""
    runner, stopped, released, left = model.engine.runner, threading.Event(), threading.Event(), iter(range(after))
    step = runner.step

    def waiting(*arguments):
        if next(left, None) is None:
            stopped.set()
            released.wait(PATIENCE)
        return step(*arguments)

    with patch.object(runner, "step", waiting):
        try:
            yield stopped
        finally:
            released.set()


@contextmanager
def saying(model, text):
    """The one request that runs writes this and ends. Where a schema forbids the text, it has to depart from it."""
    tokenizer, step = model.tokenizer, model.engine.runner.step
    tokens = [*tokenizer.encode(text)[1:], tokenizer.end_id]

    def forced(draw):
        if draw.allowed is not None and not draw.allowed[tokens[0]]:
            del tokens[:-1]
            return draw
        return Draw(forced=tokens.pop(0))

    with patch.object(model.engine.runner, "step", lambda a, draws, b: step(a, [*map(forced, draws)], b)):
        yield
