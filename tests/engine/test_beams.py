"""Beam search finds what transformers finds, whatever else the engine does, and computes nothing twice."""

from functools import partial

import pytest
import torch

import uwaga
from tests.support import PRECISIONS, edit_json, encoder_decoder, random_ids, reference

PROMPTS = [random_ids(length, seed=length, vocabulary=24) for length in (1, 5, 31, 32, 33, 70)]
SETTINGS = [
    {},
    {"length_penalty": 2.0, "early_stopping": True, "min_length": 8, "no_repeat_ngram_size": 3},
    {"length_penalty": 0.6, "early_stopping": "never", "eos_token_id": [1, 2, 3]},
    {"length_penalty": -1.0, "min_new_tokens": 4, "repetition_penalty": 1.5},
    {"forced_bos_token_id": 5, "forced_eos_token_id": 1, "min_new_tokens": 37},
    {"bad_words_ids": [[4], [6]], "suppress_tokens": [7], "renormalize_logits": True},
]


def made(family):
    """With few tokens, so that texts end at all lengths."""
    if family in ("bart", "t5"):
        return encoder_decoder(family, vocab_size=24, **{"forced_eos_token_id": None} if family == "bart" else {})
    return reference(family, vocab_size=24, eos_token_id=1, pad_token_id=1)


@pytest.mark.parametrize("family", ["llama", "bart"])
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_checkpoints_search_equals_transformers(tmp_path, family, settings):
    theirs = made(family)
    theirs.save_pretrained(tmp_path)
    edit_json(tmp_path / "generation_config.json", num_beams=4, **settings)
    ours = uwaga.load(tmp_path)
    bests, threes = ours.generate(PROMPTS, max_tokens=40), ours.generate(PROMPTS, max_tokens=40, beams=4, n=3)
    for prompt, best, three in zip(PROMPTS, bests, threes, strict=True):
        ids = torch.tensor([prompt])
        want = theirs.generate(
            ids, attention_mask=ids >= 0, max_new_tokens=40, num_beams=4, num_return_sequences=3, **settings
        )
        for got, tokens in zip(three, want[:, 1 if family == "bart" else len(prompt) :].tolist(), strict=True):
            assert got.tokens == tokens[: len(got.tokens)]
            assert set(tokens[len(got.tokens) :]) <= {0, 1}  # padding
        assert best == three[0]


@pytest.mark.parametrize("family", ["mamba", "rwkv", "jamba", "mixtral", "bloom"])
def test_state_follows_its_beam(tmp_path, family):
    """With no cache, transformers reads each beam whole, so it has no state to get wrong."""
    (theirs := made(family)).save_pretrained(tmp_path)
    ids = torch.tensor(PROMPTS[2:3])
    want = theirs.generate(
        ids, max_new_tokens=12, min_new_tokens=12, num_beams=4, num_return_sequences=4, use_cache=False
    )
    got = uwaga.load(tmp_path).generate(PROMPTS[2], max_tokens=12, min_tokens=12, beams=4, n=4)
    assert [each.tokens for each in got] == want[:, -12:].tolist()


@pytest.fixture(scope="module", params=["gpt2", "t5", "bart"])
def saved(request, tmp_path_factory):
    made(request.param).save_pretrained(folder := tmp_path_factory.mktemp(request.param))
    return folder


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("options", [{"beams": 4}, {"beams": 1}, {"n": 3, "seed": 1}])
def test_no_bit_depends_on_batch_threads_steps_or_preemption(saved, precision, options):
    load, options = partial(uwaga.load, saved, precision=precision), {"max_tokens": 45, "min_tokens": 36, **options}
    model = load(threads=1)
    alone = [model.generate(prompt, **options) for prompt in PROMPTS]
    for settings in ({}, {"threads": 3, "step_tokens": 3}, {"cache_tokens": 384}):
        model = load(**settings)
        assert model.generate(PROMPTS, **options) == alone
        assert model.engine.scheduler.pool.in_use == 0
    assert model.engine.scheduler.counters.preemptions > 0 or options.get("beams") == 1


