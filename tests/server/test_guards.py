"""Bad requests, limits, access, and clients that leave or stall."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import openai
import pytest

import uwaga
from tests.server.support import HELLO, PATIENCE, answer, held, serving, until
from tests.support import CONTEXT, VOCABULARY, random_ids
from uwaga.server import Access, limits, listening, writing

TEXT = {"model": "tiny", "prompt": "Hi", "temperature": 0, "ignore_eos": True, "max_tokens": 150}
CHAT = {"model": "tiny", "messages": HELLO}
DEEP = reduce(lambda inner, _: {"type": "array", "items": inner}, range(64), {})
TOOLS = [{"type": "function", "function": {"name": "now"}}]


def following(schema):
    return {**CHAT, "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}


MISTAKES = [
    ("completions", {**TEXT, "logit_bias": {"-1": 1}}, 400, "id in logit_bias"),
    ("completions", {**TEXT, "logit_bias": {VOCABULARY: 1}}, 400, "id in logit_bias"),
    ("completions", {**TEXT, "logit_bias": {"x": 1}}, 400, "logit_bias.x"),
    ("completions", {**TEXT, "stop": [VOCABULARY]}, 400, "a stop id"),
    ("completions", {**TEXT, "prompt": [[1], [-1]]}, 400, "input 2 of 2: a token id"),
    ("completions", {**TEXT, "prompt": [1, "a"]}, 400, r"^prompt\[1\]"),
    ("completions", {**TEXT, "prompt": ""}, 400, "empty"),
    ("completions", {**TEXT, "prompt": "\ud800"}, 400, "(?i)unicode"),
    ("completions", {**TEXT, "prompt": [1] * (CONTEXT + 1)}, 400, "201 tokens, but the model's context is 200"),
    ("completions", {**TEXT, "prompt": ["a"] * 129, "n": 2}, 400, "258, over the limit of 256"),
    (
        "completions",
        {"model": "agent", "prompt": [1] * 1000, "n": 128, "echo": True, "logprobs": 20, "max_tokens": 0},
        400,
        "echo asks for 2,688,000 entries",
    ),
    ("completions", {**TEXT, "temperature": float("nan")}, 400, "^temperature"),
    ("completions", {**TEXT, "max_tokens": "5"}, 400, "^max_tokens"),
    ("completions", {**TEXT, "suffix": "x"}, 400, "suffix is not supported"),
    ("completions", {**TEXT, "best_of": 2}, 400, "best_of is not supported"),
    ("completions", {**TEXT, "model": "t5", "echo": True, "logprobs": 1}, 400, "echo cannot go with logprobs"),
    ("completions", {**TEXT, "model": "bert"}, 400, "bert cannot generate; choose from tiny"),
    ("completions", {**TEXT, "model": "openai-community/gpt2"}, 404, "no model 'openai-community/gpt2'"),
    ("completions", {"model": "tiny"}, 400, "prompt: Field required"),
    ("completions", b'{"model": ', 400, "not JSON"),
    ("completions", b"[" * 100_000, 400, "parsing"),
    ("completions", b"\xff\xfe\xfd", 400, "parsing|not JSON"),
    ("completions", {**TEXT, "prompt": [[]] * (1 << 17)}, 413, "262,144 commas and opening brackets"),
    ("completions", b"[]", 400, "JSON object"),
    ("chat/completions", {**CHAT, "messages": []}, 400, "^messages"),
    ("chat/completions", {**CHAT, "messages": [{"role": "user"}]}, 400, "message 1"),
    (
        "chat/completions",
        {**CHAT, "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]},
        400,
        r"^messages\[0\].content\[0\].type: .* 'text'",
    ),
    ("chat/completions", {**CHAT, "store": True}, 400, "^store"),
    ("chat/completions", {**CHAT, "reasoning_effort": "low"}, 400, "reasoning_effort is not supported"),
    ("chat/completions", {**CHAT, "top_logprobs": 2}, 400, "needs logprobs"),
    ("chat/completions", {**CHAT, "max_tokens": 2, "max_completion_tokens": 3}, 400, "differ"),
    ("chat/completions", {**CHAT, "tools": TOOLS}, 400, "no place for tools"),
    ("chat/completions", {**CHAT, "model": "t5", "tools": TOOLS}, 400, "no place for tools"),
    ("chat/completions", {**CHAT, "tool_choice": "required"}, 400, "tool_choice"),
    ("chat/completions", {**CHAT, "response_format": {"type": "json_schema"}}, 400, "json_schema"),
    ("chat/completions", following(DEEP), 400, "more than 64 deep"),
    ("chat/completions", following({"$ref": "other.json"}), 400, "cannot be followed"),
    ("embeddings", {"model": "bert", "input": ["a"] * 2049}, 400, "at most 2048"),
    ("embeddings", {"model": "bert", "input": [1, 2]}, 400, "must be text"),
    ("embeddings", {"model": "bert", "input": "a", "dimensions": 33}, 400, "at most this model's 32"),
    ("fill", {"model": "bert", "input": ["[MASK]" * 64] * 129, "top": 256}, 400, "top asks for 2,113,536 entries"),
    ("classify", {"model": "judge", "input": "a", "labels": ["a"], "template": "{}" + " " * 1023}, 400, "^template"),
    ("classify", {"model": "judge", "input": "a", "labels": ["a" * 1025]}, 400, r"^labels\[0\]"),
    ("translate", {"model": "marian", "input": "a", "target": "pl"}, 400, "de"),
    ("translate", {"model": "marian", "input": "a", "target": "\ud800"}, 400, "target|language"),
    ("nothing", {}, 404, "/docs"),
    ("models", {}, 405, "/docs"),
]


def text_of(connection):
    status, content = answer(connection)
    assert status == 200, content
    return content["choices"][0]["text"]


def expected(model, prompt="Hi", max_tokens=150):
    return model.generate(prompt, max_tokens=max_tokens, ignore_eos=True).text


def test_each_mistake_is_named_and_fails_alone(site):
    """S4 and S6."""
    with held(site["tiny"]) as stopped:
        good = site.open("/v1/completions", TEXT)
        until(stopped.is_set)
        for route, body, status, message in MISTAKES:
            got, content = site.ask(f"/v1/{route}", body)
            assert (got, set(content["error"])) == (status, {"message", "type", "param", "code"}), message
            assert re.search(message, content["error"]["message"])
    assert text_of(good) == expected(site["tiny"])
    until(lambda: not any(each.queue for each in site.catalogue.bases))


def test_nulls_and_a_reused_request_id_are_harmless(site):
    body = {**TEXT, "suffix": None, "n": None, "stream_options": None, "user": "me"}
    both = [site.open("/v1/completions", body, {"X-Request-Id": "same"}) for _ in range(2)]
    assert list(map(text_of, both)) == [expected(site["tiny"])] * 2


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(site):
    assert site.ask("/v1/completions", b"", {"Content-Length": str(limits.BODY_BYTES + 1)})[0] == 413
    status, content = site.ask("/v1/completions", iter([b" " * (1 << 20)] * 9))
    assert (status, "8,388,608 bytes" in content["error"]["message"]) == (413, True)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("completions", {**TEXT, "n": 3}),
        ("completions", {**TEXT, "stream": True}),
        ("completions", {**TEXT, "model": "mamba", "stream": True}),
        ("completions", {**TEXT, "prompt": [random_ids(190)] * 9, "echo": True, "logprobs": 1}),
        ("translate", {"model": "marian", "input": "The ferry left.\n" * 400, "min_tokens": 50}),
    ],
)
def test_a_client_that_hangs_up_frees_its_pages_within_a_step(site, route, body, caplog):
    """S3."""
    name = body["model"]
    scheduler = site[name].engine.scheduler
    with held(site[name]) as stopped:
        connection = site.open(f"/v1/{route}", body)
        until(stopped.is_set)
        figures, steps = site.metrics(name), scheduler.counters.steps
        assert figures["pages_in_use"] + figures["states_in_use"] > 0
        assert figures["queue_requests"] == 1
        connection.close()
        until(lambda: not site.metrics(name)["queue_requests"])
    until(lambda: not scheduler.running and not scheduler.waiting)
    figures = site.metrics(name)
    assert (scheduler.counters.steps, figures["pages_in_use"], figures["states_in_use"]) == (steps + 1, 0, 0)
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


def not_reading(site, stream=True):
    """A socket whose long reply is not being read."""
    body = json.dumps({**TEXT, "n": 8, "stream": stream, "logprobs": 20}).encode()
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    stalled = socket.socket()
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    stalled.connect(("127.0.0.1", site.port))
    stalled.sendall(head + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
    return stalled


def test_a_client_that_stops_reading_holds_up_nobody(tiny):
    with serving({"tiny": tiny}, queue=1, buffer=4096) as site, not_reading(site) as stalled:
        until(lambda: site.metrics("tiny").get("tokens_per_second_count"))
        assert site.metrics("tiny")["pages_in_use"] == 0
        assert text_of(site.open("/v1/completions", TEXT)) == expected(tiny)
        until(lambda: len(site.handlers) == 1)
        with stalled.makefile("rb") as late:
            assert late.read().count(b"data: ") == 8 * 150 + 1


@pytest.mark.parametrize(
    ("more", "burst"), [({"echo": True, "max_tokens": 0}, 256), ({"max_tokens": 3}, 0)], ids=["echo", "backlog"]
)
def test_others_are_answered_while_a_long_piece_of_a_stream_is_made(site, monkeypatch, more, burst):
    tokenizer, statuses, body = site["tiny"].tokenizer, [], {**TEXT, **more, "stream": True, "logprobs": 0}
    piece, want = tokenizer.piece, site.post("completions", **body)

    def asking(token):
        statuses.append(site.ask("/health")[0])
        return piece(token)

    monkeypatch.setattr(writing, "BURST", burst)
    monkeypatch.setattr(tokenizer, "piece", asking)
    got = site.post("completions", **body)
    assert [each["choices"] for each in got[:-1]] == [each["choices"] for each in want[:-1]]
    assert set(statuses) == {200}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_stalls_for_long_is_dropped(tiny, monkeypatch, stream):
    monkeypatch.setattr(limits, "STALL", 0.1)
    with serving({"tiny": tiny}, buffer=4096) as site, not_reading(site, stream) as stalled:
        assert b"200" in stalled.recv(12)
        until(lambda: not site.handlers and not site.connections)
        with stalled.makefile("rb") as late:
            assert not re.search(rb"\[DONE\]|total_tokens", late.read())
        assert site.ask("/v1/completions", b"{", {"Content-Length": "9"})[0] == 408


def test_headers_that_never_end_are_cut_off(site):
    with socket.create_connection(("127.0.0.1", site.port), PATIENCE) as endless:
        endless.sendall(b"GET /health HTTP/1.1\r\nCookie: ".ljust(limits.HEAD_BYTES + 1, b"a"))
        assert endless.recv(12) == b"HTTP/1.1 400"
    assert site.ask("/health", headers={"Cookie": "a" * (limits.HEAD_BYTES // 2)})[0] == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_upgrade_is_passed_over(site, chunked):
    connection, body = site.open("/health"), json.dumps(TEXT).encode()
    connection.getresponse().read()
    for wish in ("Upgrade, HTTP2-Settings", "Upgrade, close"):
        headers = {"Connection": wish, "Upgrade": "h2c", "HTTP2-Settings": "", "Content-Type": "application/json"}
        connection.request("POST", "/v1/completions", iter([body[:9], body[9:]]) if chunked else body, headers)
        assert json.load(connection.getresponse())["choices"][0]["text"] == expected(site["tiny"])
    connection.close()
    assert site.ask(f"127.0.0.1:{site.port}", method="CONNECT")[0] == 400


def test_connections_past_the_limit_are_refused(tiny, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_CONNECTIONS", 1)
    with serving({"tiny": tiny}, queue=1) as site:
        kept = []
        for status in (200, 200, 503):
            kept.append(site.open("/health"))
            assert kept[-1].getresponse().status == status
        for each in kept:
            each.close()
        until(lambda: not site.connections)
        assert site.ask("/health")[0] == 200


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\n"])
def test_a_silent_connection_is_closed_but_not_one_that_waits_for_its_reply(tiny, monkeypatch, sent):
    monkeypatch.setattr(listening, "KEEP_ALIVE", 0.5)
    with serving({"tiny": tiny}) as site:
        with held(tiny) as stopped:
            waiting = site.open("/v1/completions", TEXT)
            until(stopped.is_set)
            with socket.create_connection(("127.0.0.1", site.port), PATIENCE) as silent:
                silent.sendall(sent)
                assert silent.recv(1) == b""
        assert text_of(waiting) == expected(tiny)


def test_a_request_that_outlasts_the_drain_is_told_and_cancelled(tiny, monkeypatch):
    monkeypatch.setattr(limits, "DRAIN", 0.01)
    with held(tiny) as stopped, serving({"tiny": tiny}) as site:
        connection = site.open("/v1/completions", TEXT)
        until(stopped.is_set)
        (sequence,) = tiny.engine.scheduler.running
    assert (answer(connection)[0], sequence.future.cancelled()) == (503, True)


def test_a_second_signal_ends_the_drain(tiny, monkeypatch):
    async def as_from_python_3_12(_):
        while site.connections:
            await asyncio.sleep(0.01)

    monkeypatch.setattr(asyncio.Server, "wait_closed", as_from_python_3_12)
    monkeypatch.setattr(limits, "DRAIN", 2 * PATIENCE)
    with held(tiny) as stopped, serving({"tiny": tiny}) as site:
        connection = site.open("/v1/completions", TEXT)
        until(stopped.is_set)
        for _ in range(2):
            site.server.handle_exit(0, None)
        assert answer(connection)[0] == 503


def test_a_full_queue_refuses_at_once_and_other_models_go_on(site):
    with serving({name: site[name] for name in ("tiny", "mamba")}, queue=2) as small:
        with held(site["tiny"]):
            waiting = [small.open("/v1/completions", {**TEXT, "model": name}) for name in ("tiny", "first")]
            until(lambda: small.metrics("tiny")["queue_requests"] == 2)
            with pytest.raises(openai.RateLimitError, match="limit of 2") as refused:
                small.client.completions.create(model="second", prompt="Hi")
            assert refused.value.response.headers["retry-after"] == "1"
            assert text_of(small.open("/v1/completions", {**TEXT, "model": "mamba"})) == expected(site["mamba"])
        assert [answer(each)[0] for each in waiting] == [200, 200]
        assert text_of(small.open("/v1/completions", TEXT)) == expected(site["tiny"])


def test_a_model_with_a_backlog_shares_the_cores(site):
    endless = site.open("/v1/completions", {**TEXT, "model": "mamba", "max_tokens": 10**6, "n": 8})
    until(lambda: site["mamba"].engine.scheduler.running)
    assert text_of(site.open("/v1/completions", TEXT)) == expected(site["tiny"])
    assert site.metrics("mamba")["sequences_running"] == 8
    endless.close()
    until(lambda: not site["mamba"].engine.scheduler.running)


def test_a_request_that_could_fill_every_step_leaves_others_their_turn(site):
    endless = site.open("/v1/completions", {**TEXT, "model": "mamba", "max_tokens": 10**6, "n": limits.SAMPLES})
    until(lambda: len(site["mamba"].engine.scheduler.running) == limits.SAMPLES)
    got = text_of(site.open("/v1/completions", {**TEXT, "model": "mamba", "max_tokens": 5}))
    endless.close()
    until(lambda: not site["mamba"].engine.scheduler.running)
    assert got == expected(site["mamba"], max_tokens=5)


def test_a_small_pool_refuses_what_never_fits_and_finishes_the_rest(tiny_folder, tiny):
    """S2 and S5."""
    model, prompts = uwaga.load(tiny_folder, cache_tokens=128), [random_ids(20 + seed, seed) for seed in range(8)]
    model.engine.runner._pool[:] = float("nan")
    with serving({"tiny": model}) as site, ThreadPoolExecutor(8) as pool:
        for stream in (False, True):
            status, content = site.ask("/v1/completions", {**TEXT, "stream": stream})
            assert (status, "the cache holds 128" in content["error"]["message"]) == (400, True)
        with held(model):
            sent = [site.open("/v1/completions", {**TEXT, "prompt": each, "max_tokens": 90}) for each in prompts]
            until(lambda: site.metrics("tiny")["queue_requests"] == 8)
        assert list(pool.map(text_of, sent)) == [expected(tiny, each, 90) for each in prompts]
        assert site.metrics("tiny")["preemptions_total"] > 0 == site.metrics("tiny")["pages_in_use"]


def test_a_fault_in_the_engine_is_told_and_its_message_is_not_logged(site, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError(TEXT["prompt"] * 2)

    with monkeypatch.context() as patch:
        patch.setattr(site["tiny"].engine.runner, "step", broken)
        with pytest.raises(openai.InternalServerError):
            site.client.completions.create(model="tiny", prompt="Hi")
        with pytest.raises(openai.APIError, match="the server failed"):
            list(site.client.completions.create(model="tiny", prompt="Hi", stream=True))
    assert ("RuntimeError" in caplog.text, "HiHi" in caplog.text) == (True, False)
    assert text_of(site.open("/v1/completions", TEXT)) == expected(site["tiny"])


def test_a_key_guards_all_but_health_and_the_docs(tiny):
    with serving({"tiny": tiny}, key="sesame") as site:
        with pytest.raises(openai.AuthenticationError):
            site.client.models.list()
        assert site.client.with_options(api_key="sesame").models.list().data[0].id == "tiny"
        for given in ("", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "Bearer sésame"):
            assert site.ask("/metrics", headers={"Authorization": given})[0] == 401
        assert site.ask("/v1/completions", b"not even JSON")[0] == 401
        assert [site.ask(path)[0] for path in ("/health", "/docs", "/openapi.json")] == [200] * 3


def test_foreign_hosts_and_origins_are_refused_unless_named(site, tiny):
    def statuses(served, name, values):
        return [served.ask("/health", headers={name: each})[0] for each in values]

    assert statuses(site, "Host", ["localhost:1", "[::1]:1", "LOCALHOST"]) == [200] * 3
    assert statuses(site, "Host", ["app.example", "localhost.example", "192.0.2.1", "[", ""]) == [403] * 5
    assert statuses(site, "Origin", [site.url, "http://app.example", "null"]) == [200, 403, 403]
    with serving({"tiny": tiny}, key="k", hosts=["App.example"], origins=["http://app.example"]) as named:
        assert statuses(named, "Host", ["app.example:80", "other.example"]) == [200, 403]
        assert statuses(named, "Origin", ["http://app.example", "http://other.example"]) == [200, 403]
        asking = {"Origin": "http://app.example", "Access-Control-Request-Method": "POST"}
        connection = named.open("/v1/completions", headers=asking, method="OPTIONS")
        assert connection.getresponse().getheader("access-control-allow-origin") == "http://app.example"
        connection.close()
    Access(public=True).check("/health", {"host": "192.0.2.1:8000"})
    with pytest.raises(uwaga.UwagaError, match="--allow-host"):
        Access(public=True).check("/health", {"host": "app.example"})


def test_the_docs_need_nothing_from_outside(site):
    page = site.ask("/docs")[1]
    links = re.findall(r'(?:href|src)="([^"]*)"', page)
    assert (len(links), "://" in page, '"validatorUrl": null' in page) == (3, False, True)
    for link in links:
        connection = site.open(link, method="HEAD")
        assert connection.getresponse().status == 200
        connection.close()
    assert {"/v1/chat/completions", "/v1/translate"} <= site.ask("/openapi.json")[1]["paths"].keys()
