import json
from statistics import correlation

import numpy as np
import pytest

import uwaga
from tests.tasks.encoders import SENTENCES, encoder, picture, prose, vit
from tests.test_cli import run
from uwaga import Span, UwagaError, evaluate
from uwaga.evaluation.classes import Classes, accuracy_and_f1
from uwaga.evaluation.entities import entities, on_tokens, precision_recall_f1
from uwaga.evaluation.extracts import exact_match_and_f1
from uwaga.evaluation.similarity import spearman

TEXTS = [prose(6, seed) for seed in range(12)]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
NLI = ["contradiction", "neutral", "entailment"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    encoder(folder := tmp_path_factory.mktemp("classifier"), "ForSequenceClassification", labels=NLI)
    return uwaga.load(folder)


def test_macro_f1_by_its_formula():
    scores = accuracy_and_f1([(0, 0), (0, 0), (0, 1), (1, 1), (2, 3)])
    assert scores == pytest.approx({"examples": 5, "accuracy": 60, "macro_f1": 100 * (4 / 5 + 2 / 3) / 4})


def test_a_label_is_a_name_before_it_is_an_id():
    labels = ["1", "2", "4.0", "Cardigan", "cardigan", "welsh CORGI", " card arrival"]
    classes = Classes(["1", "Cardigan, Welsh corgi", "cardigan", "Card_Arrival", "crane", "crane"], labels)
    assert [classes.meant(label, "here") for label in labels] == [0, 2, 4, 1, 2, 1, 3]
    for label, message in (("Crane", "names the classes 4 and 5"), ("6", "or an id from 0 to 5"), ("-1", "is not one")):
        with pytest.raises(UwagaError, match=f"here: .*{message}"):
            classes.meant(label, "here")
    names = ["maillot", "maillot, tank suit", "tench, Tinca"]
    assert Classes(names, names).meant("maillot", "here") == 0
    with pytest.raises(UwagaError, match="names the classes 0 and 1"):
        Classes(names, ["tench"]).meant("maillot", "here")


@pytest.mark.parametrize(
    ("tags", "want"),
    [
        ("B-PER I-PER B-PER O", [("PER", 0, 2), ("PER", 2, 3)]),
        ("I-PER I-PER I-LOC O I-LOC", [("PER", 0, 2), ("LOC", 2, 3), ("LOC", 4, 5)]),
        ("S-person B-x-y E-x-y I-x-y", [("PER", 0, 1), ("X-Y", 1, 3), ("X-Y", 3, 4)]),
    ],
)
def test_entities_as_conlleval_finds_them(tags, want):
    assert entities(tags.split()) == set(want)


def test_only_a_whole_entity_of_the_right_type_counts():
    tokens = ["@Ann", "Lee", "in", "New-York", "!"]
    spans = [Span("Ann Lee", "per", 1, 8, 1), Span("New", "ORG", 12, 15, 1), Span("York", "LOC", 16, 20, 1)]
    predicted = on_tokens(spans, tokens)
    assert predicted == {("PER", 0, 2), ("ORG", 3, 4)}
    scores = precision_recall_f1([({("PER", 0, 2), ("LOC", 3, 4)}, predicted), ({("PER", 0, 2)}, set())])
    assert scores == pytest.approx({"examples": 2, "entities": 3, "precision": 50, "recall": 100 / 3, "f1": 40})


def test_squad_scores_by_their_formula():
    results = [("The  Broncos.", ["no", "broncos"]), ("red red car", ["a red bus", "x"]), ("theme", ["me"]), ("x", [])]
    assert exact_match_and_f1(results) == pytest.approx({"examples": 4, "exact_match": 25, "f1": 100 * 1.4 / 4})


def test_spearman_gives_ties_their_mean_rank():
    assert spearman([10, 20, 20, 50], [3, 1, 7, 7]) == pytest.approx(correlation([1, 2.5, 2.5, 4], [2, 1, 3.5, 3.5]))


def test_texts_pairs_and_zero_shot(classifier, capsys):
    def spoilt(inputs, names, **options):
        """The ids of the model's own choices, wrong in every fourth row."""
        best = [names.index(labels[0].label) for labels in classifier.classify(inputs, **options)]
        return [(each + (at % 4 == 0)) % len(names) for at, each in enumerate(best)]

    ids = spoilt(TEXTS, NLI)
    by_id = evaluate(classifier, list(zip(TEXTS, ids, strict=True)))
    rows = [{"Sentence": text, "category": NLI[at].upper()} for text, at in zip(TEXTS, ids, strict=True)]
    assert (by_id["task"], by_id["accuracy"], evaluate(classifier, rows)) == ("classify", 75, by_id)
    ids = spoilt(PAIRS, NLI)
    rows = [{"text": one, "hypothesis": two, "label": at} for (one, two), at in zip(PAIRS, ids, strict=True)]
    assert evaluate(classifier, rows)["accuracy"] == 75
    assert "text=text, pair=hypothesis, label=label" in capsys.readouterr().err
    options = {"labels": ["ferry", "lorry"], "template": "On {}."}
    rows = list(zip(TEXTS, spoilt(TEXTS, options["labels"], **options), strict=True))
    assert evaluate(classifier, rows, **options)["accuracy"] == 75
    with pytest.raises(UwagaError, match="row 13: the label 'bus' is not one of 'ferry', 'lorry'"):
        evaluate(classifier, [*rows, ("Hi", "bus")], **options)


def test_two_classes_of_one_name_are_told_apart(tmp_path):
    vit(tmp_path, "ForImageClassification", labels=["crane", "crane"])
    model, image = uwaga.load(tmp_path), picture()
    best = int(model.logits(image).argmax())
    for label, accuracy in ((best, 100), (1 - best, 0)):
        assert evaluate(model, [{"image": image, "label": label}])["accuracy"] == accuracy


def test_a_folder_of_images_with_a_broken_one(tmp_path):
    vit(tmp_path / "model", "ForImageClassification", labels=["cat", "dog"])
    model = uwaga.load(tmp_path / "model")
    for name in ("Cat", "Dog"):
        (tmp_path / "set" / name).mkdir(parents=True)
    for seed in range(4):
        right = model.classify(image := picture(seed=seed))[0].label == "cat"
        image.save(tmp_path / "set" / ("Cat" if right == bool(seed) else "Dog") / f"{seed}.png")
    (tmp_path / "set/Cat/broken.png").write_text("no")
    status, out, err = run("eval", "-m", tmp_path / "model", "--data", tmp_path / "set", "--json")
    scores = json.loads(out)
    assert (status, scores["examples"], scores["accuracy"], scores["skipped"]) == (1, 4, 75, 1)
    assert err.count("Not scored") == 1


def test_entities_from_conll(tmp_path):
    encoder(tmp_path, "ForTokenClassification", labels=["O", "B-PER", "I-PER"])
    model, lines, count = uwaga.load(tmp_path), [], 0
    for text in TEXTS:
        spans, at = model.tag(text), 0
        count += len(spans)
        for word in text.split():
            start = next((span.start for span in spans if span.start <= at < span.end), None)
            lines.append(f"{word}\t{'B-animal' if start is None else 'B-person' if start == at else 'I-person'}")
            at += len(word) + 1
        lines.append("")
    (tmp_path / "a.txt").write_text("\n".join(lines))
    scores = evaluate(model, tmp_path / "a.txt", format="conll")
    assert (scores["task"], scores["examples"], scores["precision"]) == ("tag", 12, 100)
    assert 100 > scores["recall"] == pytest.approx(100 * count / scores["entities"])
    with pytest.raises(UwagaError, match="row 1: 2 tokens and 1 tags"):
        evaluate(model, [{"tokens": ["a", "b"], "ner_tags": [1]}])


def test_answers_from_squad_and_from_the_hubs_layout(tmp_path):
    encoder(tmp_path, "ForQuestionAnswering")
    model, context = uwaga.load(tmp_path), " ".join(SENTENCES[:2])
    asked = {"Who left?": ["zebra", model.answer("Who left?", context).text], "Who slept?": ["zebra"], "Why?": []}
    questions = [{"question": key, "answers": [{"text": each} for each in texts]} for key, texts in asked.items()]
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": context, "qas": questions}]}]}))
    want = {"task": "answer", "examples": 3, "exact_match": 100 / 3, "f1": 100 / 3}
    assert evaluate(model, tmp_path / "a.json") == want
    assert (
        evaluate(model, [{"question": q, "context": context, "answers": {"text": a}} for q, a in asked.items()]) == want
    )


@pytest.mark.parametrize("head", ["", "ForSequenceClassification"])
def test_similarity_of_vectors_and_of_a_cross_encoder(tmp_path, head):
    encoder(tmp_path, head, labels=["score"])
    model, pairs = uwaga.load(tmp_path), PAIRS[:6]
    if head:
        given = [labels[0].score for labels in model.classify(pairs)]
    else:
        given = [np.dot(*model.embed(list(pair), normalize=True)) for pair in pairs]
    ranks = np.argsort(np.argsort(given))
    lines = [f"{one};{two};{5 - rank},5" for (one, two), rank in zip(pairs, ranks, strict=True)]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    scores = evaluate(model, tmp_path / "a.csv")
    assert (scores["task"], scores["examples"], scores["spearman"]) == ("similarity", 6, pytest.approx(-100))
    for rows, message in (([("a", "b", 1)] * 2, "is the same"), ([("a", "b", "high")], "is not a number")):
        with pytest.raises(UwagaError, match=message):
            evaluate(model, rows)
