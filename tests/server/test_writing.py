"""Chat and completions through OpenAI's client, against the library."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pydantic
import pytest

from tests.server.support import HELLO, held, saying, until
from tests.support import CONTEXT, random_ids

OPTIONS = {"temperature": 1.3, "top_p": 0.9, "seed": 5, "presence_penalty": 0.5, "frequency_penalty": 1.0}


def joined(chunks, index, text):
    return "".join(text(each) or "" for chunk in chunks for each in chunk.choices if each.index == index)


def test_chat_equals_the_library_whole_and_streamed(site):
    options = {**OPTIONS, "n": 3, "stop": ["e", "Z"]}
    want = site["tiny"].chat([{"role": "system", "content": "Be brief"}, *HELLO], max_tokens=40, **options)
    parts = [{"type": "text", "text": "Be "}, {"type": "text", "text": "brief"}]
    asked = {"model": "tiny", "messages": [{"role": "developer", "content": parts}, *HELLO], **options}
    got = site.client.chat.completions.create(**asked, max_completion_tokens=40)
    ends = [(each.text, each.finish_reason) for each in want]
    assert [(each.message.content, each.finish_reason) for each in got.choices] == ends
    assert len(set(ends)) == 3
    assert got.usage.completion_tokens == sum(len(each.tokens) for each in want)
    assert got.usage.total_tokens == got.usage.completion_tokens + got.usage.prompt_tokens

    usage = {"include_usage": True}
    *chunks, last = site.client.chat.completions.create(**asked, max_tokens=40, stream=True, stream_options=usage)
    for at, (text, reason) in enumerate(ends):
        assert joined(chunks, at, lambda each: each.delta.content) == text
        assert joined(chunks, at, lambda each: each.delta.role) == "assistant"
        assert joined(chunks, at, lambda each: each.finish_reason) == reason
    assert (last.choices, last.usage) == ([], got.usage)
    assert {each.id for each in chunks} == {last.id} != {got.id}


@pytest.mark.parametrize("name", ["tiny", "mamba", "t5", "bart", "marian"])
def test_completions_equal_the_library_for_every_kind_of_model(site, name):
    model, texts = site[name], ["The ferry", "Marta stayed"]
    want = [each for group in model.generate(texts, n=2, max_tokens=16, logit_bias={9: 2}, **OPTIONS) for each in group]
    for prompts in (texts, [model.tokenizer.encode(text) for text in texts]):
        asked = {"model": name, "prompt": prompts, "n": 2, "logit_bias": {9: 2}, "logprobs": 0, **OPTIONS}
        got, chunks = site.client.completions.create(**asked), [*site.client.completions.create(**asked, stream=True)]
        assert [(each.text, each.logprobs.token_logprobs) for each in got.choices] == [
            (each.text, each.logprobs) for each in want
        ]
        assert [joined(chunks, at, lambda each: each.text) for at in range(4)] == [each.text for each in want]
        assert got.usage.prompt_tokens == sum(len(model.tokenizer.encode(text)) for text in texts)


def test_unset_options_follow_the_checkpoint_and_then_openai(site):
    create = site.client.completions.create
    sampled = site["tiny"].generate("Hi", temperature=1, seed=3, max_tokens=16)
    assert create(model="tiny", prompt="Hi", seed=3).choices[0].text == sampled.text
    searched = site["bart"].generate("Hi", max_tokens=16)
    got = create(model="bart", prompt="Hi", logprobs=0).choices[0]
    assert (got.text, got.logprobs.token_logprobs) == (searched.text, searched.logprobs)
    assert joined([*create(model="bart", prompt="Hi", stream=True)], 0, lambda each: each.text) == searched.text
    assert len(create(model="bart", prompt="Hi", logprobs=3).choices[0].logprobs.top_logprobs[0]) >= 3


def test_without_a_template_only_an_encoder_decoder_chats(site):
    got = site.client.chat.completions.create(
        model="t5", messages=HELLO * 2, temperature=0, max_tokens=9, logprobs=True
    )
    want = site["t5"].generate("Hello\n\nHello", max_tokens=9)
    assert [each.logprob for each in got.choices[0].logprobs.content] == want.logprobs
    with pytest.raises(openai.BadRequestError, match="no chat template; give it a prompt at /v1/completions"):
        site.client.chat.completions.create(model="mamba", messages=HELLO)


def test_chat_logprobs_are_the_models_and_their_bytes_spell_the_reply(site):
    model, text = site["tiny"], "żółw 🦊"
    asked = {"model": "tiny", "messages": HELLO, "logprobs": True, "top_logprobs": 3}
    with saying(model, text):
        (whole,) = site.client.chat.completions.create(**asked).choices
    with saying(model, text):
        chunks = [each.choices[0].logprobs for each in site.client.chat.completions.create(**asked, stream=True)]
    *entries, _ = whole.logprobs.content
    assert [entry for each in chunks if each for entry in each.content] == whole.logprobs.content
    assert bytes(byte for each in entries for byte in each.bytes).decode() == whole.message.content == text
    assert entries[0].token == r"bytes:\xc5"
    prompt, new = model.tokenizer.encode_chat(HELLO), model.tokenizer.encode(text)[1:]
    rows = model.logits(prompt + new).log_softmax(1)[len(prompt) - 1 : -1]
    for entry, row, token in zip(entries, rows, new, strict=True):
        got = [entry.logprob, *(each.logprob for each in entry.top_logprobs)]
        assert got == pytest.approx([float(row[token]), *row.topk(3).values.tolist()], abs=1e-5)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("max_tokens", [0, 3])
def test_echo_scores_the_prompt(site, max_tokens, stream):
    """S6."""
    model, prompt = site["tiny"], "Once upon é time"
    asked = {"echo": True, "logprobs": 1, "max_tokens": max_tokens, "temperature": 0, "stream": stream}
    got = site.client.completions.create(model="first", prompt=prompt, **asked)
    pieces = [each.choices[0] for each in got] if stream else got.choices
    table = {name: [x for each in pieces for x in getattr(each.logprobs, name)] for name, _ in pieces[0].logprobs}
    new = model.generate(prompt, max_tokens=3, adapter="first")
    assert "".join(each.text for each in pieces) == prompt + new.text * bool(max_tokens)
    assert table["token_logprobs"] == [None, *model.score(prompt, adapter="first"), *new.logprobs[:max_tokens]]
    assert (table["tokens"][:3], table["text_offset"][:3]) == (["<s>", "O", "n"], [0, 0, 1])
    best = model.logits(prompt, adapter="first").log_softmax(1).amax(1).tolist()
    tops = [max(each.values()) for each in table["top_logprobs"][1 : len(best)]]
    assert (table["top_logprobs"][0], tops) == (None, pytest.approx(best[:-1], abs=1e-5))
    assert pieces[-1].finish_reason == "length"


def test_a_prompt_of_one_token_or_of_the_whole_context_can_be_scored(site):
    prompts = [[7], random_ids(CONTEXT)]
    got = site.post("completions", model="tiny", prompt=prompts, echo=True, logprobs=0, max_tokens=0)
    scores = [each["logprobs"]["token_logprobs"] for each in got["choices"]]
    assert scores == [[None], [None, *site["tiny"].score(prompts[1])]]
    assert got["usage"] == {"prompt_tokens": CONTEXT + 1, "completion_tokens": 0, "total_tokens": CONTEXT + 1}


def test_adapters_share_a_step_but_no_prefix(site):
    """S1."""
    model, prompt, names = site["tiny"], random_ids(70, seed=4), ["tiny", "first", "second"]

    def ask(name):
        got = site.client.completions.create(model=name, prompt=prompt, temperature=0, logprobs=0, max_tokens=30)
        return got.choices[0].logprobs.token_logprobs

    counters = model.engine.scheduler.counters
    steps, reused = counters.steps, counters.reused_tokens
    with ThreadPoolExecutor() as pool, held(model, after=0):
        answers = pool.map(ask, names)
        until(lambda: len(model.engine.scheduler.running) + model.engine._inbox.qsize() == 3)
    got = list(answers)
    assert counters.steps - steps <= 31
    assert counters.reused_tokens == reused
    assert got == [model.generate(prompt, max_tokens=30, adapter=name).logprobs for name in (None, *names[1:])]
    assert len({tuple(each) for each in got}) == 3


def test_a_later_turn_computes_only_what_is_new(site):
    messages = [{"role": "user", "content": "Tell me all about the ferry. " * 10}]
    first = site.post("chat/completions", model="agent", messages=messages, max_tokens=1)["usage"]["prompt_tokens"]
    before = site.metrics("agent")
    messages += [{"role": "assistant", "content": "No."}, *HELLO]
    second = site.post("chat/completions", model="agent", messages=messages, max_tokens=2)["usage"]
    gains = {name: value - before[name] for name, value in site.metrics("agent").items()}
    assert gains["prefix_hit_tokens_total"] == first // 32 * 32
    assert gains["computed_tokens_total"] == second["total_tokens"] - 1 - first // 32 * 32
    assert gains["generated_tokens_total"] == second["completion_tokens"]
    assert gains["time_to_first_token_seconds_count"] == gains["tokens_per_second_count"] == 1


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "żółw"]
    legs: int = pydantic.Field(ge=0, le=4)


class Home(pydantic.BaseModel):
    pets: list[Pet] = pydantic.Field(min_length=1, max_length=2)


def test_replies_follow_a_schema(site):
    got = site.client.chat.completions.parse(model="tiny", messages=HELLO, response_format=Home, n=4, seed=1)
    assert all(isinstance(each.message.parsed, Home) for each in got.choices)
    assert len({each.message.content for each in got.choices}) > 1
    closing = {site["tiny"].tokenizer.encode("}")[1]: 100}
    asked = {"response_format": {"type": "json_object"}, "logit_bias": closing}
    assert site.client.chat.completions.create(model="tiny", messages=HELLO, **asked).choices[0].message.content == "{}"


TOOL = openai.pydantic_function_tool(Home, name="adopt")
LOOSE = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("add", "now")]
ADD, NOW = '{"name": "add", "arguments": {"a": "é</tool_call>"}}', '{"name": "now", "parameters": {}}'
CALLS = [("add", {"a": "é</tool_call>"}), ("now", {})]


def calls_in(message):
    return [(each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or ()]


@pytest.mark.parametrize(
    ("said", "content", "calls"),
    [
        (f"Let me see.\n<tool_call>\n{ADD}\n</tool_call>\n<tool_call>\n{NOW}\n</tool_call>", "Let me see.", CALLS),
        (f"[TOOL_CALLS] [{ADD}, {NOW}]", None, CALLS),
        (f" {NOW}", None, CALLS[1:]),
        ("a <tool b [c] ", "a <tool b [c] ", []),
        ('{"name": "rm", "arguments": {}}', '{"name": "rm", "arguments": {}}', []),
        ('<tool_call>{"name": "add", "argu', '<tool_call>{"name": "add", "argu', []),
    ],
)
def test_calls_are_found_in_a_reply(site, said, content, calls):
    asked = {"model": "agent", "messages": HELLO, "tools": LOOSE}
    with saying(site["agent"], said):
        (whole,) = site.client.chat.completions.create(**asked).choices
    chunks = openai.lib.streaming.chat.ChatCompletionStreamState()
    with saying(site["agent"], said):
        for chunk in site.client.chat.completions.create(**asked, stream=True):
            chunks.handle_chunk(chunk)
    for got in (whole, *chunks.get_final_completion().choices):
        assert (got.message.content or None, calls_in(got.message)) == (content, calls)
        assert got.finish_reason == ("tool_calls" if calls else "stop")


def test_a_call_and_its_result_go_back_through_the_template(site):
    model, create = site["agent"], site.client.chat.completions.create
    with saying(model, f"[{ADD}, {NOW}]"):
        message = create(model="agent", messages=HELLO, tools=LOOSE, parallel_tool_calls=False).choices[0].message
    assert calls_in(message) == CALLS[:1]
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "3"}
    plain = [*HELLO, {"role": "assistant", "tool_calls": [{"function": json.loads(ADD)}]}, result]
    for choice, shown in (("auto", LOOSE), ("none", None)):
        asked = {"tools": LOOSE, "tool_choice": choice, "temperature": 0, "max_tokens": 4, "logprobs": True}
        got = create(model="agent", messages=[*HELLO, message, result], **asked).choices[0]
        assert [each.logprob for each in got.logprobs.content] == model.chat(plain, tools=shown, max_tokens=4).logprobs


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ("required", "No"),
        ({"type": "function", "function": {"name": "adopt"}}, "No"),
        ("auto", 'Yes <tool_call>{"name": "adopt", "arguments": {"pets": 5}}'),
        ("auto", '{"name": "adopt", "arguments": {"pets": 5}}'),
    ],
)
def test_a_forced_or_strict_call_follows_its_parameters(site, choice, said):
    tools = [openai.pydantic_function_tool(Pet), TOOL] if isinstance(choice, dict) else [TOOL]
    with saying(site["agent"], said):
        got = site.client.chat.completions.parse(model="agent", messages=HELLO, tools=tools, tool_choice=choice, seed=1)
    assert isinstance(got.choices[0].message.tool_calls[0].function.parsed_arguments, Home)


def test_with_tools_and_a_schema_a_reply_is_one_or_the_other(site):
    asked = {"model": "agent", "messages": HELLO, "tools": [TOOL], "response_format": Pet, "n": 12, "seed": 0}
    messages = [each.message for each in site.client.chat.completions.parse(**asked).choices]
    assert {(bool(each.parsed), bool(each.tool_calls)) for each in messages} == {(True, False), (False, True)}
