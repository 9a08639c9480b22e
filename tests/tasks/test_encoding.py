"""What all the tasks of an encoder share: order, laziness, broken inputs and independence of batch mates."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import uwaga
from tests.tasks.encoders import SENTENCES, encoder, prose, recorded
from uwaga.tasks.passages import MAX_TEXT

TEXTS = [prose(words % 23 if words % 50 else 900, words) for words in range(1, 200)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    encoder(folder := tmp_path_factory.mktemp("encoder"), "ForSequenceClassification", labels=["entailment", "other"])
    return folder


@pytest.fixture(scope="module")
def model(saved):
    return uwaga.load(saved)


def test_batched_equals_alone(model):
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(model.embed, TEXTS))
    assert np.array_equal(model.embed(TEXTS), alone)
    assert np.array_equal(list(model.embed(reversed(TEXTS))), alone[::-1])
    assert model.classify(TEXTS[40:60]) == list(map(model.classify, TEXTS[40:60]))


@pytest.mark.parametrize("text", ["a", prose(3000), None], ids=["short", "long", "broken"])
def test_an_endless_iterator_is_read_a_little_ahead(model, text):
    counter = itertools.count()
    results = model.embed((text for _ in counter), on_error=lambda error: None)
    assert next(counter) == 0
    taken = len(list(itertools.islice(results, 3 if text and text != "a" else 700)))
    assert taken < next(counter) <= taken + (16 if taken == 3 else 512)
    results.close()


def test_closing_cancels(model, monkeypatch):
    sent, submit = [], model.engine.submit
    monkeypatch.setattr(
        model.engine, "submit", lambda work: (sent or submit(work), sent.extend(work))
    )  # only the first
    results = model.classify(itertools.repeat(SENTENCES[0]))
    next(results)
    results.close()
    assert [each.future.cancelled() for each in sent] == [False, True, True]


def test_a_broken_input_is_reported_in_its_turn(model):
    events, inputs = [], ["ferry", None, "deck", "\ud800"]
    for result in model.classify(iter(inputs), on_error=lambda error: events.append(str(error)[:20])):
        events.append(result)
    ferry, deck = model.classify(["ferry", "deck"])
    assert events == [ferry, "the text must be a s", None, deck, "the text is not vali", None]
    assert np.isnan(model.embed(inputs, on_error=events.append)).all(1).tolist() == [False, True, False, True]
    assert model.classify(None, on_error=events.append) is None
    results = model.classify(iter(inputs))
    assert next(results) == ferry
    with pytest.raises(uwaga.UwagaError, match="input 2: the text must be a string"):
        next(results)


@pytest.mark.parametrize("failure", [OSError, uwaga.UwagaError])
def test_a_failing_iterator_ends_after_the_inputs_before(model, failure):
    def lines():
        yield from SENTENCES
        raise failure("the file is cut off")

    results = model.classify(lines(), on_error=lambda error: None)
    assert list(itertools.islice(results, len(SENTENCES))) == model.classify(SENTENCES)
    with pytest.raises(failure, match=r"^the file is cut off"):
        next(results)


def test_control_tokens_stay_text(model, monkeypatch):
    sent = recorded(model, monkeypatch)
    model.classify(("a [SEP] b", "[CLS]"))
    model.classify("[SEP]", ["[SEP]"], template="[CLS] {}")
    model.embed("[SEP]", prompt="[CLS] ")
    assert [[token for token in each.passages[0].tokens if token < 5] for each in sent] == [
        [2, 3, 3],
        [2, 3, 3],
        [2, 3],
    ]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("classify", {"top": 0}, "top must be"),
        ("classify", {"multi_label": "yes"}, "True or False"),
        ("classify", {"labels": "a,b"}, "list of strings"),
        ("classify", {"labels": []}, "at least one"),
        ("classify", {"labels": ["a", "a"]}, "twice"),
        ("classify", {"labels": ["a"], "template": "About {label}"}, "one {}"),
        ("classify", {"template": "{}"}, "give labels too"),
        ("classify", {"on_error": "skip"}, "must be a function"),
        ("embed", {"prompt": 3}, "prompt must be a string"),
        ("embed", {"prompt": prose(99)}, "shorten it"),
        ("embed", {"normalize": "no"}, "True or False"),
    ],
)
def test_options_are_checked_at_the_call(model, task, options, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        getattr(model, task)(iter(()), **options)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("a", "b", "c"), "a tuple of 3"),
        ([["a", "b"]], "a tuple is a pair"),
        (Path("cat.png"), "reads text"),
        ({"a", "b"}, "not set"),
        ("a" * (MAX_TEXT + 1), "over the limit"),
    ],
    ids=range(5),
)
def test_mistaken_inputs(model, given, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        model.classify(given)


def test_a_missing_task_names_those_there_are(model, tiny):
    for call in ("generate", "chat", "stream", "score", "translate", "summarize", "fill", "tag", "answer"):
        with pytest.raises(uwaga.UwagaError, match="it can classify, embed and zero-shot"):
            getattr(model, call)("ferry")
    with pytest.raises(uwaga.UwagaError, match="cannot rerank; it can classify"):
        model.rerank("ferry", SENTENCES)
    with pytest.raises(uwaga.UwagaError, match="cannot embed; it can generate"):
        tiny.embed("ferry")


def test_text_needs_no_image_library(saved):
    code = "import sys, uwaga; uwaga.load(sys.argv[1]).embed('a'); sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, saved], timeout=120).returncode == 0
