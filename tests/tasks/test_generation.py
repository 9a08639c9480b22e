import time

import numpy as np
import pytest
import torch

import uwaga
from tests.support import CONTEXT, VOCABULARY, edit_json, error, random_ids, reference
from uwaga import UwagaError

IDS = random_ids(20)
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def configured(folder):
    def load(file="generation_config.json", **settings):
        edit_json(folder / file, **settings)
        return uwaga.load(folder)

    return load


def test_inputs_of_every_form(tiny):
    ids = tiny.tokenizer.encode("Hello")
    want = tiny.generate("Hello", max_tokens=6)
    for prompt in (ids, np.array(ids), torch.tensor(ids), [np.int32(token) for token in ids]):
        assert tiny.generate(prompt, max_tokens=6) == want
    assert tiny.generate(["Hello", IDS, ids], max_tokens=6)[::2] == [want, want]
    assert [len(samples) for samples in tiny.generate(["a", "b"], n=3, max_tokens=2)] == [3, 3]
    assert tiny.chat([HELLO, "Hello"], max_tokens=6) == [tiny.chat(HELLO, max_tokens=6)] * 2


def test_logprobs_and_scores_are_the_models(tiny):
    completion = tiny.generate(IDS, max_tokens=30, temperature=2.0, repetition_penalty=1.5, seed=0, ignore_eos=True)
    ids = torch.tensor(IDS + completion.tokens)
    want = reference()(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    assert error(torch.tensor(completion.logprobs), want[-30:]) < 1e-4
    assert error(torch.tensor(tiny.score(ids)), want) < 1e-4


@pytest.mark.parametrize("prompt", ["Hello", HELLO])
def test_a_stream_joins_to_the_completion(tiny, prompt):
    options = {"max_tokens": 80, "temperature": 1.0, "seed": 3}
    stream, want = tiny.stream(prompt, **options), (tiny.chat if prompt is HELLO else tiny.generate)(prompt, **options)
    assert "".join(stream) == want.text != ""
    assert (stream.completion, list(stream)) == (want, [])


def test_stop_strings_and_ids(tiny):
    letters = dict.fromkeys(tiny.tokenizer.encode("abcdefgh")[1:], 30.0)
    options = {"max_tokens": 30, "temperature": 2.0, "seed": 0, "logit_bias": letters}
    full = tiny.generate(IDS, **options)
    stop = full.text[10:13]
    stopped = tiny.generate(IDS, stop=["zz", stop], **options)
    assert (stopped.text, stopped.finish_reason) == (full.text[: full.text.index(stop)], "stop")
    assert (
        tiny.generate(IDS, stop=full.tokens[5], **options).tokens
        == full.tokens[: full.tokens.index(full.tokens[5]) + 1]
    )


def test_a_control_token_as_a_stop_string(tiny):
    start = tiny.tokenizer.encode("")[0]
    assert tiny.generate(IDS, stop="<s>", logit_bias={start: 100}).tokens == [start]


def test_with_tools_a_calls_marker_stays_in_the_text(configured):
    model = configured("tokenizer_config.json", chat_template="{{ tools }}")
    options = {"logit_bias": {model.tokenizer.encode("")[0]: 100}, "max_tokens": 1}
    assert [model.chat(HELLO, tools=tools, **options).text for tools in (None, [{"name": "f"}])] == ["", "<s>"]


def test_a_bad_setting_in_the_checkpoint_is_named_on_loading(configured):
    with pytest.raises(UwagaError, match="checkpoint's generation settings, top_p"):
        configured(top_p=7)


def test_any_end_id_ends(configured):
    model = configured(eos_token_id=[7, 8])
    for end in (7, 8, model.tokenizer.end_id):
        ended = model.generate(IDS, logit_bias={end: 100})
        assert (ended.tokens, ended.text, ended.finish_reason) == ([end], "", "stop")
        assert model.generate(IDS, logit_bias={end: 100}, ignore_eos=True, max_tokens=3).tokens == [end] * 3


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_checkpoints_defaults_apply_and_arguments_win(tiny, configured, file):
    settings, run = (
        {"temperature": 0.7, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.3},
        {"seed": 1, "max_tokens": 30},
    )
    model = configured(file, do_sample=True, **settings)
    assert model.generate(IDS, **run) == tiny.generate(IDS, **settings, **run)
    assert model.generate(IDS, top_k=0, **run) == tiny.generate(IDS, **settings | {"top_k": 0}, **run)
    assert model.generate(IDS, temperature=0, repetition_penalty=1, **run) == tiny.generate(IDS, max_tokens=30)


@pytest.mark.parametrize(
    "settings",
    [
        {"no_repeat_ngram_size": 2},
        {"no_repeat_ngram_size": 1},
        {"repetition_penalty": 1.5},
        {"suppress_tokens": list(range(100))},
        {"min_new_tokens": 9, "eos_token_id": list(range(200))},
        {"min_length": 26, "eos_token_id": list(range(200))},
        {"forced_bos_token_id": 9},
        {"forced_eos_token_id": 9},
        {"begin_suppress_tokens": list(range(290))},
    ],
)
@pytest.mark.parametrize("prompt", [IDS, IDS[:1]])
def test_greedy_rules_equal_transformers(folder, configured, settings, prompt):
    (folder / "tokenizer.json").unlink()
    want = reference().generate(torch.tensor([prompt]), max_new_tokens=100, **settings)[0, len(prompt) :]
    assert configured(**settings).generate(prompt, max_tokens=100).tokens == want.tolist()


def test_a_setting_that_does_not_apply_is_named(configured, caplog):
    configured(num_beam_groups=4, typical_p=1.0)
    assert "settings num_beam_groups are not supported" in caplog.text


def test_when_sampling_is_on(tiny, configured):
    greedy = tiny.generate(IDS, max_tokens=20)
    assert configured(temperature=0.7, top_k=50).generate(IDS, max_tokens=20, seed=1) == greedy  # do_sample is off
    assert tiny.generate(IDS, max_tokens=20, temperature=0, top_k=50) == greedy
    for option in ({"top_k": 0}, {"top_p": 1.0}, {"min_p": 0.0}):
        assert (
            tiny.generate(IDS, max_tokens=20, seed=1, **option)
            == tiny.generate(IDS, max_tokens=20, seed=1, n=1)[0]
            != greedy
        )
    first, second = tiny.generate([IDS, IDS], max_tokens=20, temperature=1.0, ignore_eos=True)
    assert first != second


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {}),
        ("config.json", {"do_sample": False, "top_k": 50}),
        ("generation_config.json", {"do_sample": False, "temperature": 0.0, "top_k": -1}),
    ],
)
def test_there_is_no_hidden_limit_on_sampling(configured, file, settings):
    model = configured(file, **settings)
    assert len({each.tokens[0] for each in model.generate(IDS, n=400, max_tokens=1, seed=0)}) > 100


