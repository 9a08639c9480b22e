import json
import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import uwaga
from tests.support import reference
from uwaga import UwagaError
from uwaga.evaluation import evaluate
from uwaga.evaluation.perplexity import windows
from uwaga.text.long import TAIL, runs

TEXT = "The sky is blue.\nŻółw śpi 20 lat.\n\nEND HERE?\n" * 3
SUMS = [{"question": f"What is {n} and {n}?", "answer": f"{n} + {n}\n#### {2 * n}"} for n in range(1, 9)]


@given(st.integers(0, 60), st.integers(2, 17))
def test_each_token_after_the_first_is_scored_once_with_context(count, size):
    scored = []
    for ids, new in windows(iter(range(count)), size):
        assert ids == list(range(ids[0], ids[-1] + 1))
        assert len(ids) <= size
        assert len(ids) - new >= (size / 2 if scored else 1)
        scored += ids[-new:]
    assert scored == list(range(1, count))


@pytest.mark.parametrize("manner", ["bytes", "pieces"])
def test_tokens_of_a_text_in_pieces_equal_those_of_the_whole(manner):
    draw = random.Random(0)
    parts = draw.choices(["the", "there", "żółw", " ", " ", "  ", "\n", "\n\n", "2024", "🦊", "."], k=20_000)
    text = "".join([*parts[:9000], "e" * 20_001, *parts[9000:]])
    tokenizer = Tokenizer(models.BPE())
    if manner == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    else:  # the whole text is one word, as for LLaMA 2
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trainer = trainers.BpeTrainer(vocab_size=80, special_tokens=["<s>", "</s>"], show_progress=False)
    tokenizer.train_from_iterator([text[:2000], *["eeee"] * 200], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    lengths = []

    def encode(text):
        lengths.append(len(text))
        return tokenizer.encode(text).ids

    pieces = (text[at : at + 3001] for at in range(0, len(text), 3001))
    assert [token for run in runs(encode, pieces) for token in run] == tokenizer.encode(text).ids
    assert max(lengths) < 20_001 + 3 * TAIL < len(text) / 1.5


@pytest.mark.parametrize("window", [None, 16])
def test_perplexity_equals_the_reference_token_by_token(tiny, tmp_path, window):
    ids, size, theirs = tiny.tokenizer.encode(TEXT), window or 200, reference()
    losses = []
    with torch.no_grad():
        for at in range(1, len(ids)):
            start = 0 if at < size else ((at - size) // (size // 2) + 1) * (size // 2)
            losses.append(-float(theirs(torch.tensor([ids[start:at]])).logits[0, -1].log_softmax(0)[ids[at]]))
    (tmp_path / "a.txt").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-16"))
    scores = evaluate(tiny, tmp_path / "a.txt", window=window)
    assert (scores["task"], scores["examples"], scores["tokens"]) == ("perplexity", 1, len(ids) - 1)
    assert scores["perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-4)


def test_rows_are_separate_texts_and_a_limit_counts_lines_or_rows(tiny, tmp_path):
    logprobs = [each for text in ("One.", "And two.") for each in tiny.score(text)]
    scores = evaluate(tiny, [{"text": "One."}, {"text": ""}, {"text": "And two."}, {"text": "No."}], limit=3)
    assert (scores["examples"], scores["loss"]) == (2, pytest.approx(-sum(logprobs) / len(logprobs)))
    (tmp_path / "a.txt").write_text(TEXT * 1000, encoding="utf-8")
    assert evaluate(tiny, tmp_path / "a.txt", limit=5) == evaluate(tiny, [{"text": TEXT[: len(TEXT) // 3 + 17]}])


def test_exact_match_counts_what_the_model_says(tiny):
    opening = "Question: What is 1 and 1?\nAnswer: 1 + 1\n#### 2\n\n"
    asked = [f"Question {n}" for n in range(40)]
    said = tiny.generate([f"{opening}Question: {each}\nAnswer:" for each in asked], max_tokens=6, stop="\nQuestion:")
    finals = [each.text.strip().partition("\n")[0] for each in said]
    right = [bool(final.strip()) and at % 4 > 0 for at, final in enumerate(finals)]
    rows = [(ask, ["no", final] if good else "no") for ask, final, good in zip(asked, finals, right, strict=True)]
    worked = tuple(SUMS[0].values())
    scores = evaluate(tiny, [worked, *rows], shots=1, max_tokens=6)
    assert len(set(finals)) > 1
    assert sum(right) > 20
    assert (scores["examples"], scores["exact_match"]) == (40, pytest.approx(100 * sum(right) / 40))
    assert scores["cut_off"] == sum(each.finish_reason == "length" for each in said)
    apart = evaluate(tiny, rows, shots=1, examples=SUMS, max_tokens=6)
    assert (apart["examples"], apart["exact_match"]) == (40, scores["exact_match"])


def test_the_shots_are_computed_once(tiny_folder):
    model = uwaga.load(tiny_folder)
    scores = evaluate(model, SUMS, shots=3, max_tokens=1)
    shots = len(
        model.tokenizer.encode("".join("Question: {question}\nAnswer: {answer}\n\n".format(**row) for row in SUMS[:3]))
    )
    counters = model.engine.scheduler.counters
    assert scores["cached_tokens"] == counters.reused_tokens >= 5 * (shots // 32 * 32) > 0
    assert counters.computed_tokens < shots + 6 * 64 < 5 * shots


def test_columns_are_found_in_any_case_or_chosen_and_then_printed(tiny, tmp_path, capsys):
    rows = [{"PROBLEM": "One?", "answer": {"decoy": 1}, "gold": 2}] * 2
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert evaluate(tiny, tmp_path / "a.jsonl", column={"answer": "Gold"}, max_tokens=1)["examples"] == 2
    assert "a.jsonl for exact-match: question=PROBLEM, answer=gold\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "has no rows"),
        ([{"text": ""}], {}, "nothing to score"),
        ([{"a": "b"}], {}, "has 'a', but perplexity needs text; exact-match needs question and answer"),
        ([{"text": "a", **SUMS[0]}], {}, "would suit perplexity or exact-match; choose one with --task"),
        ([{"prompt": "a", "query": "b", "answer": "c"}], {}, "--column question=NAME"),
        ([{"text": "a"}], {"window": 201}, "window must be a whole number from 2 to 200"),
        ([{"text": "a"}], {"task": "perplexity", "beams": 2}, "the option beams does not apply to perplexity"),
        (SUMS, {"task": "guess"}, "choose one of translate"),
        (SUMS, {"target": "de"}, "is scored by perplexity or exact-match, not by translate"),
        (SUMS, {"column": ["colour=answer"]}, "the role colour does not apply"),
        (SUMS, {"column": "answer"}, "ROLE=NAME"),
        (SUMS, {"column": {"answer": "gold"}}, "no column 'gold'; it has 'question', 'answer'"),
        (SUMS, {"precision": "int8"}, "set when a model is loaded"),
        (SUMS, {"limit": 0}, "limit must be"),
        (SUMS, {"shots": 9}, "only 8 rows for 9 shots"),
        (SUMS[:2], {"shots": 2}, "no row to score"),
        (SUMS, {"shots": 4}, "row 5: with the shots, .* context is 200; lower --shots"),
        (SUMS, {"examples": SUMS}, "say with --shots"),
        ([*SUMS, {"question": "a", "answer": None}], {}, "row 9: 'answer' is empty"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tiny, data, options, message):
    steps = tiny.engine.scheduler.counters.steps
    with pytest.raises(UwagaError, match=message):
        evaluate(tiny, data, **options)
    assert tiny.engine.scheduler.counters.steps == steps