def test_a_beams_logprobs_are_the_models(saved):
    model, prompt = uwaga.load(saved), PROMPTS[-1]
    for each in model.generate(prompt, beams=3, n=3, max_tokens=50, min_tokens=40, no_repeat_ngram=3):
        scores = model.score(prompt, each.tokens) if model.config.encoder else model.score(prompt + each.tokens)
        assert each.logprobs == pytest.approx(scores[-len(each.tokens) :], abs=1e-6)


@pytest.mark.parametrize("options", [{"beams": 4}, {"n": 4}])
def test_a_prompt_or_source_is_computed_and_held_once(saved, options):
    model = uwaga.load(saved)
    model.generate(random_ids(130, vocabulary=24), max_tokens=20, ignore_eos=True, **options)
    counters = model.engine.scheduler.counters
    assert counters.encoded_tokens == (130 if model.config.encoder else 0)
    assert counters.encoded_tokens + counters.computed_tokens <= 130 + 4 * 20
    assert counters.most_pages == (5 if model.config.encoder else 4) + 4


def test_sources_are_encoded_in_the_steps_that_decode_others(tmp_path):
    made("t5").save_pretrained(tmp_path)
    model = uwaga.load(tmp_path, step_tokens=70)
    model.generate([PROMPTS[-1]] * 10, max_tokens=30, ignore_eos=True)
    assert model.engine.scheduler.counters.steps == 9 + 30


def test_text_stop_strings_and_streams(tiny):
    options = {"beams": 3, "max_tokens": 30}
    whole = tiny.generate("Hello", **options)
    assert whole.text == tiny.tokenizer.decode(whole.tokens).rstrip("\ufffd")
    assert list(tiny.stream("Hello", **options)) == [whole.text]
    stop = next(each for each in whole.text[3:] if each.isascii())
    stopped = tiny.generate("Hello", stop=stop, length_penalty=0, **options)
    assert stopped.finish_reason == "stop"
    assert tiny.tokenizer.decode(stopped.tokens).partition(stop)[:2] == (stopped.text, stop)


def test_asking_for_greedy_or_sampled_text_overrides_the_checkpoints_beams(folder, tiny):
    edit_json(folder / "generation_config.json", num_beams=3)
    model, options = uwaga.load(folder), {"max_tokens": 30, "seed": 1}
    assert model.generate("Hi", **options) == tiny.generate("Hi", beams=3, **options) != tiny.generate("Hi", **options)
    for more in ({"beams": 1}, {"temperature": 0}, {"top_p": 0.9}, {"n": 2}):
        assert model.generate("Hi", **options, **more) == tiny.generate("Hi", **options, **more)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beams": 0}, "beams must be a whole number from 1 to 64"),
        ({"beams": 2, "temperature": 0.7}, "does not sample"),
        ({"beams": 2, "n": 3}, "cannot give n=3"),
        ({"beams": 2, "length_penalty": "long"}, "length_penalty must be"),
        ({"beams": 4, "max_tokens": 40}, "needs 256 tokens of cache"),
    ],
)
def test_mistakes(tiny_folder, options, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        uwaga.load(tiny_folder, cache_tokens=128).generate("Hi", **options)


def test_with_no_limit_a_search_ends_where_the_cache_does(tiny_folder):
    completion = uwaga.load(tiny_folder, cache_tokens=128).generate([5, 6], beams=4, ignore_eos=True)
    assert (len(completion.tokens), completion.finish_reason) == (31, "length")


def test_settings_that_cannot_apply_leave_a_checkpoint_working(folder, caplog):
    edit_json(folder / "generation_config.json", eos_token_id=7, bad_words_ids=[[7]], num_beams=100)
    assert uwaga.load(folder).generate([3, 4], max_tokens=5, logit_bias={7: 50}).tokens == [7]
    assert "num_beams over 64" in caplog.text
