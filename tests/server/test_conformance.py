"""The server as other people's tools see it: OpenAI's specification, schemathesis and lm-evaluation-harness."""

import json
import os
from pathlib import Path

import jsonschema_rs
import pytest
import schemathesis
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.server.support import HELLO
from tests.support import ENGLISH

SPECIFICATION = os.environ.get("OPENAI_OPENAPI")
MODELS = {
    "chat/completions": ["agent", "first", "t5"],
    "completions": ["tiny", "bart", "marian"],
    "embeddings": ["bert", "vit"],
    "rerank": ["bert"],
    "classify": ["judge", "vit"],
    "tag": ["tagger"],
    "fill": ["bert"],
    "answer": ["reader"],
    "translate": ["marian"],
    "summarize": ["t5"],
}


def with_nulls(schema):
    """The specification still marks some fields in the manner of OpenAPI 3.0."""
    if isinstance(schema, list):
        return list(map(with_nulls, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: with_nulls(each) for key, each in schema.items() if not key.startswith("x-")}
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


@pytest.mark.skipif(not SPECIFICATION, reason="OPENAI_OPENAPI should name OpenAI's openapi.yaml")
def test_replies_agree_with_openais_specification(site):
    schemas = yaml.load(Path(SPECIFICATION).read_text(), yaml.CSafeLoader)["components"]["schemas"]
    schemas = json.loads(json.dumps(schemas, default=str))

    def check(name, *replies):
        root = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": with_nulls(schemas)}}
        validator = jsonschema_rs.Draft201909Validator(root)
        assert replies
        assert [error.message for each in replies for error in validator.iter_errors(each)] == []

    tools = {"tools": [{"type": "function", "function": {"name": "now"}}], "tool_choice": "required"}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    for more in ({"max_tokens": 9}, {"max_tokens": 9, "logprobs": True, "top_logprobs": 2, "n": 2}, tools):
        chat = {"model": "agent", "messages": HELLO, **more}
        check("CreateChatCompletionResponse", site.post("chat/completions", **chat))
        *chunks, end = site.post("chat/completions", **chat, **streamed)
        check("CreateChatCompletionStreamResponse", *chunks)
        assert end == "[DONE]"
    check("CreateCompletionResponse", site.post("completions", model="tiny", prompt=["a", "b"], logprobs=2))
    check("CreateEmbeddingResponse", site.post("embeddings", model="bert", input=["a", "b"]))
    check("ListModelsResponse", site.ask("/v1/models")[1])
    check("ErrorResponse", site.ask("/v1/models/none")[1], site.ask("/v1/completions", {})[1])


@pytest.mark.parametrize("examples", [12, pytest.param(200, marks=pytest.mark.large)])
@pytest.mark.parametrize("route", MODELS)
def test_schemathesis_finds_no_server_error(site, route, examples):
    """Its requests are given real models, or they would all end at the 404."""
    description, statuses = site.ask("/openapi.json")[1], set()
    operation = schemathesis.openapi.from_dict(description)[f"/v1/{route}"]["POST"]
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(cases, st.sampled_from(MODELS[route]))
    def ask(case, model):
        if isinstance(case.body, dict):
            case.body["model"] = model
            if isinstance(case.body.get("n"), int) and 2 < case.body["n"] <= 128:
                case.body["n"] = 2
        response = case.call(base_url=site.url)
        statuses.add(response.status_code)
        assert response.status_code < 500
        assert b'"server_error"' not in response.content

    ask()
    assert statuses <= {200, 400}


@pytest.mark.large
def test_the_harness_scores_as_it_does_through_transformers(site, tiny_folder, tmp_path):
    lm_eval = pytest.importorskip("lm_eval")
    from lm_eval.tasks import TaskManager

    lines = [each.split() for each in ENGLISH.splitlines()]
    rows = [
        {"start": " ".join(words[:at]), "endings": [each[at] for each in lines], "right": right}
        for right, words in enumerate(lines)
        for at in (2, 4)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = {"data_files": {"test": str(tmp_path / "rows.jsonl")}, "cache_dir": str(tmp_path)}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test", "doc_to_text": "start"}
    choosing = {"output_type": "multiple_choice", "doc_to_choice": "endings", "doc_to_target": "right"}
    writing = {"output_type": "generate_until", "doc_to_target": "start"}
    writing["generation_kwargs"] = {"until": ["e"], "max_gen_toks": 12, "do_sample": False}

    def scored(kind, **arguments):
        tasks = [{"task": "choosing", **common, **choosing}, {"task": "writing", **common, **writing}]
        options = {"task_manager": TaskManager(include_defaults=False), "bootstrap_iters": 0, "device": "cpu"}
        found = lm_eval.simple_evaluate(kind, {"add_bos_token": True, **arguments}, tasks, batch_size=4, **options)
        choices, texts = ([each["filtered_resps"] for each in found["samples"][task["task"]]] for task in tasks)
        logprobs, greedy = zip(*(pair for each in choices for pair in each), strict=True)
        return logprobs, found["results"]["choosing"]["acc,none"], greedy, [each[0].rstrip("\ufffd") for each in texts]

    ours = scored("local-completions", model="tiny", base_url=f"{site.url}/v1/completions", tokenizer=str(tiny_folder))
    theirs = scored("hf", pretrained=str(tiny_folder), dtype="float32")
    assert ours[0] == pytest.approx(theirs[0], abs=1e-4)
    assert ours[1:] == theirs[1:]