def test_there_is_no_hidden_cap(configured):
    model = configured(max_length=20)
    for options in ({}, {"max_tokens": 10**6}):
        completion = model.generate(IDS, ignore_eos=True, **options)
        assert (len(completion.tokens), completion.finish_reason) == (CONTEXT - len(IDS), "length")


def test_a_cache_smaller_than_the_context(tiny_folder):
    model = uwaga.load(tiny_folder, cache_tokens=64)
    assert model.generate(IDS, ignore_eos=True).finish_reason == "length"
    for prompt, options in ((IDS, {"max_tokens": 100}), (IDS * 4, {})):
        with pytest.raises(UwagaError, match="the cache holds 64"):
            model.generate(prompt, **options)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "prompt is empty"),
        ([], {}, "prompt is empty"),
        (["Hi", ""], {}, "input 2 of 2: the prompt is empty"),
        ([1] * (CONTEXT + 1), {}, "201 tokens, but the model's context is 200"),
        ([1] * CONTEXT, {}, "200 tokens fill the model's context of 200"),
        pytest.param("a" * 10**7, {}, "10,000,000 characters", id="huge"),
        ([VOCABULARY], {}, "token id must be a whole number from 0 to 299, not 300"),
        ([1, -1], {}, "not -1"),
        ([1, 2.0], {}, "not 2.0"),
        (None, {}, "not NoneType"),
        (("a", "b"), {}, "not tuple"),
        (HELLO, {}, "use chat"),
        ("Hi", {"grammar": {}}, "option grammar is not supported"),
        ("Hi", {"presence_penalty": 3}, "presence_penalty must be"),
        ("Hi", {"max_new_tokens": 4}, "did you mean max_tokens"),
        ("Hi", {"max_tokens": 0}, "max_tokens must be"),
        ("Hi", {"temperature": -1}, "temperature must be"),
        ("Hi", {"temperature": float("nan")}, "temperature must be"),
        ("Hi", {"temperature": 10**400}, "temperature must be"),
        ("Hi", {"top_p": 1.5}, "top_p must be"),
        ("Hi", {"top_k": -1}, "top_k must be"),
        ("Hi", {"min_p": "0.1"}, "min_p must be"),
        ("Hi", {"repetition_penalty": 0}, "repetition_penalty must be"),
        ("Hi", {"n": 0}, "n must be"),
        ("Hi", {"seed": 1.5}, "seed must be"),
        ("Hi", {"stop": ""}, "stop takes"),
        ("Hi", {"stop": [VOCABULARY]}, "a stop id must be"),
        ("Hi", {"logit_bias": {-1: 1}}, "id in logit_bias"),
        ("Hi", {"logit_bias": {1: float("inf")}}, "value in logit_bias"),
    ],
)
def test_a_mistake_is_named_and_fails_alone(tiny, prompt, options, message):
    bystander = tiny.stream(IDS, max_tokens=50)
    with pytest.raises(UwagaError, match=message):
        tiny.generate(prompt, **options)
    assert bystander.completion == tiny.generate(IDS, max_tokens=50)


