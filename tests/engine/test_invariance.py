"""A request's numbers are the same to the bit, whatever else the engine is doing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import uwaga
from tests.support import PRECISIONS, VOCABULARY, random_ids, reference

PROMPT, SHORT = random_ids(70), [5, 6]
OTHERS = [random_ids(length, seed=length) for length in (1, 31, 32, 33, 40, 64, 90, 97)]
SAMPLED = {"max_tokens": 60, "temperature": 0.9, "top_p": 0.95, "repetition_penalty": 1.1, "seed": 7}


@pytest.fixture(scope="module", params=["gpt2", "llama", "mistral", "mamba", "rwkv", "jamba", "lstm"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "lstm":
        uwaga.create("lstm", vocabulary=VOCABULARY, width=50, layers=2).save(folder)
        return folder
    reference(request.param, **{"sliding_window": 37} if request.param == "mistral" else {}).save_pretrained(folder)
    return folder


@pytest.fixture(params=PRECISIONS)
def load(request, saved):
    return partial(uwaga.load, saved, precision=request.param)


def test_logits(load):
    alone = [load(threads=1).logits(ids) for ids in (PROMPT, SHORT)]
    for settings in ({}, {"threads": 3}, {"threads": 5, "step_tokens": 37}, {"step_tokens": 1}):
        batched = load(**settings).logits([*OTHERS[:4], PROMPT, SHORT, *OTHERS[4:]])
        assert batched[4].equal(alone[0])
        assert batched[5].equal(alone[1])


def test_a_seeded_sample_alone_batched_cached_and_forked(load):
    model = load()
    alone = model.generate(PROMPT, **SAMPLED)
    assert model.engine.scheduler.counters.reused_tokens == 0
    assert model.generate(PROMPT, **SAMPLED) == alone
    assert model.engine.scheduler.counters.reused_tokens == 64
    assert load(step_tokens=19).generate([*OTHERS, PROMPT], **SAMPLED)[-1] == alone
    samples = load().generate(PROMPT, n=4, **SAMPLED)
    assert samples[0] == alone
    assert len({tuple(each.tokens) for each in samples}) == 4
    for sample in samples:
        assert model.score(PROMPT + sample.tokens)[len(PROMPT) - 1 :] == sample.logprobs


def test_preempted(load):
    tight = load(cache_tokens=224, cache_states=None if load().engine.runner.grows else 4)
    assert tight.generate(OTHERS, n=2, **SAMPLED) == load().generate(OTHERS, n=2, **SAMPLED)
    assert tight.engine.scheduler.counters.preemptions > 0
    assert tight.engine.scheduler.pool.in_use == 0


def test_beams_score_as_their_texts_do_alone(load):
    model = load()
    found = model.generate([SHORT, PROMPT], beams=4, n=4, max_tokens=40)[1]
    assert found == load(step_tokens=3).generate(PROMPT, beams=4, n=4, max_tokens=40)
    for beam in found:
        assert model.score(PROMPT + beam.tokens)[len(PROMPT) - 1 :] == pytest.approx(beam.logprobs, abs=1e-5)


def test_many_callers_on_two_models(load):
    models = [load(), load(threads=3)]
    want = [models[0].generate(prompt, **SAMPLED) for prompt in OTHERS]
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(lambda at: models[at % 2].generate(OTHERS[at % 8], **SAMPLED), range(24))) == want * 3
