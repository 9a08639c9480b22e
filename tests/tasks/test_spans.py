"""Masks, entities and answers: equal to transformers' on short texts, and found anywhere in long ones."""

import numpy as np
import pytest
import torch
import transformers

import uwaga
from tests.support import error
from tests.tasks.encoders import PIPELINES, SENTENCES, encoder, prose, same_labels

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def scripted(model, monkeypatch, outputs):
    """Stands in for the engine: `outputs(tokens)` gives a passage's logits."""

    def submit(work):
        for each in work:
            rows = [slice(None) if one.rows is None else list(one.rows) for one in each.passages]
            each.future.set_result(
                [np.float32(outputs(one.tokens))[at] for one, at in zip(each.passages, rows, strict=True)]
            )

    monkeypatch.setattr(model.engine, "submit", submit)


@pytest.fixture(scope="module", params=PIPELINES)
def filler(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fill")
    theirs, tokenizer = encoder(folder, "ForMaskedLM", request.param)
    return uwaga.load(folder), theirs, tokenizer


def test_fill(filler):
    ours, theirs, tokenizer = filler
    pipeline, mask = transformers.pipeline("fill-mask", theirs, tokenizer=tokenizer), tokenizer.mask_token
    one, two = ours.fill(["The [MASK] left.", f"[MASK] left the {mask}."], top=4)
    wanted = [pipeline(f"The {mask} left.", top_k=4), *pipeline(f"{mask} left the {mask}.", top_k=4)]
    for got, want in zip([one, *two], wanted, strict=True):
        same_labels(got, [{**each, "label": each["token_str"].strip() or each["token_str"]} for each in want])
    ids = tokenizer(SENTENCES[0]).input_ids
    assert error(ours.logits(ids), theirs(torch.tensor([ids])).logits[0]) < 1e-5
    with pytest.raises(uwaga.UwagaError, match=r"no \[MASK\]"):
        ours.fill("The ferry")
    with pytest.raises(uwaga.UwagaError, match="257 masks"):
        ours.fill("[MASK]" * 257)


def test_each_mask_of_a_long_text_is_filled_once(filler, monkeypatch):
    ours, _, tokenizer = filler
    words = ["harbour", "island", "driver", "coast"] * 9
    scripted(ours, monkeypatch, lambda tokens: 9 * np.eye(len(tokenizer))[np.roll(tokens, 1)])  # the token before
    filled = ours.fill(" ".join(f"{prose(at % 11, at)} {word} [MASK]" for at, word in enumerate(words)), top=1)
    last = [tokenizer.decode(tokenizer(f"a {word}").input_ids[-2]).strip() for word in words]
    assert [labels[0].label for labels in filled] == last


def test_no_id_is_used_or_spelt_out_of_range(tmp_path):
    _, tokenizer = encoder(tmp_path / "more", "ForMaskedLM", spare_ids=40)
    assert len(uwaga.load(tmp_path / "more").fill("[MASK]", top=10_000)) == len(tokenizer)
    encoder(tmp_path / "fewer", "ForMaskedLM", spare_ids=-1)
    with pytest.raises(uwaga.UwagaError, match="no embedding"):
        uwaga.load(tmp_path / "fewer").fill(f"[MASK] {tokenizer.decode([len(tokenizer) - 1])}")


def test_tag_equals_the_pipeline(tmp_path):
    theirs, tokenizer = encoder(tmp_path, "ForTokenClassification", labels=TAGS)
    pipeline = transformers.pipeline("ner", theirs, tokenizer=tokenizer, aggregation_strategy="first")
    ours = uwaga.load(tmp_path)
    for got, text in zip(ours.tag(SENTENCES), SENTENCES, strict=True):
        want = pipeline(text)
        assert [(each.start, each.end) for each in got] == [(each["start"], each["end"]) for each in want] != []
        same_labels(got, [{**each, "label": each["entity_group"]} for each in want])
    assert ours.tag(["", " \n"]) == [[], []]


@pytest.mark.parametrize("family", PIPELINES)
def test_a_name_is_found_once_wherever_it_lies(tmp_path, monkeypatch, family):
    _, tokenizer = encoder(tmp_path, "ForTokenClassification", family, TAGS)
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    known = np.array([{"Q": 1, "X": 2}.get(piece.strip("Ġ▁")[:1], 0) for piece in pieces])

    def outputs(tokens):
        tags = known[tokens]
        spaces = [at for at, token in enumerate(tokens[:-1]) if pieces[token] in "Ġ▁"]  # its word's first token
        tags[spaces] = tags[np.array(spaces, int) + 1]
        return 9 * np.eye(len(TAGS))[tags]

    scripted(model := uwaga.load(tmp_path), monkeypatch, outputs)
    texts = [f"🦊 żółć {prose(words)}  Quéa Xół, {prose(70 - words)}" for words in range(71)]
    for text, spans in zip(texts, model.tag(texts), strict=True):
        assert [(each.text, text[each.start : each.end], each.label) for each in spans] == [
            ("Quéa Xół", "Quéa Xół", "PER")
        ]


@pytest.mark.parametrize(
    ("labels", "tags", "want"),
    [
        (TAGS, [1, 2, 1, 4, 0, 2], ["a b", "c", "d", "f"]),
        (["O", "B-X", "I-X", "E-X", "S-X"], [1, 2, 3, 2, 4, 4], ["a b c", "d", "e", "f"]),
        (["O", "PER"], [1, 1, 0, 1, 0, 0], ["a b", "d"]),
        (["NOUN", "VERB"], [0, 0, 1, 1, 0, 0], [*"abcdef"]),
    ],
)
def test_tagging_schemes(tmp_path, monkeypatch, labels, tags, want):
    encoder(tmp_path, "ForTokenClassification", labels=labels)
    scripted(model := uwaga.load(tmp_path), monkeypatch, lambda tokens: np.eye(len(labels))[[0, *tags, 0]])
    assert [each.text for each in model.tag("a b c d e f")] == want


@pytest.fixture(scope="module", params=["bert", "roberta"])
def answerer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answer")
    theirs, tokenizer = encoder(folder, "ForQuestionAnswering", request.param)
    return uwaga.load(folder), theirs, tokenizer


@pytest.mark.parametrize("context", SENTENCES)
def test_the_answer_is_the_best_span(answerer, context):
    ours, theirs, tokenizer = answerer
    inputs = tokenizer("Who?", context, return_tensors="pt")
    own = [at for at, sequence in enumerate(inputs.sequence_ids()) if sequence == 1]
    with torch.no_grad():
        starts, ends = (each[0, [*own, 0]].softmax(0) for each in theirs(**inputs).values())
    score, first, last = max(
        (starts[i] * ends[j], own[i], own[j]) for i in range(len(own)) for j in range(i, min(i + 30, len(own)))
    )
    start, end = (
        inputs.word_to_chars(inputs.token_to_word(at), sequence_index=1)[side] for side, at in enumerate((first, last))
    )
    got = ours.answer("Who?", context)
    assert got == uwaga.Span(context[start:end], "answer", start, end, pytest.approx(float(score), rel=1e-4))
    assert ours.answer([("Who?", context)]) == [got] == [ours.answer(("Who?", context))]


def test_an_answer_is_found_wherever_it_lies(answerer, monkeypatch):
    ours, _, tokenizer = answerer
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    marks = np.array([[piece.endswith("Q"), piece.endswith("X")] for piece in pieces])
    scripted(ours, monkeypatch, lambda tokens: 9 * marks[tokens])
    texts = [f"🦊 {prose(words)}  aQa aXa, {prose(70 - words)}" for words in range(71)]
    for text, span in zip(texts, ours.answer(("Q X?", text) for text in texts), strict=True):
        assert span.text == text[span.start : span.end] == "aQa aXa"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["Who?"], "needs a context"),
        (["Who?", " \n"], "context is empty"),
        (["", "ferry"], "question is empty"),
        ([prose(99), "Who?"], "comes before the context"),
        ([["Who?"], "ferry"], "one question"),
        ([["Who?", "ferry"]], "input 1: a pair is a tuple"),
    ],
)
def test_mistakes_in_a_question(answerer, given, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        answerer[0].answer(*given)
