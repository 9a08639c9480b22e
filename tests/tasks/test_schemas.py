"""Output that follows a JSON schema, and the penalties of OpenAI's API."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest
import torch

import uwaga
from tests.support import (
    ENGLISH,
    GERMAN,
    byte_tokenizer,
    edit_json,
    encoder_decoder,
    marian_folder,
    piece_tokenizer,
    reference,
    save_with_tokenizer,
)
from tests.test_cli import run
from uwaga.text import read_tokenizer
from uwaga.text.schema import SchemaGuide

FIELDS = {
    "name": {"type": "string", "maxLength": 6},
    "mood": {"enum": ["żółw", "🦊", None]},
    "marks": {"type": "array", "items": {"type": "integer", "minimum": -5, "maximum": 120}, "maxItems": 3},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": [*FIELDS], "additionalProperties": False}


@pytest.mark.parametrize(
    ("family", "tokenizer"), [("llama", piece_tokenizer), ("mamba", byte_tokenizer), ("bart", byte_tokenizer)]
)
def test_every_sample_follows_the_schema(tmp_path, family, tokenizer):
    network = encoder_decoder(family, eos_token_id=263) if family == "bart" else reference(family)
    save_with_tokenizer(network, tmp_path, tokenizer())
    edit_json(tmp_path / "generation_config.json", num_beams=2, no_repeat_ngram_size=1, min_length=150)
    model = uwaga.load(tmp_path)
    for each in (model.generate("Once", schema=SCHEMA), *model.generate("Once", schema=SCHEMA, n=12, seed=0)):
        jsonschema_rs.validate(SCHEMA, json.loads(each.text))
        assert each.finish_reason == "stop"


def test_a_schema_changes_no_other_request_and_survives_preemption(tiny, tiny_folder):
    tight, options = uwaga.load(tiny_folder, cache_tokens=128), {"seed": 2, "n": 4, "max_tokens": 100}
    with ThreadPoolExecutor() as pool:
        got = list(pool.map(lambda schema: tight.chat("Hi", schema=schema, **options), [SCHEMA, None, SCHEMA]))
    assert got == [tiny.chat("Hi", schema=schema, **options) for schema in (SCHEMA, None, SCHEMA)]
    assert tight.engine.scheduler.counters.preemptions


def test_streams_numbers_cuts_and_the_command_line(tiny, tiny_folder, tmp_path):
    want = tiny.generate("Hi", schema=SCHEMA)
    assert "".join(tiny.stream("Hi", schema=SCHEMA)) == want.text
    assert tiny.generate("Hi", schema=SCHEMA, max_tokens=3).finish_reason == "length"
    assert 1 <= json.loads(tiny.generate("Hi", schema={"type": "integer", "minimum": 1, "maximum": 500}).text) <= 500
    (file := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    assert run("generate", "Hi", "--model", tiny_folder, "--schema", file)[:2] == (0, want.text + "\n")
    file.write_text("{")
    assert "is not JSON" in run("generate", "Hi", "--model", tiny_folder, "--schema", file)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": "{}"}, "as a dict, not str"),
        ({"schema": {"const": {1}}}, "not valid JSON"),
        ({"schema": {"type": "thing"}}, "Invalid type"),
        ({"schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"schema": {"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}}, "x-guidance"),
        ({"schema": {"$ref": "#"}}, "no token"),
        ({"schema": {"title": "a" * 300_000}}, "over the limit"),
        ({"schema": {"required": [*map(str, range(10_000))]}}, "10,000 values"),
        ({"schema": {"properties": dict.fromkeys(map(str, range(2049)), True)}}, "2,049 properties, over the limit"),
        ({"schema": {"items": {"required": [*map(str, range(2049))]}}}, "2,049 properties, over the limit"),
        ({"schema": {"minProperties": 1, "allOf": [{"properties": FIELDS}] * 43}}, "at most 128 properties"),
        ({"schema": {}, "beams": 2}, "with beams"),
        ({"schema": {}, "min_tokens": 2}, "with min_tokens"),
    ],
)
def test_what_cannot_be_followed_is_refused(tiny, options, message):
    with pytest.raises(uwaga.UwagaError, match=message):
        tiny.generate("Hi", **options)


def test_a_long_chain_of_references_does_not_overflow_the_stack(tiny):
    links = {str(at): {"$ref": f"#/$defs/{at + 1}"} for at in range(4990)}
    assert tiny.generate("Hi", schema={"$ref": "#/$defs/0", "$defs": {**links, "4990": {"const": 7}}}).text == "7"


def test_a_tokenizer_or_a_task_that_cannot_take_one_says_so(tmp_path):
    model = uwaga.load(marian_folder(tmp_path, ENGLISH, GERMAN))
    with pytest.raises(uwaga.UwagaError, match=r"needs a model with a tokenizer\.json"):
        model.generate("Marta", schema={})
    with pytest.raises(uwaga.UwagaError, match="a schema is for generate"):
        model.translate("Marta", schema={})


def test_a_schema_that_fails_halfway_fails_alone(tiny, monkeypatch):
    push = SchemaGuide.push
    monkeypatch.setattr(SchemaGuide, "push", lambda self, token: push(self, token + 1))
    with tiny.stream("Hi", max_tokens=150, ignore_eos=True) as other:
        with pytest.raises(uwaga.UwagaError, match="the schema cannot be followed"):
            tiny.generate("Hi", schema=SCHEMA)
        assert len(other.completion.tokens) == 150


def test_penalties_count_the_new_tokens_only(tiny):
    prompt = tiny.generate([5], max_tokens=20, ignore_eos=True).tokens
    got = tiny.generate(prompt, max_tokens=60, ignore_eos=True, presence_penalty=0.3, frequency_penalty=-0.2).tokens
    rows = tiny.logits(prompt + got)[len(prompt) - 1 : -1]
    for at, row in enumerate(rows):
        for token, count in Counter(got[:at]).items():
            row[token] -= 0.3 - 0.2 * count
    assert got == torch.argmax(rows, 1).tolist() != tiny.generate(prompt, max_tokens=60, ignore_eos=True).tokens


@pytest.mark.parametrize("pipeline", [byte_tokenizer, piece_tokenizer])
def test_the_pieces_of_a_text_are_its_bytes(pipeline):
    tokenizer, text = read_tokenizer({"tokenizer.json": pipeline().to_str().encode()}), " Once upon 🦊 é\n\xad"
    ids = [token for token in tokenizer.encode(text) if token not in tokenizer.control_ids]
    assert b"".join(map(tokenizer.piece, ids)) == text.encode()
