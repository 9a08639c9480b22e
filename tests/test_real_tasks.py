"""Published encoders give what transformers' pipelines and sentence-transformers give."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer

import uwaga
from tests.support import ENGLISH, GERMAN, error
from tests.tasks.encoders import SENTENCES, picture, same_labels

TEXTS = [*SENTENCES, *GERMAN.splitlines(), "Zażółć  gęślą, Dr. O'Neil's 3.5% 東京 🦊", ""]
FILLER = " ".join(SENTENCES[:4] * 20)  # about 900 tokens
TOLERANCE = 1e-4
large = pytest.mark.large


@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", pytest.param("paraphrase-multilingual-MiniLM-L12-v2", marks=large)]
)
def test_embed(name):
    ours, theirs = uwaga.load(name := f"sentence-transformers/{name}"), SentenceTransformer(name)
    long = [f"{ENGLISH * 7} {end}" for end in ("It rained.", "The bank raised its rates.")]
    np.testing.assert_allclose(ours.embed(TEXTS + long, truncate=True), theirs.encode(TEXTS + long), atol=1e-5)
    assert not np.allclose(*ours.embed(long), atol=1e-3)
    assert ours.rerank("a delayed boat", SENTENCES, top=1)[0].index == 0


def test_rerank():
    ours, query = uwaga.load(name := "cross-encoder/ms-marco-MiniLM-L6-v2"), "When did the boat leave?"
    want = [
        (each["corpus_id"], pytest.approx(each["score"], abs=TOLERANCE))
        for each in CrossEncoder(name).rank(query, TEXTS[:-1])
    ]
    assert ours.rerank(query, TEXTS[:-1]) == want


def test_classify():
    ours = uwaga.load(name := "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    for got, want in zip(
        ours.classify(TEXTS),
        transformers.pipeline(model=name, task="text-classification")(TEXTS, top_k=None),
        strict=True,
    ):
        same_labels(got, want, TOLERANCE)


def test_answer():
    ours = uwaga.load(name := "distilbert/distilbert-base-cased-distilled-squad")
    ids = transformers.AutoTokenizer.from_pretrained(name)(
        "Who stayed on deck?", ENGLISH, return_tensors="pt"
    ).input_ids
    want = transformers.AutoModelForQuestionAnswering.from_pretrained(name)(ids)
    assert error(ours.logits(ids[0].tolist()), torch.cat([want.start_logits, want.end_logits]).T) < TOLERANCE
    assert ours.answer("Who stayed on deck?", ENGLISH).text == "Marta"
    context = f"🦊 é {FILLER} The captain was born in Gdańsk in 1961. {FILLER}"
    span = ours.answer("Where was the captain born?", context)
    assert span.text == context[span.start : span.end] == "Gdańsk"


@large
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_fill(name):
    pipeline, text = transformers.pipeline("fill-mask", name), "The capital of France is [MASK]."
    want = pipeline(text.replace("[MASK]", pipeline.tokenizer.mask_token))
    same_labels(uwaga.load(name).fill(text), [{**each, "label": each["token_str"].strip()} for each in want], TOLERANCE)


@large
def test_tag():
    ours, text = uwaga.load(name := "dslim/bert-base-NER"), "Wolfgang Przybylski left Siemens for New York."
    want = transformers.pipeline("ner", name, aggregation_strategy="first")(text)
    same_labels(got := ours.tag(text), [{**each, "label": each["entity_group"]} for each in want], TOLERANCE)
    assert [(each.start, each.end) for each in got] == [(each["start"], each["end"]) for each in want]
    long = f"🦊 café {FILLER} Then Angela Merkel came aboard. {FILLER}"
    assert [long[each.start : each.end] for each in ours.tag(long) if each.label == "PER"] == ["Angela Merkel"]


@large
@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot(multi_label):
    name, labels = "facebook/bart-large-mnli", ["cooking", "travel", "sport"]
    want = transformers.pipeline("zero-shot-classification", name)(SENTENCES[0], labels, multi_label=multi_label)
    got = uwaga.load(name).classify(SENTENCES[0], labels, multi_label=multi_label)
    assert [each.label for each in got] == want["labels"]
    assert [each.score for each in got] == pytest.approx(want["scores"], abs=TOLERANCE)


@pytest.mark.parametrize(
    "name", [pytest.param("google/vit-base-patch16-224", marks=large), "microsoft/swin-tiny-patch4-window7-224"]
)
def test_images(name):
    ours, image = uwaga.load(name), picture(8, 6).resize((640, 480), Image.Resampling.NEAREST)
    got = ours.classify(image)
    same_labels(got[:5], transformers.pipeline("image-classification", name)(image), TOLERANCE)
    assert len(got) == 1000
    assert ours.embed([image]).shape == (1, 768)
