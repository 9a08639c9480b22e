"""Labels and rankings equal those of transformers' pipelines and of CrossEncoder."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder

import uwaga
from tests.support import edit_json, error
from tests.tasks.encoders import CONTEXT, SENTENCES, encoder, picture, prose, recorded, same_labels, vit

HEAD = "ForSequenceClassification"
NLI, TOPICS = ["Entailment", "neutral", "CONTRADICTION"], ["ferry", "island", "driver"]
SHORT = ["The ferry", "Nobody could find the driver"]


@pytest.fixture(scope="module", params=["bert", "roberta"])
def nli(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nli")
    theirs, tokenizer = encoder(folder, HEAD, request.param, NLI, label2id={name: at for at, name in enumerate(NLI)})
    return uwaga.load(folder), theirs, tokenizer


def scores(labels, order):
    return [each.score for each in sorted(labels, key=lambda each: order.index(each.label))]


def window_logits(theirs, passages):
    inputs = [(each.tokens, each.types or [0] * len(each.tokens)) for each in passages]
    with torch.no_grad():
        return torch.cat(
            [theirs(torch.tensor([ids]), token_type_ids=torch.tensor([types]))[0] for ids, types in inputs]
        )


def test_texts_and_pairs(nli):
    ours, theirs, tokenizer = nli
    pipeline = transformers.pipeline("text-classification", theirs, tokenizer=tokenizer)
    text, pair = ours.classify([SENTENCES[0], tuple(SHORT)])
    same_labels(text, pipeline(SENTENCES[0], top_k=None))
    same_labels(pair, pipeline({"text": SHORT[0], "text_pair": SHORT[1]}, top_k=None))
    same_labels(
        ours.classify(SHORT[0], top=2, multi_label=True), pipeline(SHORT[0], top_k=2, function_to_apply="sigmoid")
    )
    assert ours.classify(tuple(SHORT), top=9) == pair
    assert (ours.labels, ours.tasks) == (tuple(NLI), {"classify", "embed", "zero-shot"})


@pytest.mark.parametrize("problem", ["regression", "multi_label_classification"])
def test_the_checkpoint_says_how_to_score(tmp_path, problem):
    theirs, tokenizer = encoder(tmp_path, HEAD, labels=TOPICS, problem_type=problem)
    pipeline, ours = transformers.pipeline("text-classification", theirs, tokenizer=tokenizer), uwaga.load(tmp_path)
    same_labels(ours.classify(SHORT[0]), pipeline(SHORT[0], top_k=None))
    alone = "none" if problem == "regression" else "softmax"
    same_labels(ours.classify(SHORT[0], multi_label=False), pipeline(SHORT[0], top_k=None, function_to_apply=alone))
    with pytest.raises(uwaga.UwagaError, match="a label named entailment"):
        ours.classify(SHORT[0], labels=TOPICS)


@pytest.mark.parametrize(("labels", "multi_label"), [(TOPICS, False), (TOPICS, True), (TOPICS[:1], False)])
@pytest.mark.parametrize("template", [None, "Was the {}?"])
def test_zero_shot(nli, labels, multi_label, template):
    ours, theirs, tokenizer = nli
    pipeline = transformers.pipeline("zero-shot-classification", theirs, tokenizer=tokenizer)
    wording = {"hypothesis_template": template} if template else {}
    for got, text in zip(ours.classify(SHORT, labels, multi_label=multi_label, template=template), SHORT, strict=True):
        want = pipeline(text, labels, multi_label=multi_label, **wording)
        same_labels(
            got, [{"label": label, "score": score} for label, score in zip(want["labels"], want["scores"], strict=True)]
        )


def test_labels_are_found_by_name_and_numeric_id(tmp_path):
    names = [f"class {at}" for at in range(12)]
    names[10] = "entailment"
    encoder(tmp_path, HEAD, labels=names)
    edit_json(tmp_path / "config.json", id2label=dict(sorted((str(at), name) for at, name in enumerate(names))))
    model = uwaga.load(tmp_path)
    assert model.labels == tuple(names)
    assert model.classify("ferry")[0].label == names[model.logits("ferry").argmax()]
    with pytest.raises(uwaga.UwagaError, match="a class named contradiction"):
        model.classify("ferry", labels=TOPICS, multi_label=True)


@pytest.mark.parametrize(
    "given", [prose(150), ("ferry", prose(150)), (prose(150), "ferry"), (prose(150), prose(90, 1))], ids=range(4)
)
def test_long_texts_are_read_whole(nli, monkeypatch, given):
    ours, theirs, tokenizer = nli
    sent = recorded(ours, monkeypatch)
    got, passages = ours.classify(given), [passage for each in sent for passage in each.passages]
    texts = [
        tokenizer(each, add_special_tokens=False).input_ids for each in ([given] if isinstance(given, str) else given)
    ]
    assert {len(each.tokens) for each in passages} == {CONTEXT}
    assert len(passages) * CONTEXT < 3 * sum(map(len, texts))
    seen = " ".join(str(each.tokens) for each in passages)
    assert all(str(ids[at : at + 5])[1:-1] in seen for ids in texts for at in range(len(ids)))
    logits = window_logits(theirs, passages)
    assert scores(got, NLI) == pytest.approx(logits.mean(0).softmax(0).tolist(), abs=1e-5)
    assert ours.classify(given, multi_label=True)[0].score == pytest.approx(float(logits.max().sigmoid()), abs=1e-5)


def test_zero_shot_on_a_long_text(nli, monkeypatch):
    ours, theirs, _ = nli
    text, labels, logits = prose(400), ["ferry", "Nobody could find the driver"], []
    sent = recorded(ours, monkeypatch)
    for label in labels:
        sent.clear()
        ours.classify((text, f"This example is {label}."))
        logits.append(window_logits(theirs, [passage for each in sent for passage in each.passages]))
    assert len(logits[0]) < len(logits[1])
    competing = torch.stack([each[:, 0].mean() for each in logits]).softmax(0)
    apart = torch.stack([(each[:, 0] - each[:, 2]).max() for each in logits]).sigmoid()
    assert scores(ours.classify(text, labels), labels) == pytest.approx(competing.tolist(), abs=1e-5)
    assert scores(ours.classify(text, labels, multi_label=True), labels) == pytest.approx(apart.tolist(), abs=1e-5)


@pytest.mark.parametrize("stated", [{}, {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}])
@pytest.mark.parametrize("resaved", [False, True])
def test_a_cross_encoder(tmp_path, monkeypatch, stated, resaved):
    network, _ = encoder(tmp_path, HEAD, labels=["LABEL_0"], **stated)
    theirs = CrossEncoder(str(tmp_path))
    if resaved:
        theirs.save(str(tmp_path := tmp_path / "resaved"), create_model_card=False)
    ours, want = uwaga.load(tmp_path), theirs.rank("ferry", SENTENCES)
    got = ours.rerank("ferry", SENTENCES)
    assert [each.index for each in got] == [each["corpus_id"] for each in want]
    assert [score for _, score in got] == pytest.approx([each["score"] for each in want], abs=1e-5)
    assert ours.rerank("ferry", iter(SENTENCES), top=2) == got[:2]
    assert ours.classify(("ferry", SENTENCES[got[0].index]), multi_label=False)[0].score == got[0].score
    assert [each.index for each in ours.rerank("ferry", ["deck", None, "deck"], on_error=lambda error: None)] == [0, 2]
    assert ours.rerank("ferry", []) == []
    sent = recorded(ours, monkeypatch)
    score = ours.rerank("ferry", [prose(150)])[0].score
    assert score == pytest.approx(float(theirs.activation_fn(window_logits(network, sent[0].passages).max())), abs=1e-5)
    with pytest.raises(uwaga.UwagaError, match="list or an iterator of strings, not str"):
        ours.rerank("ferry", SENTENCES[0])


def test_images(tmp_path):
    theirs = vit(tmp_path, "ForImageClassification", ["crane", "fox", "crane"])
    (processor := transformers.ViTImageProcessorPil(size=32, resample=3, image_std=[0.2] * 3)).save_pretrained(tmp_path)
    uwaga.load(tmp_path).save(tmp_path / "saved")
    ours, image = uwaga.load(tmp_path / "saved"), picture()
    image.save(path := tmp_path / "image.png")
    want = transformers.pipeline("image-classification", theirs, image_processor=processor)(image)
    for got in [ours.classify(image), *ours.classify([path, str(path), path.read_bytes()])]:
        same_labels(got, want)
    errors = []
    assert ours.classify([tmp_path / "config.json", path], on_error=errors.append) == [None, got]
    assert "config.json" in str(*errors)
    pixels = processor(image, return_tensors="pt").pixel_values
    assert error(ours.logits(pixels[0]), theirs(pixels).logits[0]) < 1e-5
    assert error(ours.logits([path])[0], ours.network(pixels[0])) < 1e-5
    with pytest.raises(uwaga.UwagaError, match=r"shape \[3, 32, 32\]"):
        ours.logits(np.zeros((32, 32, 3)))
