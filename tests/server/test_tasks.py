"""The routes that are one call of a model, against that call."""

import base64
import io
import threading
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from tests.server.support import PATIENCE, answer, until
from tests.tasks.encoders import SENTENCES, picture
from uwaga.server import limits


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def plain(results):
    return [plain(each) for each in results] if isinstance(results, list) else asdict(results)


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings(site, encoding):
    """S6: the client asks for base64 unless told otherwise."""
    want, got = site["bert"].embed(SENTENCES), site.client.embeddings.create(model="bert", input=SENTENCES, **encoding)
    assert [each.embedding for each in got.data] == want.tolist()
    assert got.usage.prompt_tokens == sum(len(site["bert"].tokenizer.encode(each)) for each in SENTENCES)
    short = site.client.embeddings.create(model="bert", input=SENTENCES[0], dimensions=8, **encoding).data[0].embedding
    np.testing.assert_allclose(short, want[0, :8] / np.linalg.norm(want[0, :8]), atol=1e-6)


def test_base64_is_little_endian_floats(site):
    got = site.post("embeddings", model="bert", input="Marta", encoding_format="base64")["data"][0]["embedding"]
    assert np.frombuffer(base64.b64decode(got), "<f4").tolist() == site["bert"].embed("Marta").tolist()


def test_rerank(site):
    got = site.post("rerank", model="bert", query="ferry", documents=SENTENCES, top_n=3, return_documents=True)
    assert got["results"] == [
        {"index": at, "relevance_score": score, "document": {"text": SENTENCES[at]}}
        for at, score in site["bert"].rerank("ferry", SENTENCES, 3)
    ]


def test_classify_tag_fill_and_answer(site):
    one, two = SENTENCES[:2]
    for route, name, body, want in (
        ("classify", "judge", {"input": [one, [one, two]], "top": 2}, site["judge"].classify([one, (one, two)], top=2)),
        ("classify", "judge", {"input": one, "labels": ["a", "b"]}, site["judge"].classify([one], labels=["a", "b"])),
        ("tag", "tagger", {"input": SENTENCES}, site["tagger"].tag(SENTENCES)),
        ("fill", "bert", {"input": "The [MASK] left", "top": 2}, site["bert"].fill(["The [MASK] left"], 2)),
        ("answer", "reader", {"question": one, "context": two}, [site["reader"].answer(one, two)]),
    ):
        assert any(want)
        assert site.post(route, model=name, **body) == {"model": name, "results": plain(want)}


def test_an_image_comes_in_the_request_and_never_from_a_path_or_an_address(site, tmp_path):
    encoded = png(picture())
    got = site.post("classify", model="vit", input=[encoded, f"data:image/png;base64,{encoded}"])
    assert got["results"] == plain([site["vit"].classify(picture())] * 2)
    picture().save(tmp_path / "a.png")
    for given in (str(tmp_path / "a.png"), f"{site.url}/docs/assets/favicon.png"):
        status, content = site.ask("/v1/classify", {"model": "vit", "input": given})
        assert (status, content["error"]["param"]) == (400, "input")


def test_an_image_of_too_many_pixels_is_refused(site):
    status, content = site.ask("/v1/classify", {"model": "vit", "input": png(Image.new("1", (8193, 8192)))})
    assert (status, "67,117,056 pixels, over the limit" in content["error"]["message"]) == (400, True)


@pytest.mark.parametrize("name", ["bert", "vit"])
def test_large_inputs_wait_for_each_other_and_small_ones_do_not(site, monkeypatch, name):
    monkeypatch.setattr(limits, "LARGE_TEXT", 16)
    monkeypatch.setattr(limits, "LARGE_IMAGE", 16)
    small, large = ("a" * side * side if name == "bert" else png(Image.new("L", (side, side))) for side in (4, 5))
    thread, released = site.catalogue.served[name].thread_for_large, threading.Event()
    until(thread.submit(released.wait, PATIENCE).running)
    waiting = site.open("/v1/embeddings", {"model": name, "input": [small, large]})
    until(thread._work_queue.qsize)
    first = site.post("embeddings", model=name, input=small)["data"][0]
    assert thread._work_queue.qsize() == 1
    released.set()
    assert answer(waiting)[1]["data"][0]["embedding"] == pytest.approx(first["embedding"], abs=1e-5)


def test_translate_and_summarize_warn_the_client_and_not_the_log(site, caplog):
    text = f"{SENTENCES[0]}\n\n{SENTENCES[1]}"
    got = site.post("translate", model="marian", input=text, target="de", beams=2, max_tokens=5)
    summaries = site.post("summarize", model="t5", input=SENTENCES, max_tokens=5)
    assert "The ferry" in got["warnings"][0]
    assert not caplog.records
    assert got["results"] == [site["marian"].translate(text, beams=2, max_tokens=5)]
    assert summaries["results"] == site["t5"].summarize(SENTENCES, max_tokens=5)
    assert "The ferry" in caplog.text


def test_models_are_listed_with_their_adapters(site):
    assert {each.id for each in site.client.models.list()} == set(site.catalogue.served) >= {"tiny", "first", "vit"}
    assert site.client.models.retrieve("marian").tasks == ["generate", "translate"]
