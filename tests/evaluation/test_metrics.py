import importlib.util
import math

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from uwaga import UwagaError
from uwaga.evaluation.answers import matches
from uwaga.evaluation.summaries import KINDS, rouge
from uwaga.evaluation.translations import bleu_and_chrf


def test_bleu_by_its_formula():
    """Over both sentences, 8 of 9 words match, 6 of 7 pairs, 4 of 5 triples and 2 of 3 runs of four."""
    scores = bleu_and_chrf([("a b c d x", ["a b c d e f"]), ("p q r s", ["p q r s"])])
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 10 / 9) * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25)
    assert scores["bleu_signature"].startswith("nrefs:1|case:mixed|eff:no|tok:13a|")


def test_streamed_scores_equal_those_of_the_whole_corpus():
    outputs = ["Der Hund schläft im Garten.", "", "Es regnet heute, sagt sie."]
    first = ["Der Hund schläft in dem Garten.", "Hallo", "Heute regnet es."]
    second = ["Ein Hund schläft im Garten.", None, "Es regnet heute, meint sie."]
    scores = bleu_and_chrf(
        zip(outputs, ([one, two] if two else [one] for one, two in zip(first, second, strict=True)), strict=True)
    )
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        assert scores[name] == metric.corpus_score(outputs, [first, second]).score > 0
        assert scores[f"{name}_signature"] == str(metric.get_signature())


@pytest.mark.parametrize("language", ["zh", "zh-TW", "cmn_Hans", "zho"])
def test_chinese_is_cut_into_characters(language):
    scores = bleu_and_chrf([("今天天气很好", ["今天天气很差"])], language)
    assert scores["bleu"] == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)


@pytest.mark.skipif(bool(importlib.util.find_spec("MeCab")), reason="the word splitter is installed")
def test_japanese_is_refused_without_its_word_splitter():
    with pytest.raises(UwagaError, match=r"sacrebleu\[ja\]"):
        bleu_and_chrf([("猫", ["猫"])], "ja")


def test_rouge_by_its_formula():
    scores = rouge([("Cats sat down.", ["A dog.", "down the cat sat"]), ("", ["nothing"])])
    assert scores == pytest.approx({"examples": 2, "rouge1": 50 * 6 / 7, "rouge2": 50 * 2 / 5, "rougeL": 50 * 4 / 7})


PHRASES = st.lists(st.sampled_from(["Runs", "running", "was", "U.S.", "a_b", "it's", "1,5", "½", "—", "❤️"])).map(
    " ".join
)


@given(PHRASES, PHRASES)
def test_without_other_letters_rouge_equals_the_default(summary, reference):
    want = RougeScorer(KINDS, use_stemmer=True).score(reference, summary)
    assert rouge([(summary, [reference])]) == {"examples": 1, **{kind: 100 * want[kind].fmeasure for kind in KINDS}}


@pytest.mark.parametrize(
    ("summary", "reference", "want"),
    [
        ("ŻÓŁW je", "żółw śpi", 50),
        ("łza", "bza", 0),
        ("z\u0307aba", "żaba", 100),
        ("привет мир", "привет", 200 / 3),
        ("किताब", "कातिब", 0),
        ("天气好", "天气差", 200 / 3),
    ],
)
def test_rouge_keeps_the_letters_of_other_languages(summary, reference, want):
    assert rouge([(summary, [reference])])["rouge1"] == pytest.approx(want)


@pytest.mark.parametrize(
    ("output", "reference", "exact", "lenient"),
    [
        (" 9 * 2 = 18\n#### 18\n", "2 * 9\n#### 18", True, True),
        ("#### $1,200.00.", "#### 1200", True, True),
        ("#### 1200", "#### 1,200", True, True),
        ("#### -$5", "#### -5", True, True),
        ("#### 18\nOr 19.\n#### 19", "#### 18", True, True),
        ("#### 5", "#### -5", False, False),
        ("#### 1,2", "#### 12", False, False),
        ("#### 180", "#### 18", False, False),
        ("#### 18/5", "#### 18", False, False),
        ("#### 10000000000000001", "#### 10000000000000000", False, False),
        ("From 9 eggs she makes $18.", "#### 18", False, True),
        ("It is 16-3", "#### 3", False, True),
        ("It is -3", "#### 3", False, False),
        ("18 eggs make 9", "#### 18", False, False),
        ("18", "#### 18", False, True),
        ("", "#### 18", False, False),
        (" New  york.\nIt is large.", "New York", True, True),
        (" York", "New York", False, False),
    ],
)
def test_final_answers(output, reference, exact, lenient):
    assert (matches(output, reference), matches(output, reference, leniently=True)) == (exact, lenient)