def test_without_a_tokenizer_ids_still_work(tiny, folder):
    (folder / "tokenizer.json").unlink()
    model = uwaga.load(folder)
    assert model.generate(IDS, max_tokens=5).tokens == tiny.generate(IDS, max_tokens=5).tokens
    for call in (lambda: model.generate("Hi"), lambda: model.stream(IDS), lambda: model.generate(IDS, stop="x")):
        with pytest.raises(UwagaError, match=r"no tokenizer\.json"):
            call()


def test_non_finite_logits_raise_and_spoil_no_other_request(tiny, folder):
    model = uwaga.load(folder)
    with torch.no_grad():
        model.network.embedding.weight[0] = torch.nan
    clean = list(range(1, 40))
    for call in (lambda: model.generate([*clean, 0]), lambda: list(model.stream([*clean[:33], 0]))):
        with pytest.raises(UwagaError, match="not finite"):
            call()
    assert model.generate(clean, max_tokens=5) == tiny.generate(clean, max_tokens=5)


@pytest.mark.parametrize("drop", [True, False])
def test_a_closed_or_dropped_stream_stops_and_frees_its_pages(configured, drop):
    model = configured("config.json", max_position_embeddings=1_000_000)
    stream, scheduler = model.stream(IDS, ignore_eos=True, temperature=1.0, seed=0), model.engine.scheduler
    next(stream)
    if drop:
        del stream
    else:
        stream.close()
        assert list(stream) == []
    steps = scheduler.counters.steps
    for _ in range(1000):
        if scheduler.pool.in_use:
            time.sleep(0.01)
    assert scheduler.pool.in_use == 0
    assert scheduler.counters.steps <= steps + 1


def test_a_model_with_no_context_of_its_own_still_ends():
    model = uwaga.create("mamba-130m", vocabulary=50, width=16, layers=1)
    for options, count in (({}, 2048), ({"min_tokens": 100}, 2148), ({"max_tokens": 2500}, 2500)):
        completion = model.generate([1], ignore_eos=True, **options)
        assert (len(completion.tokens), completion.finish_reason) == (count, "length")
